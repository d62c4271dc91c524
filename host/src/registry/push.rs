//! Puts a plugin into a registry.

use hyper::header::HeaderValue;
use oci_client::RegistryOperation;
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::text::sha256;

use super::artifact::Artifact;
use super::client::{Client, Connection};

/// Returns its manifest's digest, in hex.
pub async fn push(connection: &Connection, artifact: Artifact) -> Result<String> {
    let tag = connection.reference.tag.as_ref().filter(|_| connection.reference.digest.is_none());
    let tag =
        tag.ok_or_else(|| Kind::Invalid.error("a digest comes from the push: give only a tag, such as :1.0.0"))?;
    let client = Client::new(connection)?;
    let (place, (config, manifest)) = (client.at_tag(tag), artifact.lay_out()?);
    let digest = sha256(&manifest);
    let send = async {
        client.oci.auth(&place, &client.auth, RegistryOperation::Push).await?;
        for blob in [config, artifact.plugin].into_iter().chain(artifact.templates.into_values()) {
            let digest = format!("sha256:{}", sha256(&blob));
            if !client.oci.blob_exists(&place, &digest).await? {
                client.oci.push_blob(&place, blob, &digest).await?;
            }
        }
        client.oci.push_manifest_raw(&place, manifest, HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE)).await
    };
    send.await.map_err(|error| client.explain(&error)).map(|_| digest)
}

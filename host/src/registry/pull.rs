//! Fetches one version of a plugin into the current folder. This runs in a [child](super::child).

use std::fs::File;
use std::io::Write;

use serde::{Deserialize, Serialize};
use wharfinger_storage::config::Pull;
use wharfinger_storage::model::error::{IoResult, Kind, Result};
use wharfinger_storage::model::reference::PublicKey;
use wharfinger_storage::model::text::sha256;

use super::artifact::files_in;
use super::client::{Client, Connection};
use super::signature::find_signers;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub connection: Connection,
    /// If there are any, one of them must have signed it.
    pub signers: Vec<PublicKey>,
    /// The digests of manifests that need not be fetched again.
    pub known: Vec<String>,
    /// Whether to look for the signers of those too.
    pub wants_signers_of_known: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Pulled {
    pub digest: String,
    /// Those of the order's that have signed it.
    pub signers: Vec<PublicKey>,
    /// `false` for one that is known.
    pub is_fetched: bool,
}

pub(super) async fn pull(Order { connection, signers, known, wants_signers_of_known }: &Order) -> Result<Pulled> {
    let (client, reference) = (Client::new(connection)?, &connection.reference);
    let place = match &reference.digest {
        Some(digest) => client.at_digest(&format!("sha256:{digest}")),
        None => client.at_tag(reference.tag.as_deref().unwrap_or_default()),
    };
    if !known.is_empty() {
        // Registries do not count this against a limit of pulls.
        let told =
            client.oci.fetch_manifest_digest(&place, &client.auth).await.map_err(|error| client.explain(&error))?;
        if let Some(digest) = known.iter().find(|digest| told.strip_prefix("sha256:") == Some(digest)) {
            let signers = match wants_signers_of_known {
                true => find_signers(&client, digest, signers).await.unwrap_or_default(),
                false => Vec::new(),
            };
            return Ok(Pulled { digest: digest.clone(), signers, is_fetched: false });
        }
    }
    let manifest = client.manifest(&place).await.map_err(|error| {
        let may_be_mistaken =
            reference.digest.is_some() && (error.kind == Kind::Missing || error.message.contains("code: 500"));
        let hint =
            if may_be_mistaken { ". The digest is the one that the push printed, and not the file's" } else { "" };
        error.kind.error(error.message + hint)
    })?;
    let digest = sha256(&manifest);
    if reference.digest.as_ref().is_some_and(|wanted| *wanted != digest) {
        return Err(Kind::Retry.error("the registry sent another manifest than that of the digest: push it again"));
    }
    let signers = if signers.is_empty() { Vec::new() } else { find_signers(&client, &digest, signers).await? };
    for (name, layer) in files_in(&manifest)? {
        let file = File::create_new(&name).during(format_args!("make {name}"))?;
        client.copy_blob(&layer, &file).await?;
        file.sync_all().during(format_args!("sync {name}"))?;
    }
    let keep_manifest = || {
        let mut file = File::create_new(Pull::MANIFEST_FILE)?;
        file.write_all(&manifest)?;
        file.sync_all()?;
        File::open(".")?.sync_all()
    };
    keep_manifest().during("keep the manifest")?;
    Ok(Pulled { digest, signers, is_fetched: true })
}

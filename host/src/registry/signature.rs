//! Finds and checks a signature that cosign has made with a key, in its older format or its newer.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use oci_client::manifest::{OciDescriptor, OciImageManifest};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use serde_json::Value;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::reference::{PublicKey, is_digest};

use super::client::Client;

const SIMPLE_TYPE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIMPLE_SIGNATURE: &str = "dev.cosignproject.cosign/signature";
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
/// cosign gives a bundle this type where a registry has no API for referrers.
const EMPTY_TYPE: &str = "application/vnd.oci.empty.v1+json";
/// The same key may sign statements that approve nothing, such as the report of a scan.
const APPROVAL: &str = "https://sigstore.dev/cosign/sign/v1";
const MAX_SIGNATURES: usize = 32;
const MAX_SIGNATURE_BYTES: i64 = 64 << 10;

/// Those of the keys that have signed the manifest of this digest, which is in hex. Fails if none has.
pub async fn find_signers(client: &Client, digest: &str, keys: &[PublicKey]) -> Result<Vec<PublicKey>> {
    let mut places = vec![client.at_tag(&format!("sha256-{digest}.sig"))];
    // The older format needs no referrers, and some registries fail when they are asked for those.
    let referrers = client.oci.pull_referrers(&client.at_digest(&format!("sha256:{digest}")), None).await;
    for entry in referrers.iter().flat_map(|index| index.manifests.iter().rev()) {
        let may_be_bundle =
            entry.artifact_type.as_ref().is_none_or(|kind| kind.starts_with(BUNDLE_TYPE) || kind == EMPTY_TYPE);
        if may_be_bundle && has_digest(&entry.digest) {
            places.push(client.at_digest(&entry.digest));
        }
    }
    // A signature that cannot be read must not hide one that can.
    let mut trouble = referrers.err().map(|error| client.explain(&error));
    let (mut signers, mut tried) = (Vec::new(), 0);
    for place in places.iter().take(1 + MAX_SIGNATURES) {
        let layers = signatures_at(client, place).await.map_err(|error| trouble = Some(error)).unwrap_or_default();
        for layer in layers.iter().rev().take(MAX_SIGNATURES) {
            let mut blob = Vec::new();
            if let Err(error) = client.copy_blob(layer, &mut blob).await {
                trouble = Some(error);
                continue;
            }
            tried += 1;
            let signer =
                keys.iter().find(|key| !signers.contains(*key) && approves(key, layer, &blob, digest).is_some());
            signers.extend(signer.cloned());
            if signers.len() == keys.len() {
                return Ok(signers);
            }
        }
    }
    if !signers.is_empty() {
        return Ok(signers);
    }
    if let Some(error) = trouble {
        return Err(error.kind.error(format!("its signatures cannot be read: {error}")));
    }
    let cause = if tried == 0 { "is not signed" } else { "has no signature by a key that is trusted" };
    Err(Kind::Retry.error(format!("sha256:{digest} {cause}: sign it with `cosign sign --key`, or correct the key")))
}

fn has_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(is_digest)
}

async fn signatures_at(client: &Client, place: &oci_client::Reference) -> Result<Vec<OciDescriptor>> {
    let manifest = match client.manifest(place).await {
        Err(error) if error.kind == Kind::Missing => return Ok(Vec::new()),
        pulled => pulled?,
    };
    let mut layers = serde_json::from_slice::<OciImageManifest>(&manifest).unwrap_or_default().layers;
    layers.retain(|layer| {
        (layer.media_type == SIMPLE_TYPE || layer.media_type.starts_with(BUNDLE_TYPE))
            && (0..=MAX_SIGNATURE_BYTES).contains(&layer.size)
            && has_digest(&layer.digest)
    });
    Ok(layers)
}

fn verify(key: &PublicKey, message: &[u8], signature: &str) -> Option<()> {
    let signature = BASE64_STANDARD.decode(signature).ok()?;
    UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &key.point).verify(message, &signature).ok()
}

/// `Some` if the layer is `key`'s signature, and of this very manifest.
fn approves(key: &PublicKey, layer: &OciDescriptor, blob: &[u8], digest: &str) -> Option<()> {
    let json: Value = serde_json::from_slice(blob).ok()?;
    if layer.media_type == SIMPLE_TYPE {
        verify(key, blob, layer.annotations.as_ref()?.get(SIMPLE_SIGNATURE)?)?;
        return (json["critical"]["image"]["docker-manifest-digest"] == format!("sha256:{digest}")).then_some(());
    }
    let envelope = &json["dsseEnvelope"];
    let (kind, payload) =
        (envelope["payloadType"].as_str()?, BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?);
    // DSSE signs the payload together with its type.
    let signed = [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), &payload].concat();
    let mut signatures = envelope["signatures"].as_array()?.iter().take(MAX_SIGNATURES);
    signatures.find_map(|signature| verify(key, &signed, signature["sig"].as_str()?))?;
    let statement: Value = serde_json::from_slice(&payload).ok()?;
    let names_it = statement["subject"].as_array()?.iter().any(|subject| subject["digest"]["sha256"] == digest);
    (kind == "application/vnd.in-toto+json" && statement["predicateType"] == APPROVAL && names_it).then_some(())
}

//! The Secrets that a class names. The host reads these parameters itself, so no plugin chooses a Secret.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use wharfinger_storage::model::csi::{Credentials, Purpose};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::request::{ClaimRef, Parameters};
use wharfinger_storage::model::secret::SecretRef;
use wharfinger_storage::model::text::{clip, is_dns_name};

use crate::cluster::api::{KubeApi, find};
use crate::cluster::objects::caps::{self, SECRET_DATA};

/// With each one's part in today's parameter names, and in the older ones.
const PURPOSES: [(Purpose, &str, Option<&str>); 7] = [
    (Purpose::Provisioner, "provisioner-", Some("Provisioner")),
    (Purpose::ControllerPublish, "controller-publish-", Some("ControllerPublish")),
    (Purpose::NodeStage, "node-stage-", Some("NodeStage")),
    (Purpose::NodePublish, "node-publish-", Some("NodePublish")),
    (Purpose::ControllerExpand, "controller-expand-", None),
    (Purpose::NodeExpand, "node-expand-", None),
    (Purpose::ControllerModify, "controller-modify-", None),
];

/// What the placeholders stand for.
pub struct Names<'a> {
    pub volume: &'a str,
    pub claim: &'a ClaimRef,
    pub annotations: &'a BTreeMap<String, String>,
}

pub fn resolve_all(parameters: &Parameters, names: &Names) -> Result<BTreeMap<Purpose, SecretRef>> {
    let resolve = |(purpose, ..): &(Purpose, _, _)| {
        Some(resolve(*purpose, parameters, names).transpose()?.map(|secret| (*purpose, secret)))
    };
    PURPOSES.iter().filter_map(resolve).collect()
}

pub fn resolve(purpose: Purpose, parameters: &Parameters, names: &Names) -> Result<Option<SecretRef>> {
    let own = PURPOSES.iter().filter(|(known, ..)| *known == purpose).map(|(_, part, older)| (*part, *older));
    let found = own.chain([("", None)]).find_map(|(part, older)| templates(parameters, part, older).transpose());
    let secret = |(namespace, name): (&str, &str)| {
        // A tenant chooses its claim's name and annotations, so these never pick the namespace.
        let common = |key: &str| match key {
            "pv.name" => Ok(Some(names.volume)),
            "pvc.namespace" => Ok(Some(names.claim.namespace.as_str())),
            _ => Ok(None),
        };
        let any = |key: &str| match key.strip_prefix("pvc.annotations['").and_then(|key| key.strip_suffix("']")) {
            Some(annotation) => caps::other_annotation(names.annotations, annotation),
            None if key == "pvc.name" => Ok(Some(names.claim.name.as_str())),
            None => common(key),
        };
        Ok(SecretRef {
            namespace: fill(namespace, common, "namespace", "${pv.name} or ${pvc.namespace}")?,
            name: fill(
                name,
                any,
                "name",
                "${pv.name}, ${pvc.namespace}, ${pvc.name} or an annotation that the claim has",
            )?,
        })
    };
    found
        .map(|found| found.and_then(secret))
        .transpose()
        .map_err(|problem| Kind::Invalid.error(format!("StorageClass: {problem}")))
}

/// Of the namespace, and of the name.
fn templates<'a>(
    parameters: &'a Parameters,
    part: &str,
    older: Option<&str>,
) -> Result<Option<(&'a str, &'a str)>, String> {
    let key = |what: &str| format!("csi.storage.k8s.io/{part}secret-{}", what.to_lowercase());
    let read = |what: &str| {
        let old = older.and_then(|older| parameters.get_key_value(&format!("csi{older}Secret{what}")));
        match (parameters.get(&key(what)), old) {
            (Some(_), Some((old, _))) => Err(format!("{old} and {} say the same: remove the first", key(what))),
            (new, old) => Ok(new.or(old.map(|(_, value)| value))),
        }
    };
    match (read("Namespace")?, read("Name")?) {
        (None, None) => Ok(None),
        (Some(namespace), Some(name)) if !namespace.is_empty() && !name.is_empty() => Ok(Some((namespace, name))),
        _ => Err(format!("{} and {} go together: give both a value", key("Name"), key("Namespace"))),
    }
}

fn fill<'a>(
    template: &str,
    value_of: impl Fn(&str) -> Result<Option<&'a str>, String>,
    what: &str,
    allowed: &str,
) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some((before, (key, after))) =
        rest.split_once("${").and_then(|(before, open)| Some((before, open.split_once('}')?)))
    {
        let value = value_of(key)?.ok_or_else(|| format!("${{{key}}} cannot fill a Secret's {what}: use {allowed}"))?;
        filled.extend([before, value]);
        rest = after;
    }
    filled += rest;
    if !is_dns_name(&filled) || (what == "namespace" && (filled.len() > 63 || filled.contains('.'))) {
        return Err(format!(
            "{template:?} gives {:?}, which is no valid {what} for a Secret: correct it",
            clip(&filled, 100)
        ));
    }
    Ok(filled)
}

/// `missing` if the Secret is not there.
pub async fn read(kube: &KubeApi, secret: Option<&SecretRef>) -> Result<Credentials> {
    let Some(SecretRef { namespace, name }) = secret else { return Ok(Credentials::default()) };
    let secrets = Api::<Secret>::namespaced(kube.client.clone(), namespace);
    let found = find(format!("read the Secret {namespace}/{name}"), secrets.get(name)).await?;
    let found =
        found.ok_or_else(|| Kind::Missing.error(format!("the Secret {namespace}/{name} does not exist: create it")))?;
    let data = found.data.unwrap_or_default();
    if SECRET_DATA.is_passed(&data) {
        return Err(Kind::Retry
            .error(format!("the Secret {namespace}/{name} is too large: leave {SECRET_DATA}, counted in base64")));
    }
    let entries =
        data.into_iter().map(|(key, value)| match String::from_utf8(value.0) {
            Ok(value) => Ok((key, value)),
            Err(_) => Err(Kind::Retry
                .error(format!("{key} in the Secret {namespace}/{name} is not UTF-8, as CSI needs: encode it"))),
        });
    entries.collect::<Result<_>>().map(Credentials)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn provisioner_secret(parameters: &[(&str, &str)]) -> Result<String> {
        let spell = |key: &str| key.replace("~", "csi.storage.k8s.io/");
        let parameters = parameters.iter().map(|(key, value)| (spell(key), value.to_string())).collect();
        let claim = ClaimRef { namespace: "team".into(), name: "db".into(), uid: "1".into() };
        let annotations = [("example.com/key".into(), "blue".into()), ("bad".into(), "${pv.name}".into())].into();
        let secret = resolve(
            Purpose::Provisioner,
            &parameters,
            &Names { volume: "pvc-1", claim: &claim, annotations: &annotations },
        )?;
        Ok(secret.map(|secret| format!("{}/{}", secret.namespace, secret.name)).unwrap_or_default())
    }

    #[test]
    fn each_placeholder_works_only_where_it_is_allowed() {
        let cases = [
            ("${pvc.namespace}", "${pvc.name}-${pv.name}", Ok("team/db-pvc-1")),
            ("${pv.name}", "${pvc.annotations['example.com/key']}", Ok("pvc-1/blue")),
            ("${pvc.name}", "a", Err("${pvc.name} cannot fill a Secret's namespace")),
            ("${pvc.annotations['example.com/key']}", "a", Err("cannot fill a Secret's namespace")),
            ("a", "${pvc.annotations['absent']}", Err("an annotation that the claim has")),
            ("a", "${pvc.annotations['bad']}", Err("no valid name")),
            ("a.b", "a", Err("no valid namespace")),
            ("a", "${pv.name", Err("no valid name")),
            ("a", "", Err("go together")),
        ];
        for (namespace, name, expected) in cases {
            let found =
                provisioner_secret(&[("~provisioner-secret-namespace", namespace), ("~provisioner-secret-name", name)]);
            match expected {
                Ok(secret) => assert_eq!(found.unwrap(), secret),
                Err(words) => assert!(found.clone().unwrap_err().message.contains(words), "{found:?}"),
            }
        }
    }

    #[test]
    fn the_older_spelling_works_alone_and_the_default_fills_in() {
        let old = [("csiProvisionerSecretNamespace", "a"), ("csiProvisionerSecretName", "old")];
        let default = [("~secret-namespace", "a"), ("~secret-name", "default")];
        assert_eq!(provisioner_secret(&[]).unwrap(), "");
        assert_eq!(provisioner_secret(&default).unwrap(), "a/default");
        assert_eq!(provisioner_secret(&[old, default].concat()).unwrap(), "a/old");
        assert!(provisioner_secret(&[old[0], old[1], ("~provisioner-secret-name", "new")]).is_err());
        assert!(provisioner_secret(&old[..1]).is_err());
    }
}

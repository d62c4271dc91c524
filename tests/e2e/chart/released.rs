//! What the chart of 0.1.0 took gives the same objects today.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{repository, run};

use super::{parsed, render};
use crate::world::*;

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/fixtures/chart-0.1.0").join(name)
}

fn released_helm(verb: &str, namespace: &str) -> Command {
    let mut helm = Command::new("helm");
    helm.args([verb, "wharfinger", "--namespace", namespace]).arg(fixture("wharfinger-0.1.0.tgz"));
    helm.env("KUBECONFIG", PLANE.admin_kubeconfig()).env("KUBECACHEDIR", PLANE.file("cache"));
    helm
}

/// Leaves out what every install has gained since, and the alerts, which have tests of their own.
fn without_additions(value: &mut Value) {
    let is_added = |item: &Value| {
        ["ResourceQuota", "PrometheusRule"].iter().any(|kind| item["kind"] == *kind)
            || ["compiled-plugins", "WHARFINGER_MEMORY_LIMIT"].iter().any(|name| item["name"] == *name)
    };
    if let Some(items) = value.as_array_mut() {
        items.retain(|item| !is_added(item));
        items.iter_mut().for_each(without_additions);
    } else if let Some(entries) = value.as_object_mut() {
        entries.values_mut().for_each(without_additions);
    }
}

#[test]
fn released_values_render_as_they_did() {
    let files = ["example.yaml", "untidy.yaml"].map(|name| format!("--values={}", fixture(name).display()));
    for flags in [&[][..], &[&*files[0]], &[&*files[1]]] {
        let manifests = [run(released_helm("template", "any").args(flags)).unwrap(), render("any", flags).unwrap()];
        let [then, now] = manifests.map(|manifest| {
            let mut objects = json!(parsed(&manifest));
            without_additions(&mut objects);
            objects
        });
        assert!(then.as_array().unwrap().len() >= 8);
        assert_eq!(now, then, "{flags:?}");
    }
}

/// `--reuse-values` keeps the old chart's defaults, so the templates find none of the newer keys.
#[test]
fn a_released_install_is_upgraded_with_the_values_that_it_has() {
    let world = World::new("local");
    run(released_helm("install", &world.name).arg("--set=storageClasses.local=null")).unwrap();
    let flags = ["--namespace", &world.name, "--reuse-values", "--set=podLabels.team=storage"];
    run(PLANE.helm("upgrade").args(flags)).unwrap();
    let daemons = API.get(&format!("/apis/apps/v1/namespaces/{}/daemonsets", world.name), "wharfinger").unwrap();
    let pod = &daemons["spec"]["template"];
    assert_eq!(pod["metadata"]["labels"]["team"], "storage");
    assert_eq!(pod["spec"]["containers"][0]["volumeMounts"][2]["mountPropagation"], "HostToContainer");
}

/// Helm drops a null only while a default lies under it, and `--reuse-values` has other defaults than an install.
#[test]
fn a_default_that_was_removed_stays_removed_through_an_upgrade() {
    let world = World::new("local");
    let values = json!({
        "backends": { "local": { "grants": { "dirs": null, "lvm": { "volumeGroups": "vg" } } } },
        "storageClasses": { "local": null, &world.name: { "backend": "local", "volumeBindingMode": null } },
        "nodeSelector": null,
        "tolerations": null,
        "priorityClassName": null,
        "resources": null,
        "monitoring": { "dashboard": { "enabled": true, "labels": { "grafana_dashboard": null } } },
    });
    let helm = |verb: &str, flag: &str| run(PLANE.helm(verb).args(["--namespace", &world.name, flag])).unwrap();
    helm("install", &format!("--set-json={values}"));
    let maps = || {
        let path = format!("/api/v1/namespaces/{}/configmaps", world.name);
        let (config, dashboard) = (API.get(&path, "wharfinger"), API.get(&path, "wharfinger.dashboard"));
        (config.unwrap()["data"].take(), dashboard.unwrap()["metadata"]["labels"].take())
    };
    let installed = maps();
    assert!(!installed.0.to_string().contains("dirs") && !installed.1.to_string().contains("grafana"));
    helm("upgrade", "--reuse-values");
    assert_eq!(maps(), installed);
}

//! `wharfinger class validate`

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kube::Api;
use serde_json::json;
use wharfinger_storage::model::class_match;

use crate::cli::output::Output;
use crate::cluster::api::{self, KubeApi};
use crate::cluster::objects::{ADVERT_LABEL, Advert, Class, Lease, Verdicts, advert_label};

/// A host checks a class when it first sees it, which may have been a moment ago.
const PATIENCE: Duration = Duration::from_secs(30);
/// Once one host has answered. Another may have just died.
const PATIENCE_FOR_THE_REST: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(250);

/// What became of the values that only the plugin's code can judge.
#[derive(Clone, Copy, PartialEq)]
enum Values {
    Checked,
    /// The plugin has no such check.
    NotOffered,
    Unanswered,
}

struct Findings {
    problems: BTreeSet<String>,
    /// What works, and should be changed.
    notices: BTreeSet<String>,
    /// Whether the names and choices could be held against a plugin's description.
    is_described: bool,
    values: Values,
}

pub async fn run(
    kube: &KubeApi,
    class: &Class,
    provisioner: Option<String>,
    namespace: Option<&str>,
    output: &Output,
) -> Result<()> {
    let Findings { mut problems, notices, is_described, values } = examine(kube, class, namespace).await?;
    let name = &class.name;
    let wrong = provisioner.filter(|wanted| *wanted != class.provisioner);
    problems.extend(wrong.map(|wanted| format!("its provisioner is {}, not {wanted}", class.provisioner)));
    let mut text = if !problems.is_empty() {
        problems.iter().cloned().collect()
    } else if values == Values::Unanswered {
        vec![format!(
            "Class {name} exists. No host has checked its values: see `wharfinger status`, and the hosts' logs."
        )]
    } else if is_described || values == Values::Checked {
        vec![format!("Class {name} is valid.")]
    } else {
        vec![format!(
            "Class {name} exists. No Wharfinger host describes {}, so its parameters are unchecked.",
            class.provisioner
        )]
    };
    text.extend(notices.iter().map(|notice| format!("Note: {notice}")));
    let facts = json!({
        "name": name,
        "valid": problems.is_empty(),
        "parametersChecked": is_described,
        "valuesChecked": values == Values::Checked,
        "problems": problems,
        "notices": notices,
    });
    output.one(&facts, &text)?;
    ensure!(problems.is_empty(), "class {name} is not valid");
    Ok(())
}

async fn examine(kube: &KubeApi, class: &Class, namespace: Option<&str>) -> Result<Findings> {
    let mut hosts = kube.adverts(namespace).await?;
    hosts.retain(|(_, advert, age)| advert.provisioner == class.provisioner && !Advert::is_silent(*age));
    let whens: Vec<_> = hosts.iter().map(|(_, advert, _)| advert.class_match.when.clone()).collect();
    let taker = class_match::pick(&whens, |when| when, &class.parameters);
    if taker.is_none() && !hosts.is_empty() {
        let problems = [class_match::explain(whens.iter())].into();
        return Ok(Findings { problems, notices: BTreeSet::new(), is_described: true, values: Values::NotOffered });
    }
    hosts.retain(|(_, advert, _)| Some(&advert.class_match.when) == taker);
    let check = |advert: &Advert| advert.plugin.as_ref()?.check(&class.parameters, &advert.class_match);
    let answers: Vec<Vec<String>> = hosts.iter().filter_map(|(_, advert, _)| check(advert)).collect();
    let mut problems: BTreeSet<String> = answers.iter().flatten().cloned().collect();
    if hosts.is_empty() && class.provisioner.ends_with(".wharfinger.dev") {
        problems.insert(format!("no host serves {}: see `wharfinger status`", class.provisioner));
    }
    if hosts.iter().all(|(_, advert, _)| advert.problem.is_some()) {
        problems.extend(
            hosts
                .iter()
                .filter_map(|(_, advert, _)| Some(format!("on node {}: {}", advert.node, advert.problem.as_ref()?))),
        );
    }
    let leases = hosts.iter().map(|(_, advert, _)| advert.lease_name()).collect();
    let (values, refused) = await_verdicts(kube, class, namespace, &leases).await?;
    problems.extend(refused);
    let told = |advert: &Advert| Some(advert.plugin.as_ref()?.notices(&class.parameters, &advert.class_match));
    let notices = hosts.iter().filter_map(|(_, advert, _)| told(advert)).flatten().collect();
    Ok(Findings { problems, notices, is_described: !answers.is_empty(), values })
}

/// What the plugins of the hosts with these Leases refuse.
async fn await_verdicts(
    kube: &KubeApi,
    class: &Class,
    namespace: Option<&str>,
    leases: &BTreeSet<String>,
) -> Result<(Values, Vec<String>)> {
    let client = kube.client.clone();
    let api: Api<Lease> = match namespace {
        Some(namespace) => Api::namespaced(client, namespace),
        None => Api::all(client),
    };
    let (label, key) =
        (format!("{ADVERT_LABEL}={}", advert_label(&class.provisioner)), Verdicts::key(&class.parameters));
    let read = |lease: Lease| {
        Verdicts::read(&lease).filter(|_| lease.metadata.name.is_some_and(|name| leases.contains(&name)))
    };
    let start = Instant::now();
    loop {
        let hosts = api::list("list the hosts' Leases", &api, &label, read).await?;
        if hosts.is_empty() {
            return Ok((Values::NotOffered, Vec::new()));
        }
        let answers: Vec<&Vec<String>> = hosts.iter().filter_map(|host| host.get(&key)).collect();
        let is_complete = hosts.iter().all(|host| host.get(&key).is_some() || host.is_full());
        let (values, patience) =
            if answers.is_empty() { (Values::Unanswered, PATIENCE) } else { (Values::Checked, PATIENCE_FOR_THE_REST) };
        if is_complete || start.elapsed() > patience {
            return Ok((values, answers.into_iter().flatten().cloned().collect()));
        }
        tokio::time::sleep(POLL).await;
    }
}

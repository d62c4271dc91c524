//! `wharfinger doctor`

mod driver;

use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use wharfinger_storage::config::templates::Credential;
use wharfinger_storage::config::{BackendConfig, Config, Settings};
use wharfinger_storage::health::Finding;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::{StoreHandle, advice, mounted};

use super::engine::with_engine;
use super::here::NodeArgs;
use super::output::print;
use super::{config, remote};
use crate::backend::{Backend, Catalog};
use crate::cluster::marks::ClusterMarks;
use crate::runtime::Engine;

pub fn run(args: &NodeArgs) -> Result<()> {
    let config = Catalog::read_config(&args.config()).map_err(Error::msg)?;
    let drivers = config.kubelet.drivers(&config.backends);
    let has_marks_or_secret = |entry: &BackendConfig| {
        entry
            .grants
            .templates()
            .is_some_and(|all| all.is_remote() || matches!(all.credential(), Some(Credential::Secret(_))))
    };
    // Nothing else has anything to ask of the cluster.
    let cluster = (!drivers.is_empty() || config.backends.iter().any(has_marks_or_secret))
        .then(|| remote::block_on(remote::find_cluster(None, None)).map(|cluster| args.carry(cluster)));
    args.work(|| check(args, &config, cluster))
}

fn check(args: &NodeArgs, config: &Config, cluster: Option<Result<kube::Config>>) -> Result<()> {
    let mut lacks = 0;
    let mut report = |title: &str, findings: Vec<Finding>| {
        lacks += findings.iter().filter(|finding| finding.result.is_err()).count();
        print(&section(title, "LACKING", &findings))
    };
    with_engine(&config.runtime, |engine| {
        config.backends.iter().try_for_each(|entry| match entry.runs_on(&args.node) {
            true => report(&entry.name, examine(engine, entry, &config.settings, args, cluster.as_ref())),
            false => report(&format!("{}: not for this node, {}", entry.name, args.node), Vec::new()),
        })
    })?;
    if config.grow_attached {
        report("growAttached", [Finding::root_user()].into_iter().chain(mounted::tools_for_growth()).collect())?;
    }
    let drivers = config.kubelet.drivers(&config.backends);
    if let Some(cluster) = cluster.filter(|_| !drivers.is_empty()) {
        report("csiDriver", remote::block_on(async { Ok(driver::needs(config, &drivers).await) })?)?;
        let asked = remote::block_on(async { Ok(driver::advice(&remote::connect(cluster?)?, config, &drivers).await) });
        let unasked = |error| {
            vec![Finding::new("a cluster", Err(Kind::Retry.error(format!("the cluster was not checked: {error:#}"))))]
        };
        print(&section("cluster", "ADVICE", &asked.unwrap_or_else(unasked)))?;
    }
    let own = config.backends.iter().filter(|entry| entry.runs_on(&args.node));
    let advice = advice::for_node(&own.map(|entry| &entry.grants).collect::<Vec<_>>());
    if !advice.is_empty() {
        print(&section(&format!("node {}", args.node), "ADVICE", &advice))?;
    }
    ensure!(lacks == 0, "this node lacks {lacks} of the things that its config needs");
    Ok(())
}

fn section(title: &str, verdict: &str, findings: &[Finding]) -> String {
    let line = |finding: &Finding| match &finding.result {
        Ok(()) => format!("  ok       {}\n", finding.need),
        Err(error) => format!("  {verdict:<8} {}\n", error.message.replace('\n', "\n           ")),
    };
    format!("{title}\n{}", findings.iter().map(line).collect::<String>())
}

fn examine(
    engine: &Engine,
    entry: &BackendConfig,
    settings: &Settings,
    args: &NodeArgs,
    cluster: Option<&Result<kube::Config>>,
) -> Vec<Finding> {
    let plugin = match config::check(engine, entry, settings) {
        Ok(Some(backend)) => backend.plugin,
        Ok(None) if entry.pull.is_some() => {
            Err(Kind::Invalid.error(format!("{} has not been pulled: see the host's log", entry.plugin_source())))
        }
        Ok(None) => Err(Kind::Invalid.error(format!("there is no plugin: put it at {}", entry.plugin().display()))),
        Err(problems) => Err(Kind::Invalid.error(problems.in_file(&args.config()))),
    };
    let mut findings = vec![Finding::new(entry.plugin().display().to_string(), plugin.clone().map(drop))];
    let kube = cluster.and_then(|found| remote::connect(found.as_ref().ok()?.clone()).ok());
    let store = match kube {
        Some(kube) => StoreHandle::granted(&entry.grants, ClusterMarks::of(&kube.client)),
        None => StoreHandle::without_cluster(&entry.grants),
    };
    let backend = Backend { config: Arc::new(entry.clone()), settings: settings.clone(), plugin, store };
    if let Some(store) = &backend.store {
        let runtime = tokio::runtime::Handle::current();
        findings.extend(runtime.block_on(backend.health()).into_iter().flat_map(|health| health.findings));
        findings.extend(runtime.block_on(store.check_marks()));
    }
    findings
}

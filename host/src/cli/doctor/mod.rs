//! `wharfinger doctor`

mod driver;

use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use wharfinger_storage::config::{BackendConfig, Config, Settings};
use wharfinger_storage::health::Finding;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::{StoreHandle, advice, mounted};

use super::engine::with_engine;
use super::here::NodeArgs;
use super::output::print;
use super::{config, remote};
use crate::backend::Catalog;
use crate::runtime::Engine;

pub fn run(args: &NodeArgs) -> Result<()> {
    let config = Catalog::read_config(&args.config()).map_err(Error::msg)?;
    let drivers = config.kubelet.drivers(&config.backends);
    // Only a CSI driver has anything to ask of the cluster.
    let cluster = (!drivers.is_empty())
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
            true => report(&entry.name, examine(engine, entry, &config.settings, args)),
            false => report(&format!("{}: not for this node, {}", entry.name, args.node), Vec::new()),
        })
    })?;
    if config.grow_attached {
        report("growAttached", [Finding::root_user()].into_iter().chain(mounted::tools_for_growth()).collect())?;
    }
    if let Some(cluster) = cluster {
        let drivers = config.kubelet.drivers(&config.backends);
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

fn examine(engine: &Engine, entry: &BackendConfig, settings: &Settings, args: &NodeArgs) -> Vec<Finding> {
    let plugin = match config::check(engine, entry, settings) {
        Ok(_) if !entry.plugin().exists() => Err(format!("there is no plugin: put it at {}", entry.plugin().display())),
        checked => checked.map(drop).map_err(|problem| problem.in_file(&args.config())),
    };
    let mut findings =
        vec![Finding::new(entry.plugin().display().to_string(), plugin.map_err(|lack| Kind::Invalid.error(lack)))];
    if let Some(store) = StoreHandle::granted(&entry.grants) {
        findings.extend(tokio::runtime::Handle::current().block_on(store.health(&Arc::new(entry.clone()))).findings);
        findings.extend(tokio::runtime::Handle::current().block_on(store.check_marks()));
    }
    findings
}

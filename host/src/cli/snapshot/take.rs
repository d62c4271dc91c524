//! `wharfinger snapshot take`

use std::num::NonZeroUsize;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use kube::api::{DeleteParams, Preconditions};
use serde::Serialize;
use serde_json::json;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::text::{clip, is_dns_name};

use super::prune;
use super::row::{ASKED_AT, CLAIM_SPEC, Row, rows};
use crate::cli::claim::lookup::{claims, read};
use crate::cli::output::Output;
use crate::cli::remote::MANAGED_BY;
use crate::cluster::api::{KubeApi, ask, find, list};
use crate::cluster::objects::Claim;
use crate::cluster::snapshot_api;

/// These two labels say what `--keep` may prune. A claim that is made again under its name has another UID.
const SERIES: &str = "wharfinger.dev/series";
const CLAIM_UID: &str = "wharfinger.dev/claim-uid";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("claims").required(true))]
pub struct Args {
    #[arg(group = "claims")]
    claim: Option<String>,
    /// Each Bound claim that has these labels, such as app=db,tier!=cache
    #[arg(short = 'l', long, value_name = "LABELS", group = "claims")]
    selector: Option<String>,
    /// The VolumeSnapshotClass [default: the driver's]
    #[arg(long)]
    class: Option<String>,
    /// Wait until the snapshots are ready
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Wait, and then delete all but the newest N that this command has made of that claim, in this series
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    /// Keeps apart, say, hourly and nightly snapshots
    #[arg(long, value_name = "NAME", default_value = "manual", value_parser = series_name)]
    series: String,
}

fn series_name(text: &str) -> Result<String, &'static str> {
    (is_dns_name(text) && text.len() <= 63)
        .then(|| text.into())
        .ok_or("use up to 63 lower-case letters, digits and `-`")
}

#[derive(Serialize)]
struct Change {
    name: String,
    result: &'static str,
}

struct Run<'a> {
    kube: &'a KubeApi,
    args: &'a Args,
    deadline: Instant,
    changes: Vec<Change>,
}

/// All are asked for before any is waited for, and one that fails holds up no other.
pub async fn run(kube: &KubeApi, args: &Args, output: &Output) -> Result<()> {
    let deadline = Instant::now().checked_add(args.timeout).context("--timeout is too long")?;
    let mut run = Run { kube, args, deadline, changes: Vec::new() };
    let (mut asked, mut problems) = (Vec::new(), Vec::new());
    for claim in chosen_claims(kube, args).await? {
        match run.ask_for(&claim).await {
            Ok(name) => asked.push((claim, name)),
            Err(error) => problems.push(format!("claim {}: {error:#}", claim.id.name)),
        }
    }
    for (claim, name) in asked.iter().filter(|_| args.wait || args.keep.is_some()) {
        if let Err(error) = run.finish(claim, name).await {
            problems.push(format!("snapshot {name}: {error:#}"));
        }
    }
    let lines: Vec<String> =
        run.changes.iter().map(|Change { name, result }| format!("volumesnapshot/{name} {result}")).collect();
    output.one(&json!({ "items": run.changes }), &lines)?;
    ensure!(problems.is_empty(), problems.join("\n       "));
    Ok(())
}

async fn chosen_claims(kube: &KubeApi, args: &Args) -> Result<Vec<Claim>> {
    let is_bound = |claim: &Claim| claim.resize.is_some() && !claim.is_deleting;
    if let Some(name) = &args.claim {
        let claim = read(kube, name).await?;
        ensure!(
            is_bound(&claim),
            "claim {name} is not Bound, or is being deleted: see `wharfinger claim status {name}`"
        );
        return Ok(vec![claim]);
    }
    let labels = args.selector.as_deref().unwrap_or_default();
    let found =
        list("list the claims", &claims(kube), labels, |claim| Some(Claim::from(claim)).filter(is_bound)).await?;
    // A schedule that takes nothing must not pass for a backup.
    ensure!(
        !found.is_empty(),
        "no Bound claim in namespace {} has the labels {labels}",
        kube.client.default_namespace()
    );
    Ok(found)
}

impl Run<'_> {
    fn namespace(&self) -> &str {
        self.kube.client.default_namespace()
    }

    async fn series_of(&self, claim: &Claim) -> Result<Vec<Row>> {
        let labels = format!("{MANAGED_BY}=wharfinger,{SERIES}={},{CLAIM_UID}={}", self.args.series, claim.id.uid);
        rows(self.kube, Some(self.namespace()), &labels).await
    }

    /// Returns the snapshot's name.
    async fn ask_for(&mut self, claim: &Claim) -> Result<String> {
        if self.args.keep.is_some() {
            self.delete(prune::failed(self.series_of(claim).await?)).await?;
        }
        let (now, spec) = (humantime::format_rfc3339_nanos(SystemTime::now()).to_string(), &claim.spec);
        let digits: String = now.chars().filter(char::is_ascii_digit).collect();
        // The API server cuts a longer start, and adds five letters.
        let start = format!("{:.40}", claim.id.name);
        let kept = json!({ "storageClassName": spec.class, "accessModes": spec.access_modes, "volumeMode": spec.mode });
        let snapshot = serde_json::from_value(json!({
            "apiVersion": format!("{}/v1", snapshot_api::GROUP),
            "kind": "VolumeSnapshot",
            "metadata": {
                "generateName": format!("{}-{}-{}-", start.trim_end_matches(['.', '-']), &digits[..8], &digits[8..14]),
                "labels": { MANAGED_BY: "wharfinger", SERIES: self.args.series, CLAIM_UID: claim.id.uid },
                "annotations": { ASKED_AT: now, CLAIM_SPEC: kept.to_string() },
            },
            "spec": { "source": { "persistentVolumeClaimName": claim.id.name }, "volumeSnapshotClassName": self.args.class },
        }))?;
        let api = snapshot_api::snapshots(self.kube, Some(self.namespace()));
        let name = Row::from(ask("create the VolumeSnapshot", api.create(&Default::default(), &snapshot)).await?).name;
        self.changes.push(Change { name: name.clone(), result: "created" });
        Ok(name)
    }

    /// Nothing that is ready goes before its successor is.
    async fn finish(&mut self, claim: &Claim, name: &str) -> Result<()> {
        self.wait_until_ready(name).await?;
        let Some(keep) = self.args.keep else { return Ok(()) };
        let mut surplus = prune::surplus(self.series_of(claim).await?, keep.get());
        // Another machine's clock may have been ahead.
        surplus.retain(|row| row.name != name);
        self.delete(surplus).await
    }

    /// An error may pass, so it ends no wait.
    async fn wait_until_ready(&self, name: &str) -> Result<()> {
        let (started, mut told) = (Instant::now(), None);
        loop {
            match self.kube.snapshot(self.namespace(), name).await.map(|found| found.map(Row::from)) {
                Ok(None) => bail!("it has been deleted"),
                Ok(Some(row)) if row.ready => return Ok(()),
                Ok(Some(Row { error: Some(error), .. })) if told.as_ref() != Some(&error) => {
                    eprintln!("Snapshot {name} is not ready yet: {}", clip(&error, 1024));
                    told = Some(error);
                }
                Err(error) if error.kind != Kind::Retry => return Err(error.into()),
                Ok(Some(_)) | Err(_) => {}
            }
            if Instant::now() > self.deadline {
                let why = told.unwrap_or("see its events, and check that snapshot-controller runs".into());
                bail!("it is not ready after {}: {}", humantime::format_duration(self.args.timeout), clip(&why, 1024));
            }
            tokio::time::sleep((started.elapsed() / 5).clamp(Duration::from_millis(100), Duration::from_secs(2))).await;
        }
    }

    async fn delete(&mut self, snapshots: Vec<Row>) -> Result<()> {
        let api = snapshot_api::snapshots(self.kube, Some(self.namespace()));
        for Row { name, uid, .. } in snapshots {
            let params =
                DeleteParams::default().preconditions(Preconditions { uid: Some(uid), resource_version: None });
            find("delete an older VolumeSnapshot", api.delete(&name, &params)).await?;
            self.changes.push(Change { name, result: "deleted" });
        }
        Ok(())
    }
}

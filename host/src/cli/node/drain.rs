//! `wharfinger node drain`

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use indicatif::MultiProgress;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::Patch;
use serde_json::json;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::request::ClaimRef;
use wharfinger_storage::model::size;
use wharfinger_storage::model::text::clip;

use crate::admin::moving::drain::{self, Item};
use crate::admin::moving::orders::{self, Standing};
use crate::cli::here::node_name;
use crate::cli::moving::{self, Display, Flags, POLL, Timeout};
use crate::cli::output::{Column, Consent, print, table};
use crate::cluster::api::{KubeApi, ask};
use crate::cluster::objects::Phase;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = node_name)]
    name: String,
    #[command(flatten)]
    flags: Flags,
    /// How many volumes are copied at a time
    #[arg(long, value_name = "COUNT", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=32))]
    parallel: u8,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    consent: Consent,
}

struct Moving {
    item: Item,
    id: String,
    display: Display,
    /// Why, if it has been copied and waits for its pods.
    parked: Option<String>,
}

#[derive(Default)]
struct Outcome {
    moved: usize,
    /// A line for each volume that stays.
    left: Vec<String>,
}

fn name_of(item: &Item) -> String {
    item.claim.as_ref().map_or_else(|| item.volume.clone(), ClaimRef::full_name)
}

pub async fn run(kube: &KubeApi, args: &Args) -> Result<()> {
    let name = &args.name;
    let node = kube.node(name).await?.with_context(|| format!("there is no Node {name}: see `kubectl get nodes`"))?;
    let items = drain::plan(kube, name).await?;
    let snapshots = moving::snapshots(kube, |content| content.node.as_ref() == Some(name)).await?;
    let fate = moving::fate_of(&snapshots, name);
    let mut plan = Vec::from_iter((!node.is_cordoned).then(|| format!("Node {name} will be cordoned.")));
    let can_move = items.iter().any(|item| item.to.is_ok());
    if can_move {
        let columns: [Column<Item>; _] = [
            ("CLAIM", |item| item.claim.as_ref().map(ClaimRef::full_name)),
            ("PV", |item| Some(item.volume.clone())),
            ("SIZE", |item| Some(size::format(item.bytes))),
            ("TO", |item| Some(item.to.clone().unwrap_or_else(|reason| format!("nowhere, since {reason}")))),
        ];
        let options = args.flags.options();
        plan.extend(table(&items, &columns).into_iter().chain(moving::course(options, name)));
        let deleted = items.iter().filter(|item| item.deletes_source && !options.delete_source).map(name_of);
        plan.extend(deleted.map(|claim| format!("But the old copy of {claim} is DELETED, as an earlier order says.")));
        plan.extend(fate.clone());
    }
    if !plan.is_empty() {
        args.consent.ask(&plan)?;
    }
    if !node.is_cordoned {
        let (nodes, cordon) = (Api::<Node>::all(kube.client.clone()), json!({ "spec": { "unschedulable": true } }));
        ask("cordon the node", nodes.patch(name, &Default::default(), &Patch::Merge(cordon))).await?;
    }
    let Outcome { moved, left } = move_all(kube, args, items.into()).await?;
    print(&format!("Moved {moved} volumes off node {name}.\n"))?;
    print(&left.iter().chain(&fate).map(|line| clip(line, 2048) + "\n").collect::<String>())?;
    ensure!(left.is_empty(), "{} volumes are still on node {name}: see to them, and run this again", left.len());
    Ok(())
}

async fn move_all(kube: &KubeApi, args: &Args, mut queue: VecDeque<Item>) -> Result<Outcome> {
    let (started, screen) = (Instant::now(), MultiProgress::new());
    let (mut outcome, mut moving) = (Outcome::default(), Vec::<Moving>::new());
    // What an earlier run began counts against the limit.
    queue.make_contiguous().sort_by_key(|item| item.id.is_none());
    loop {
        let copies = |moving: &[Moving]| moving.iter().filter(|one| one.parked.is_none()).count();
        while let Some(item) = queue.pop_front_if(|item| item.id.is_some() || copies(&moving) < args.parallel.into()) {
            match order(kube, args, &item).await {
                Ok(id) => {
                    moving.push(Moving { display: Display::new(&name_of(&item), &screen), item, id, parked: None })
                }
                Err(reason) => outcome.left.push(format!("{} cannot move: {reason}", name_of(&item))),
            }
        }
        for one in std::mem::take(&mut moving) {
            moving.extend(follow(kube, one, &mut outcome).await?);
        }
        // Only the operator can stop their pods.
        if queue.is_empty() && copies(&moving) == 0 && (moving.is_empty() || !args.flags.evict) {
            let parked =
                moving.iter().filter_map(|one| Some(format!("{} {}", name_of(&one.item), one.parked.as_ref()?)));
            outcome.left.extend(parked);
            return Ok(outcome);
        }
        args.timeout.check(started)?;
        tokio::time::sleep(POLL * (1 + moving.len() as u32 / 4)).await;
    }
}

async fn order(kube: &KubeApi, args: &Args, item: &Item) -> Result<String, String> {
    let to = item.to.clone()?;
    let given = match &item.pv {
        Some(pv) => orders::give(kube, pv, &to, args.flags.options()).await.map_err(|error| error.message),
        None => Err("it has no PV".into()),
    };
    // One that is under way may be past the point where it takes options.
    given.or_else(|reason| item.id.clone().ok_or(reason))
}

/// `None` once it has ended.
async fn follow(kube: &KubeApi, mut one: Moving, outcome: &mut Outcome) -> Result<Option<Moving>> {
    let standing = match Standing::read(kube, &one.item.volume).await {
        Err(error) if error.kind == Kind::Retry => {
            eprintln!("{error}");
            return Ok(Some(one));
        }
        standing => standing?,
    };
    one.display.show(&standing)?;
    let is_parked =
        matches!(&standing, Standing::Recorded(found) if found.phase == Phase::Waiting && found.note.is_some());
    one.parked = is_parked.then(|| moving::describe(&standing));
    match standing.outcome_of(&one.id) {
        orders::Outcome::Open => return Ok(Some(one)),
        orders::Outcome::Moved => outcome.moved += 1,
        orders::Outcome::Stayed => outcome.left.push(format!("{} {}", name_of(&one.item), moving::describe(&standing))),
    }
    Ok(None)
}

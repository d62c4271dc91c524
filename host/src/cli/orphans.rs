//! `wharfinger orphans`

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::model::csi_handle::CsiHandle;
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::size;

use super::here::NodeArgs;
use super::output::{Column, Consent, Output, print, table};
use super::remote::Remote;
use super::session::NodeSession;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    here: Option<NodeArgs>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Destroy an orphan's data, for good
    Purge {
        name: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        here: NodeArgs,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    backend: String,
    reason: &'static str,
    last_claim: String,
    bytes: u64,
    place: String,
}

const COLUMNS: [Column<Row>; 6] = [
    ("NAME", |row| Some(row.name.clone())),
    ("BACKEND", |row| Some(row.backend.clone())),
    ("REASON", |row| Some(row.reason.into())),
    ("LAST CLAIM", |row| Some(row.last_claim.clone())),
    ("SIZE", |row| Some(size::format(row.bytes))),
    ("PLACE", |row| Some(row.place.clone())),
];

impl Row {
    fn new(mark: Mark, backend: &BackendConfig) -> Self {
        let root = backend.grants.dirs.as_ref().map_or("", |dirs| &dirs.root);
        let is_kept = mark.state == State::Kept;
        let described = mark.place.as_ref().map(|place| place.describe_orphan(&mark.volume, root, is_kept));
        let (reason, place) = described.unwrap_or(("retained", String::new()));
        let (reason, place) = match mark.snapshot {
            // What a new content needs.
            Some(_) => ("snapshot", CsiHandle::of(&mark).to_string()),
            None if mark.state == State::Deleting => ("has snapshots", place),
            None => (reason, place),
        };
        Self {
            backend: backend.name.clone(),
            reason,
            last_claim: mark.last_claim(),
            bytes: mark.offer.map_or(mark.request.bytes, |offer| offer.bytes),
            place,
            name: mark.volume,
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let here = args.command.as_ref().map(|Command::Purge { here, .. }| here).or(args.here.as_ref());
    let Some(here) = here else { bail!("name this node with --node") };
    NodeSession::run(here, &args.remote, None, async |session| {
        let (mut rows, mut failures) = (Vec::new(), 0);
        for entry in session.entries() {
            match async { anyhow::Ok(session.open(entry).await?.orphans().await?) }.await {
                Ok(found) => rows.extend(found.into_iter().map(|mark| Row::new(mark, entry))),
                Err(error) => {
                    eprintln!("Backend {} cannot be listed: {error}", entry.name);
                    failures += 1;
                }
            }
        }
        let Some(Command::Purge { name, consent, .. }) = &args.command else {
            args.output.list(&rows, &COLUMNS, "No orphans found.")?;
            ensure!(failures == 0, "the list is incomplete");
            return Ok(());
        };
        let row = rows.into_iter().find(|row| row.name == *name);
        let Some((entry, row)) =
            row.and_then(|row| Some((session.entries().find(|entry| entry.name == row.backend)?, row)))
        else {
            bail!("{name} is no orphan on this node, and is left alone: see `wharfinger orphans`");
        };
        let effect = if row.reason == "share" {
            "The share stays, and only this claim's mark goes:"
        } else {
            "This data will be destroyed for good:"
        };
        consent.ask(&[vec![effect.into()], table(&[row], &COLUMNS)].concat())?;
        session.open_with_plugin(entry).await?.purge(name).await?;
        print(&format!("Purged {name}.\n"))
    })
}

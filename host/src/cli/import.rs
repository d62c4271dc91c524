//! `wharfinger import`

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use wharfinger_storage::StoreHandle;
use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::import::Existing;
use wharfinger_storage::model::place::Place;
use wharfinger_storage::model::request::Policy;
use wharfinger_storage::model::size;
use wharfinger_storage::model::text::{is_dns_name, unknown};

use super::here::NodeArgs;
use super::output::{Consent, print};
use super::remote::Remote;
use super::session::{HostNamespace, NodeSession};
use super::values::pair;
use super::volumes;
use crate::admin::import::{Import, Wanted};

#[derive(clap::Args)]
pub struct Args {
    /// GROUP/LV, or the absolute path of a directory in a backend's root
    storage: String,
    /// The claim, which must exist
    #[arg(long, value_name = "[NAMESPACE/]NAME", required_unless_present = "cancel")]
    claim: Option<String>,
    /// The backend that is to serve it [default: the one whose grant covers it, or that of the claim's class]
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// Other claims may use the directory too, and it is never deleted
    #[arg(long)]
    share: bool,
    /// A parameter to keep with the volume, such as onDelete=archive. May be repeated
    #[arg(long = "param", value_name = "KEY=VALUE", value_parser = pair)]
    parameters: Vec<(String, String)>,
    /// Go on although the claim's PV names the storage in another way
    #[arg(long)]
    assume_same: bool,
    /// End an import that was cut short, and leave the storage unmarked, under its old name
    #[arg(long)]
    cancel: bool,
    #[command(flatten)]
    takeover: Takeover,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    here: NodeArgs,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    hosts: HostNamespace,
}

/// For a claim that has another provisioner's PV.
#[derive(clap::Args)]
pub struct Takeover {
    /// Where to save an old PV and its claim [default: <root>/.wharfinger/imports, or /var/lib/wharfinger/imports]
    #[arg(long, value_name = "DIR")]
    save_in: Option<PathBuf>,
    /// One more of the old provisioner's finalizers, to take off the claim. May be repeated
    #[arg(long = "strip-finalizer", value_name = "NAME")]
    finalizers: Vec<String>,
    /// Go on although a pod looks like the old provisioner
    #[arg(long)]
    pub assume_stopped: bool,
}

impl Takeover {
    pub fn wanted(&self, storage: Existing, namespace: &str, claim: &str) -> Wanted {
        Wanted {
            storage,
            namespace: namespace.into(),
            claim: claim.into(),
            parameters: Default::default(),
            save_in: self.save_in.clone(),
            finalizers: self.finalizers.clone(),
            assume_stopped: self.assume_stopped,
            assume_same: false,
            is_still_served: false,
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    NodeSession::run(&args.here, &args.remote, Some(&args.hosts), async |session| {
        let covering = covering(session, args)?;
        let Some(claim) = args.claim.as_ref().filter(|_| !args.cancel) else {
            return cancel(session, args, &covering).await;
        };
        let named =
            claim.split_once('/').or(args.remote.namespace.as_deref().map(|namespace| (namespace, claim.as_str())));
        let named = named.filter(|(namespace, name)| is_dns_name(namespace) && is_dns_name(name));
        let (namespace, name) = named.context("name the claim as NAMESPACE/NAME")?;
        let (entry, storage) = choose(session, covering, namespace, name).await?;
        let local = session.open_with_plugin(entry).await?;
        let wanted = Wanted {
            parameters: args.parameters.iter().cloned().collect(),
            assume_same: args.assume_same,
            ..args.takeover.wanted(storage, namespace, name)
        };
        let import = Import::plan(&local, wanted).await?;
        if !import.is_done {
            args.consent.ask(&describe(&import, Policy::Retain))?;
            import
                .carry_out(Policy::Retain, || Ok(()))
                .await
                .context("the import is unfinished, and can be run again")?;
        }
        report(&import).await
    })
}

type Covering<'a> = Vec<(&'a BackendConfig, Existing)>;

fn covering<'a>(session: &'a NodeSession, args: &Args) -> Result<Covering<'a>> {
    if let Some(name) = args.backend.as_ref().filter(|name| !session.entries().any(|entry| entry.name == **name)) {
        bail!(unknown("backend", name, session.entries().map(|entry| &*entry.name)));
    }
    let mut found = Vec::new();
    for entry in session.entries().filter(|entry| args.backend.as_ref().is_none_or(|name| *name == entry.name)) {
        found.extend(
            StoreHandle::find_existing(&args.storage, args.share, &entry.grants)?.map(|storage| (entry, storage)),
        );
    }
    let kind = if args.share {
        "a directory below a `dirs` root that has `shares`"
    } else {
        "GROUP/LV of an `lvm` grant, or a directory below a `dirs` root"
    };
    ensure!(!found.is_empty(), "no backend's grant covers {} on this node: name {kind}", args.storage);
    Ok(found)
}

async fn choose<'a>(
    session: &NodeSession,
    mut covering: Covering<'a>,
    namespace: &str,
    name: &str,
) -> Result<(&'a BackendConfig, Existing)> {
    let names = covering.iter().map(|(entry, _)| entry.name.as_str()).collect::<Vec<_>>().join(", ");
    if covering.len() > 1 {
        let claim = session.kube.claim_named(namespace, name).await?.filter(|claim| !claim.spec.class.is_empty());
        let class = match claim {
            Some(claim) => session.kube.class(&claim.spec.class).await?,
            None => None,
        };
        covering.retain(|(entry, _)| class.as_ref().is_some_and(|class| class.is_for(entry)));
    }
    covering.pop().with_context(|| {
        format!("the grants of {names} all cover it, and the claim's class picks none: give --backend")
    })
}

async fn cancel(session: &NodeSession, args: &Args, covering: &Covering<'_>) -> Result<()> {
    let mut count = 0;
    for (entry, storage) in covering {
        let local = session.open(entry).await?;
        for mark in local.unfinished_imports(storage).await? {
            let claim = mark.request.claim.full_name();
            args.consent.ask(&[format!("End the import of {} into claim {claim}. Its data stays.", storage.name)])?;
            local.cancel_import(&mark).await?;
            count += 1;
        }
    }
    print(&format!("Cancelled {count} unfinished imports of {}.\n", args.storage))
}

pub fn describe(import: &Import, policy: Policy) -> Vec<String> {
    let (mark, storage) = (&import.mark, &import.wanted.storage);
    let kind = match storage.place {
        Place::Group(_) => mark.filesystem.map_or("a Block LV".into(), |kind| format!("an LV with {}", kind.name())),
        Place::Share(_) => "a share".into(),
        _ => "a directory".into(),
    };
    let size = size::format(mark.request.bytes);
    let mut lines = vec![format!("Import {}, {kind}, into claim {}:", storage.name, mark.request.claim.full_name())];
    if let Some((old, file)) = import.replaces() {
        let handle = volumes::Row::from(old.clone()).handle.unwrap_or_else(|| "storage of its own".into());
        lines.push(format!("  save the claim and its PV in {}", file.display()));
        lines.push(format!("  set that PV, which leads to {handle}, to Retain, strip its finalizers, and delete it."));
        lines.push("    Its provisioner must be stopped, or it may destroy the data".into());
    }
    lines.extend(import.finalizers.iter().map(|finalizer| format!("  take {finalizer} off the claim")));
    lines.extend(
        storage.lv_name().filter(|lv| *lv != mark.volume).map(|_| format!("  rename the LV to {}", mark.volume)),
    );
    lines.push(format!(
        "  mark it, and serve it with backend {} as PV {}, of {size}, under {policy:?}",
        mark.backend, mark.volume
    ));
    lines
}

pub async fn report(import: &Import<'_>) -> Result<()> {
    let (claim, volume) = (import.mark.request.claim.full_name(), &import.mark.volume);
    ensure!(
        import.is_bound_soon().await?,
        "PV {volume} is there, but claim {claim} is not Bound yet: see `kubectl describe pvc`"
    );
    print(&format!("Claim {claim} is bound to {}, as PV {volume}.\n", import.wanted.storage.name))
}

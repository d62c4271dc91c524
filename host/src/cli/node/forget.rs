//! `wharfinger node forget`

use anyhow::Result;

use crate::admin::forget;
use crate::cli::here::node_name;
use crate::cli::output::{Consent, print, table};
use crate::cluster::api::KubeApi;
use crate::cluster::objects::Pv;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = node_name)]
    name: String,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(kube: &KubeApi, Args { name, consent }: &Args) -> Result<()> {
    let mut remains = forget::survey(kube, name).await?;
    if !remains.pvs.is_empty() {
        let columns: [(_, fn(&Pv) -> _); _] = [
            ("PV", |pv| Some(pv.name.clone())),
            ("PHASE", |pv| Some(pv.phase.clone())),
            ("SIZE", |pv| Some(pv.capacity.clone())),
            ("CSI HANDLE", |pv| pv.csi.as_ref().map(|csi| csi.handle.clone())),
            ("CLAIM", |pv| pv.claim.as_ref().map(|claim| format!("{}/{}", claim.namespace, claim.name))),
        ];
        let intro = format!(
            "These PVs of node {name} will be set to Retain and deleted. A bound one goes when you delete its claim."
        );
        consent.ask(&[vec![intro], table(&remains.pvs, &columns)].concat())?;
        // The answer may have been long in coming.
        let shown = remains.pvs;
        remains = forget::survey(kube, name).await?;
        remains.pvs.retain(|pv| shown.iter().any(|seen| seen.uid == pv.uid));
    }
    forget::release(kube, &remains).await?;
    print(&format!("Released {} PVs of node {name}.\n", remains.pvs.len()))
}

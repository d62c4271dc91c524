//! Keeps this host's advert for one backend current.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::{Patch, PatchParams};
use tokio_util::sync::CancellationToken;
use tracing::warn;
use wharfinger_storage::model::error::Result;

use crate::cluster::api::{ask, find};
use crate::cluster::backend_state::BackendState;
use crate::cluster::context::Context;
use crate::cluster::objects::Advert;

/// Changes that come closer together than this go out as one.
const TICK: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// When `end` fires the advert is withdrawn, so that the other hosts take over at once.
pub async fn advertise(context: Arc<Context>, state: Arc<BackendState>, end: CancellationToken) {
    let api = Api::<Lease>::default_namespaced(context.kube.client.clone());
    let mut written: Option<(Advert, Instant)> = None;
    let renew = async {
        loop {
            let status = state.status();
            let is_due = |advert: &Advert| {
                written.as_ref().is_none_or(|(old, time)| old != advert || time.elapsed() > Advert::RENEW_AFTER)
            };
            if let Some(advert) = status.map(|status| context.advert(&state, &status)).filter(is_due) {
                match write_advert(&api, &advert).await {
                    Ok(()) => written = Some((advert, Instant::now())),
                    Err(error) => {
                        warn!("{error}");
                        tokio::time::sleep(RETRY_AFTER).await;
                    }
                }
            }
            tokio::time::sleep(TICK).await;
        }
    };
    end.run_until_cancelled(renew).await;
    let withdrawn = match written {
        None => Ok(()),
        Some((advert, _)) if advert.awaited.is_empty() || advert.leadership.is_some() => {
            find("withdraw this host's Lease", api.delete(&advert.lease_name(), &Default::default())).await.map(drop)
        }
        // The others must go on holding those claims back.
        Some((advert, _)) => {
            write_advert(&api, &Advert { problem: Some("its host has stopped".into()), ..advert }).await
        }
    };
    if let Err(error) = withdrawn {
        warn!("{error}");
    }
}

async fn write_advert(api: &Api<Lease>, advert: &Advert) -> Result<()> {
    let (params, patch) = (PatchParams::apply("wharfinger").force(), Patch::Apply(advert.lease()));
    ask("publish this host's Lease", api.patch(&advert.lease_name(), &params, &patch)).await.map(drop)
}

//! Gives, follows and cancels the order to move one volume.

use serde_json::json;
use wharfinger_storage::model::error::{Error, Kind, Result};

use crate::cluster::api::KubeApi;
use crate::cluster::moves::records::Records;
use crate::cluster::objects::{MOVE, Move, Options, Order, Phase, Pv};

/// Hosts write to the PV and to the record too.
const TRIES: usize = 20;

pub enum Standing {
    /// No order has been given, or its record has since been removed.
    Still,
    /// The volume's host has yet to take the order up.
    Ordered(Order),
    /// It may have ended.
    Recorded(Box<Move>),
}

pub enum Outcome {
    Open,
    Moved,
    Stayed,
}

pub fn order_on(pv: &Pv) -> Result<Option<Order>> {
    pv.move_order.as_deref().map(Order::read).transpose()
}

impl Standing {
    /// The PV is read first, since the record is made before the PV goes, and is kept after its order has.
    pub async fn read(kube: &KubeApi, volume: &str) -> Result<Self> {
        let order = kube.pv(volume).await?.map_or(Ok(None), |pv| order_on(&pv))?;
        let found = Records::locate(kube, volume).await?.map(|(_, found)| found).filter(|found| !found.is_clone());
        Ok(match (order, found) {
            (Some(order), found) if found.as_ref().is_none_or(|found| found.id != order.id) => Self::Ordered(order),
            (_, Some(found)) => Self::Recorded(found.into()),
            (_, None) => Self::Still,
        })
    }

    /// Of the order with this id.
    pub fn outcome_of(&self, id: &str) -> Outcome {
        match self {
            Self::Ordered(order) if order.id == id => Outcome::Open,
            Self::Recorded(found) if found.id == id && found.phase == Phase::Done => Outcome::Moved,
            Self::Recorded(found) if found.id == id && found.phase != Phase::Aborted => Outcome::Open,
            Self::Still | Self::Ordered(_) | Self::Recorded(_) => Outcome::Stayed,
        }
    }

    /// The id and the new node of a move that has yet to be switched or aborted.
    pub fn under_way(&self) -> Option<(&str, &str)> {
        match self {
            Self::Ordered(order) => Some((&order.id, &order.to)),
            Self::Recorded(found) if !found.phase.has_ended() && found.phase != Phase::Switched => {
                Some((&found.id, &found.to))
            }
            Self::Still | Self::Recorded(_) => None,
        }
    }
}

pub fn is_moving_elsewhere(to: &str) -> Error {
    Kind::Invalid.error(format!("it is already moving to node {to}: wait for that, or cancel it with --cancel"))
}

/// Returns the order's id. One for the same node stays, and gains these options.
pub async fn give(kube: &KubeApi, planned: &Pv, to: &str, options: Options) -> Result<String> {
    for _ in 0..TRIES {
        let pv = kube.pv(&planned.name).await?.filter(|pv| pv.node() == planned.node() && pv.claim == planned.claim);
        let pv =
            pv.ok_or_else(|| Kind::Invalid.error("its PV has changed meanwhile: see `wharfinger claim status`"))?;
        let order = match order_on(&pv)? {
            Some(order) if order.to != to => return Err(is_moving_elsewhere(&order.to)),
            Some(mut order) => {
                order.options = options.on_top_of(order.options);
                order
            }
            None => Order::new(&pv.uid, to, options),
        };
        match write(kube, &pv, Some(&order)).await {
            Err(error) if error.kind == Kind::Busy => {}
            written => return written.map(|()| order.id),
        }
    }
    Err(Kind::Busy.error("something keeps changing its PV: stop that"))
}

/// Of two orders that are given at once, the second meets a conflict.
async fn write(kube: &KubeApi, pv: &Pv, order: Option<&Order>) -> Result<()> {
    let annotations = json!({ MOVE: order.map(|order| json!(order).to_string()) });
    kube.patch_pv(pv, json!({ "metadata": { "resourceVersion": pv.version, "annotations": annotations } }))
        .await
        .map(drop)
}

/// Returns whether there was anything to cancel.
pub async fn cancel(kube: &KubeApi, volume: &str) -> Result<bool> {
    let mut has_cancelled = false;
    for _ in 0..TRIES {
        match cancel_once(kube, volume, &mut has_cancelled).await {
            Err(error) if [Kind::Busy, Kind::Pending].contains(&error.kind) => {}
            result => return result.map(|()| has_cancelled),
        }
    }
    Err(Kind::Busy.error("something keeps changing its PV: stop that"))
}

/// The record decides, since the PV may be gone.
async fn cancel_once(kube: &KubeApi, volume: &str, has_cancelled: &mut bool) -> Result<()> {
    let pv = kube.pv(volume).await?.filter(|pv| pv.move_order.is_some());
    if let Some((records, mut found)) = Records::locate(kube, volume).await?.filter(|(_, found)| !found.is_clone()) {
        if found.phase == Phase::Committed || (found.phase == Phase::Switched && pv.is_none()) {
            return Err(Kind::Invalid.error(format!("it is too late: the volume is now on node {}", found.to)));
        }
        if found.phase.may_abort() {
            records.change(&mut found, |found| found.enter(Phase::Aborting)).await?;
        }
        *has_cancelled |= found.phase == Phase::Aborting;
    }
    let Some(pv) = pv else { return Ok(()) };
    write(kube, &pv, None).await?;
    *has_cancelled = true;
    Ok(())
}

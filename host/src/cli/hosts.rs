//! What the hosts' Leases say, in words for people.

use crate::cluster::objects::{Advert, Pv};

/// Why a host serves nothing at all. `age` is that of its advert.
pub fn trouble(advert: &Advert, age: i64) -> Option<String> {
    if Advert::is_silent(age) {
        return Some(format!("down: silent for {age} s"));
    }
    advert.problem.clone()
}

pub fn health(advert: &Advert, age: i64) -> String {
    if let Some(trouble) = trouble(advert, age) {
        return trouble;
    }
    if let Some(first) = advert.unhealthy.first() {
        return match advert.unhealthy_count {
            1 => format!("1 unhealthy volume: see `kubectl describe pv {first}`"),
            count => format!("{count} unhealthy volumes: start with `kubectl describe pv {first}`"),
        };
    }
    let state = if advert.plugin.is_none() {
        "starting"
    } else if advert.is_behind {
        "catching up"
    } else if advert.is_standing_by() {
        "standing by"
    } else {
        "serving"
    };
    state.into()
}

/// Whether a host looks after the volumes of this provisioner that lie on `node`, or on no node.
pub fn looks_after(advert: &Advert, provisioner: &str, node: Option<&String>) -> bool {
    advert.provisioner == provisioner && node.is_none_or(|node| *node == advert.node)
}

/// Whether the PV shows that a host made it. A CSI volume under cluster scope looks like any of its driver's.
pub fn made(pv: &Pv) -> bool {
    pv.record.is_ok() || pv.node().is_some()
}

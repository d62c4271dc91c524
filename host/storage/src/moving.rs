//! What is done to a locked volume while its data goes from one node to another.

use crate::exports;
use crate::model::error::{Kind, Result};
use crate::model::mark::{Copying, Offer, State};
use crate::model::request::Origin;
use crate::model::source::FsType;
use crate::model::transit::{Role, Transit};
use crate::parts::Data;
use crate::store::Lender;
use crate::system::{copy, filesystem, tenants, users};
use crate::transfer::{Content, Source};
use crate::volume::Volume;

fn source(volume: &Volume, content: Content, is_still: bool) -> Result<Source> {
    let mark = volume.mark()?;
    Ok(Source { content, is_still, bytes: mark.offer.as_ref().map_or(mark.request.bytes, |offer| offer.bytes) })
}

fn shared(data: Data) -> Result<Content> {
    match data {
        Data::Directory { top, pool, .. } => Ok(Content::Directory { top, pool }),
        Data::Device(path) => Content::shared_device(&path),
    }
}

/// For a volume that pods may be using.
pub fn open_in_use(volume: &mut Volume) -> Result<Source> {
    let content = shared(volume.data()?)?;
    source(volume, content, false)
}

/// Whether a copy of it may lack `trusted.*` xattrs.
pub fn hides_xattrs(volume: &Volume) -> bool {
    let root = volume.backend.grants.dirs.as_ref().map(|dirs| &dirs.root);
    root.is_some_and(|root| copy::hides_trusted_xattrs(root).unwrap_or(false))
}

/// From here on no host serves it again, not even after a reboot. Its present users keep it.
pub fn begin_leaving(volume: &mut Volume, id: &str) -> Result<()> {
    volume.update(|mark| mark.transit = Some(Transit { id: id.into(), role: Role::Leaving }))
}

/// Takes a volume out of everyone's reach. `busy` while anything on this node, or an initiator, has it.
pub fn shut(volume: &mut Volume) -> Result<Source> {
    volume.effect("shut", |volume| {
        volume.fence.check()?;
        volume.data()?;
        exports::withdraw_all(volume)?;
        volume.put_away()
    })?;
    let in_use = |how: String| Kind::Busy.error(format!("the volume is still in use: {how}"));
    let content = match volume.data()? {
        Data::Directory { top, .. } if users::is_open_over_nfs(&top)? => {
            return Err(in_use("an NFS client has a file in it open".into()));
        }
        Data::Directory { top, pool, bindable } => {
            let user = bindable.map_or(Ok(None), |path| users::of_directory(&path))?;
            user.map_or(Ok(Content::Directory { top, pool }), |how| Err(in_use(how)))?
        }
        Data::Device(path) => match tenants::loop_on(&path) {
            Some(name) => return Err(in_use(format!("kubelet has it mapped through /dev/{name}"))),
            None => Content::sole_device(&path, false)?,
        },
    };
    source(volume, content, true)
}

/// Takes back [`begin_leaving`] and [`shut`]. The caller serves the volume again.
pub fn reopen(volume: &mut Volume) -> Result<()> {
    volume.effect("reopen", |volume| volume.fence.check().and_then(|()| volume.put_back()))?;
    volume.update(|mark| mark.transit = None)
}

/// Once the volume's PV is another node's. The rest is as for any deletion.
pub fn retire(volume: &mut Volume, keeps_data: bool) -> Result<()> {
    volume.update(|mark| {
        mark.state = State::Deleting;
        mark.transit.iter_mut().for_each(|transit| transit.role = Role::Left { keeps_data });
    })
}

/// The origin of a volume that is `lent`, and the filesystem on it. `None` until the plugin has made a clone of it,
/// in a store that has no cheaper way.
pub fn open_origin(volume: &mut Volume, lender: Option<Lender>) -> Result<Option<(Source, Option<FsType>)>> {
    let (data, filesystem, is_still) = match lender {
        Some(lend) => {
            let (data, origin) = lend(volume)?;
            let is_still = origin.snapshot.is_some() || matches!(data, Data::Device(_));
            (data, origin.filesystem, is_still)
        }
        None if volume.mark()?.offer.is_none() => return Ok(None),
        None => {
            let data = volume.data()?;
            exports::withdraw_all(volume)?;
            (data, volume.mark()?.filesystem, true)
        }
    };
    Ok(Some((source(volume, shared(data)?, is_still)?, filesystem)))
}

/// For storage that the plugin has made, and that is not to get a PV yet.
pub fn note_made(volume: &mut Volume, offer: Offer) -> Result<()> {
    volume.update(|mark| {
        mark.set_offer(offer);
        mark.zeroed = None;
    })
}

/// For a volume that is `arriving`. Nothing else can reach it from then on.
pub fn open_to_fill(volume: &mut Volume) -> Result<Content> {
    volume.fence.check()?;
    let data = volume.data()?;
    exports::withdraw_all(volume)?;
    match data {
        Data::Directory { top, pool, .. } => Ok(Content::Directory { top, pool }),
        Data::Device(path) => Content::sole_device(&path, true),
    }
}

/// Makes the new copy an ordinary volume, which is about to get its PV.
pub fn finish_move(volume: &mut Volume) -> Result<()> {
    volume.update(|mark| {
        mark.state = State::Published;
        mark.transit = None;
    })
}

/// Makes it a clone like any other, which is `offered`. Its filesystem gets a UUID of its own, and all of its device.
pub fn finish_clone(volume: &mut Volume, origin: Option<Origin>) -> Result<()> {
    let filesystem = volume.mark()?.filesystem;
    if let (Some(kind), Data::Device(path)) = (filesystem, volume.data()?) {
        volume.effect("renew the filesystem", |volume| {
            filesystem::renew(&path, kind, &volume.mark()?.volume, volume.node_lock()?)
        })?;
    }
    volume.update(|mark| {
        mark.state = State::Offered;
        mark.transit = None;
        mark.copy = Some(Copying::Done { filesystem });
        mark.request.origin = origin;
    })
}

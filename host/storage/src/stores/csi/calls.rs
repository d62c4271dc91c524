//! Calls to a driver's controller, about one volume.

use std::time::{Duration, Instant};

use wharfinger_csi::{Code, ControllerExpandVolume, DeleteVolume, Rpc, controller};

use super::requests;
use super::storage::CsiStorage;
use crate::model::csi::{Ask, Made, Segment};
use crate::model::error::{Kind, Result};
use crate::model::place::Place;
use crate::model::size;
use crate::model::source::Source;
use crate::model::text::clip;
use crate::system::csi::describe;
use crate::threads::wait;
use crate::volume::Volume;

/// After these the driver may still be at work.
const IN_PROGRESS: [Code; 4] = [Code::Cancelled, Code::DeadlineExceeded, Code::Aborted, Code::Unavailable];
/// A driver that had made the volume would answer with it, and never with one of these. Any other
/// failure says nothing of what an earlier call did.
const NOT_MADE: [Code; 4] = [Code::NotFound, Code::ResourceExhausted, Code::OutOfRange, Code::Unimplemented];

#[derive(Clone, Default)]
pub struct Reply {
    pub code: i32,
    pub message: String,
    pub bytes: u64,
    pub source: Option<Source>,
    pub needs_node_step: bool,
}

fn csi_of(volume: &mut Volume) -> Result<&mut CsiStorage> {
    volume.storage_mut()
}

/// Leaves the plugin the time to pass the answer on.
fn patience(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).mul_f32(0.9)
}

fn send<R: Rpc>(volume: &mut Volume, request: R, patience: Duration) -> Result<Result<R::Reply, Reply>> {
    let fence = volume.fence.clone();
    let storage = csi_of(volume)?;
    let client = storage.driver.client.clone();
    let answer = wait(async move {
        fence.check()?;
        Ok(client.call(request, patience).await)
    })??;
    Ok(answer.map_err(|status| Reply {
        code: status.code().into(),
        message: clip(&storage.context.credentials.scrub(&describe::<R>(&status)), 900),
        ..Default::default()
    }))
}

fn handle(volume: &Volume) -> Result<String> {
    let Some(Place::Handle(handle)) = &volume.mark()?.place else {
        return Err(Kind::Retry.error("the volume's id is not known"));
    };
    Ok(handle.clone())
}

pub fn has_capability(volume: &mut Volume, number: u32) -> Result<bool> {
    Ok(csi_of(volume)?.driver.can(number.cast_signed()))
}

pub fn create(volume: &mut Volume, ask: Ask, deadline: Instant) -> Result<Reply> {
    let driver = csi_of(volume)?.driver.clone();
    if !driver.can(controller::CREATE_DELETE_VOLUME) {
        return Err(Kind::Unsupported.error(format!("driver {} creates no volumes: use another class", driver.name)));
    }
    if requests::ask_of(volume.mark()?).is_none() {
        if ask.modes.is_empty() {
            return Err(Kind::Failed.error("the plugin's request has no capability: fix the plugin"));
        }
        let mut intent = volume.mark()?.clone();
        intent.csi.get_or_insert_default().ask = Some(ask);
        let enter =
            csi_of(volume)?.context.enter.as_ref().ok_or_else(|| Kind::Retry.error("the intent is incomplete"))?;
        wait(enter(intent.clone()))??;
        volume.update(|mark| *mark = intent)?;
    }
    let patience = patience(deadline);
    let made = match send_create(volume, patience)? {
        Ok(made) => made,
        Err(failure) => return Ok(failure),
    };
    let (mark, name) = (volume.mark()?, &driver.name);
    // Zero means that the driver cannot tell.
    let bytes = if made.capacity_bytes == 0 { mark.request.bytes } else { made.capacity_bytes.try_into().unwrap_or(0) };
    if bytes < mark.request.bytes {
        let (got, asked) = (size::format(bytes), size::format(mark.request.bytes));
        return Err(
            Kind::Failed.error(format!("driver {name} made {got} where {asked} was asked for: check the driver"))
        );
    }
    if mark.csi.as_ref().is_some_and(|terms| terms.origin.is_some()) && made.content_source.is_none() {
        return Err(
            Kind::Failed.error(format!("driver {name} made a volume without the data source: check the driver"))
        );
    }
    let term = |segment: Segment| segment.into_iter().map(|(key, value)| (key, vec![value])).collect();
    let segments = made.accessible_topology.into_iter().map(|topology| topology.segments);
    let topology = segments.filter(|segment| driver.has_topology && !segment.is_empty()).map(term).collect();
    let source = Source::Csi(Made { handle: made.volume_id, context: made.volume_context, topology });
    Ok(Reply { bytes, source: Some(source), ..Default::default() })
}

/// Sends the journalled request, and notes what the answer shows.
fn send_create(volume: &mut Volume, patience: Duration) -> Result<Result<wharfinger_csi::Volume, Reply>> {
    let credentials = csi_of(volume)?.context.credentials.clone();
    let request = requests::create(volume.mark()?, &credentials);
    let was_in_doubt = std::mem::replace(&mut csi_of(volume)?.may_exist, true);
    match send(volume, request, patience)?.map(|reply| reply.volume.filter(|made| !made.volume_id.is_empty())) {
        Ok(Some(made)) => {
            volume.update(|mark| mark.place = Some(Place::Handle(made.volume_id.clone())))?;
            Ok(Ok(made))
        }
        Ok(None) => Err(Kind::Retry.error("the driver answered CreateVolume with no volume: check the driver")),
        Err(failure) => {
            let code = Code::from(failure.code);
            // Secrets are the one part of a request that can change, and turn it invalid.
            let is_not_made = NOT_MADE.contains(&code) || (code == Code::InvalidArgument && credentials.0.is_empty());
            let is_open = if was_in_doubt { !is_not_made } else { IN_PROGRESS.contains(&code) };
            csi_of(volume)?.may_exist = is_open || volume.mark()?.place.is_some();
            Ok(Err(failure))
        }
    }
}

/// CSI has no other way to learn a volume's id than to create it again. `None` if it was never made.
pub fn replay(volume: &mut Volume, patience: Duration) -> Result<Option<String>> {
    match send_create(volume, patience)? {
        Ok(made) => Ok(Some(made.volume_id)),
        Err(failure) if csi_of(volume)?.may_exist => Err(Kind::Retry.error(failure.message)),
        Err(_) => Ok(None),
    }
}

pub fn expand(
    volume: &mut Volume,
    (least, most): (u64, Option<u64>),
    mode: Option<i32>,
    deadline: Instant,
) -> Result<Reply> {
    let CsiStorage { driver, context, .. } = csi_of(volume)?;
    let (driver, secrets) = (driver.clone(), context.credentials.0.clone());
    if driver.grows_on_node {
        return Ok(Reply { bytes: least, needs_node_step: true, ..Default::default() });
    }
    if !driver.can(controller::EXPAND_VOLUME) {
        return Err(Kind::Unsupported.error(format!("driver {} cannot grow a volume", driver.name)));
    }
    let (mark, patience) = (volume.mark()?, patience(deadline));
    let request = ControllerExpandVolume {
        volume_id: handle(volume)?,
        capacity_range: requests::range(least, most),
        secrets,
        volume_capability: mode.map(|mode| requests::capability(mark, mode)),
    };
    Ok(match send(volume, request, patience)? {
        Ok(grown) => Reply {
            bytes: if grown.capacity_bytes == 0 { least } else { grown.capacity_bytes.try_into().unwrap_or(0) },
            needs_node_step: grown.node_expansion_required,
            ..Default::default()
        },
        Err(failure) => failure,
    })
}

pub fn delete(volume: &mut Volume, deadline: Instant) -> Result<Reply> {
    let secrets = csi_of(volume)?.context.credentials.0.clone();
    if volume.mark()?.place.is_none() {
        return Ok(Reply::default());
    }
    let (request, patience) = (DeleteVolume { volume_id: handle(volume)?, secrets }, patience(deadline));
    let answer = send(volume, request, patience)?;
    csi_of(volume)?.is_deleted |= answer.is_ok();
    Ok(answer.err().unwrap_or_default())
}

//! Trials that look at the storage itself: its size, and its data after a reboot, a clone or a snapshot.

use wharfinger_storage::examination::{self, Contents};
use wharfinger_storage::model::error::{Cause, Kind, Result};
use wharfinger_storage::model::size;
use wharfinger_storage::{Cloning, exports};

use super::report::{Progress, broken};
use super::rules::Rule;
use super::test_snapshot::TestSnapshot;
use super::test_volume::TestVolume;

/// No larger directory is measured by filling it.
const MAX_FILLED_BYTES: u64 = 512 << 20;
/// How far writes may run past twice a quota before it counts as none.
const QUOTA_SLACK: u64 = 16 << 20;

/// What a volume turns out to hold.
enum Room {
    Bytes(u64),
    Unknown(&'static str),
}

pub async fn real_size(volume: &mut TestVolume<'_>, progress: &mut Progress<'_>) -> Result<()> {
    progress.rule = Rule::HasRealSize;
    let offer = volume.publish().await?;
    let small = volume.rounded(offer.bytes);
    let room = match offer.size_enforced {
        true => measure(volume, offer.bytes).await?,
        false => Room::Unknown("nothing in these grants holds a volume to its size"),
    };
    match room {
        Room::Unknown(reason) => progress.skip(Rule::HasRealSize, reason),
        Room::Bytes(before) => {
            progress.at(Rule::HasRealSize);
            if volume.can_expand() {
                check_growth(volume, small, before).await?;
            }
        }
    }
    volume.delete().await
}

async fn check_growth(volume: &mut TestVolume<'_>, small: u64, before: u64) -> Result<()> {
    let grown = volume.expand(small.saturating_mul(2)).await?;
    if grown.needs_node_step && matches!(volume.contents, Some(Contents::Directory(_))) {
        return Ok(());
    }
    match measure(volume, grown.bytes).await? {
        Room::Bytes(after) if after.saturating_sub(before) < small / 2 => Err(broken(format!(
            "expand gave {}, but the volume went from holding {} to {}: grow the storage, and any filesystem on it",
            size::format(grown.bytes),
            size::roughly(before),
            size::roughly(after)
        ))),
        Room::Bytes(_) | Room::Unknown(_) => Ok(()),
    }
}

/// For a volume whose size is to be enforced.
pub async fn check_size(volume: &TestVolume<'_>, bytes: u64) -> Result<()> {
    measure(volume, bytes).await.map(drop)
}

/// Fails if it is far from `bytes`, which is what the plugin gave.
async fn measure(volume: &TestVolume<'_>, bytes: u64) -> Result<Room> {
    let (rounded, given) = (volume.rounded(bytes), size::format(bytes));
    let (found, least) = match volume.contents.clone() {
        None => match volume.step(|volume| volume.told_size()).await? {
            Some(told) => (told, bytes),
            None => return Ok(Room::Unknown("the storage is elsewhere, and no probe gives its `size`")),
        },
        Some(Contents::Directory(path)) => {
            let most = rounded.saturating_mul(2).saturating_add(QUOTA_SLACK);
            let mut found = Contents::Directory(path.clone()).stated_size()?;
            // Some quotas show only when a write fails.
            if found >= most {
                if rounded > MAX_FILLED_BYTES {
                    return Ok(Room::Unknown("the volume is too large to fill: give a --size of at most 256Mi"));
                }
                found = volume.step(move |_| examination::fill(&path, most)).await?;
            }
            if found >= most {
                return Err(broken(format!(
                    "a volume of {given} took {} of data: have each provision run a `grow` that sets its limit",
                    size::roughly(found)
                )));
            }
            // A filesystem takes its share.
            (found, bytes / 2)
        }
        Some(device) => (device.stated_size()?, bytes),
    };
    if found < least {
        return Err(broken(format!("the plugin gave {given}, but the volume holds {}", size::roughly(found))));
    }
    Ok(Room::Bytes(found))
}

pub async fn reboot(volume: &mut TestVolume<'_>, progress: &mut Progress<'_>) -> Result<()> {
    if volume.backend.features().is_forwarded() || volume.backend.config.grants.remote.is_some() {
        progress.skip(Rule::SurvivesReboot, "the storage is elsewhere");
        return Ok(());
    }
    progress.at(Rule::SurvivesReboot);
    volume.publish().await?;
    volume.write_witness("before").await?;
    volume.step(|volume| examination::lose_what_a_reboot_takes(volume)).await?;
    let restored = volume.step(|volume| exports::restore(volume, None).map(drop)).await;
    restored.map_err(|error| {
        error.kind.error(format!("{error}. After a reboot the host runs only the grant's `activate`"))
    })?;
    volume.check_witness("before", "it came back without its data").await?;
    volume.delete().await
}

pub async fn clone(volume: &mut TestVolume<'_>, progress: &mut Progress<'_>) -> Result<()> {
    let reason = match volume.backend.features().cloning {
        Cloning::ByHost => None,
        Cloning::ByDriver => Some("the CSI driver makes clones, and not the plugin"),
        Cloning::Ungranted => Some("no template uses {origin}"),
    };
    if let Some(reason) = reason {
        progress.skip(Rule::Clones, reason);
        return Ok(());
    }
    progress.rule = Rule::Clones;
    let offer = volume.publish().await?;
    if volume.is_share().await? {
        progress.skip(Rule::Clones, "a share is not cloned");
        return volume.delete().await;
    }
    progress.at(Rule::Clones);
    let mut copy = volume.copy_of(&volume.name, offer.bytes);
    progress.tracer.stage_pending(true);
    let tried = match try_clone(volume, &mut copy).await {
        Err(error)
            if [Kind::Unsupported, Kind::Invalid].contains(&error.kind) || error.cause == Some(Cause::PathTaken) =>
        {
            progress.report.tried.remove(&Rule::Clones);
            progress.skip(Rule::Clones, &format!("such a claim is refused: {error}"));
            copy.delete().await
        }
        tried => tried,
    };
    progress.judge(&tried);
    if tried.is_err() {
        copy.clean_up(progress.report).await;
    }
    tried?;
    copy.check_no_remains(progress).await?;
    progress.at(Rule::Clones);
    volume.check_witness("origin", "deleting the clone took its origin's data").await?;
    volume.delete().await
}

async fn try_clone(volume: &TestVolume<'_>, copy: &mut TestVolume<'_>) -> Result<()> {
    volume.write_witness("origin").await?;
    copy.publish().await?;
    copy.check_witness("origin", "the clone lacks what its origin holds").await?;
    copy.write_witness("clone").await?;
    volume.check_witness("origin", "a write to the clone changed its origin").await?;
    copy.delete().await
}

pub async fn snapshot(volume: &mut TestVolume<'_>, progress: &mut Progress<'_>) -> Result<()> {
    let offer = volume.publish().await?;
    let mut snapshot = TestSnapshot::of(volume).await?;
    let mut restored = volume.copy_of(&snapshot.name, offer.bytes.saturating_mul(2));
    let tried = try_snapshot(volume, &mut snapshot, &mut restored, progress).await;
    progress.judge(&tried);
    if tried.is_err() {
        restored.clean_up(progress.report).await;
        if snapshot.delete().await.is_err() {
            progress.report.left.push(snapshot.name);
        }
    }
    tried
}

async fn try_snapshot(
    volume: &mut TestVolume<'_>,
    snapshot: &mut TestSnapshot<'_>,
    restored: &mut TestVolume<'_>,
    progress: &mut Progress<'_>,
) -> Result<()> {
    volume.write_witness("before").await?;
    for calls in 1.. {
        // The first take is cut short before it has done anything.
        progress.at(Rule::DeletesPartOfSnapshot);
        snapshot.delete().await?;
        progress.at(Rule::Snapshots);
        if snapshot.take(calls).await? {
            break;
        }
    }
    volume.write_witness("after").await?;

    progress.at(Rule::Restores);
    let outlives_volume = volume.is_needed().await.map(|is_needed| !is_needed)?;
    if outlives_volume {
        volume.delete().await?;
    }
    restored.provision().await?;
    restored.check_witness("before", "it lacks what the volume held when the snapshot was taken").await?;
    restored.delete().await?;
    progress.at(Rule::DeletesSnapshot);
    snapshot.delete().await?;
    if outlives_volume { Ok(()) } else { volume.delete().await }
}

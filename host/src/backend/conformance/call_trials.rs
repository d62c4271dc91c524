//! Trials of how a plugin takes its calls: repeated, cut short or pending, and after another version of it.

use wharfinger_storage::model::error::Result;

use super::data_trials;
use super::report::{Progress, broken};
use super::rules::Rule;
use super::test_volume::TestVolume;
use crate::backend::loaded::Backend;

pub async fn whole(volume: &mut TestVolume<'_>, progress: &mut Progress<'_>) -> Result<()> {
    progress.at(Rule::Provisions);
    let offer = volume.provision().await?;
    progress.at(Rule::ProvisionRepeats);
    let again = volume.provision().await?;
    if again.bytes != offer.bytes || again.source != offer.source {
        return Err(broken(format!("first it gave {offer:?}, and then {again:?}")));
    }
    let larger = offer.bytes.saturating_mul(2);
    volume.mark_published(offer).await?;
    if volume.can_expand() {
        progress.at(Rule::Expands);
        let grown = volume.expand(larger).await?.bytes;
        progress.at(Rule::ExpandRepeats);
        let again = volume.expand(larger).await?.bytes;
        if again != grown {
            return Err(broken(format!("first it gave {grown} bytes, and then {again}")));
        }
    }
    progress.at(Rule::Deletes);
    volume.ask_to_delete(None).await?;
    progress.at(Rule::DeleteRepeats);
    volume.delete().await
}

/// Every call is cut short after so many host calls. Returns whether any was.
pub async fn resumed(volume: &mut TestVolume<'_>, calls: usize, progress: &mut Progress<'_>) -> Result<bool> {
    progress.at(Rule::ProvisionResumes);
    let first_try = volume.try_to_provision(calls).await?;
    let mut was_cut = first_try.is_none();
    let offer = if let Some(offer) = first_try { offer } else { volume.provision().await? };
    // Before an expand can make up for a step that the second try has skipped.
    if progress.report.has_kept(Rule::HasRealSize) {
        data_trials::check_size(volume, offer.bytes).await?;
    }
    let larger = offer.bytes.saturating_mul(2);
    volume.mark_published(offer).await?;
    if volume.can_expand() {
        progress.at(Rule::ExpandResumes);
        if !volume.try_to_expand(larger, calls).await? {
            was_cut = true;
            volume.expand(larger).await?;
        }
    }
    progress.at(Rule::DeleteResumes);
    was_cut |= !volume.ask_to_delete(Some(calls)).await?;
    volume.delete().await.map(|()| was_cut)
}

pub async fn undone(volume: &mut TestVolume<'_>, calls: usize, progress: &mut Progress<'_>) -> Result<bool> {
    progress.at(Rule::DeletesPart);
    let was_cut = volume.try_to_provision(calls).await?.is_none();
    volume.delete().await.map(|()| was_cut)
}

pub async fn pending(volume: &mut TestVolume<'_>, progress: &mut Progress<'_>) -> Result<()> {
    progress.at(Rule::PassesPendingOn);
    progress.tracer.stage_pending(true);
    let offer = volume.publish().await?;
    if volume.can_expand() {
        volume.expand(offer.bytes.saturating_mul(2)).await?;
    }
    volume.delete().await?;
    if !progress.tracer.has_staged() {
        progress.report.tried.remove(&Rule::PassesPendingOn);
        progress.skip(Rule::PassesPendingOn, "it makes no host call that can be pending");
    }
    Ok(())
}

/// `volume` starts under the old version.
pub async fn upgraded<'a>(volume: &mut TestVolume<'a>, new: &'a Backend, progress: &mut Progress<'_>) -> Result<()> {
    progress.at(Rule::ServesOldVolumes);
    let published = volume.publish().await;
    let offer = published.map_err(|error| error.kind.error(format!("the old version made no volume: {error}")))?;
    volume.write_witness("old").await?;
    let could_expand = volume.can_expand();
    volume.hand_to(new);
    if volume.can_expand() {
        volume.expand(offer.bytes.saturating_mul(2)).await?;
    } else if could_expand {
        return Err(broken("it can no longer grow a volume"));
    }
    volume.check_witness("old", "the volume has lost its data").await?;
    volume.delete().await
}

/// The old version is cut short after so many host calls. Returns whether it was.
pub async fn taken_over<'a>(
    volume: &mut TestVolume<'a>,
    new: &'a Backend,
    calls: usize,
    is_finished: bool,
    progress: &mut Progress<'_>,
) -> Result<bool> {
    progress.at(Rule::FinishesOldWork);
    let was_cut = volume.try_to_provision(calls).await?.is_none();
    volume.hand_to(new);
    if is_finished {
        volume.publish().await?;
    }
    volume.delete().await.map(|()| was_cut)
}

//! From a content that asks for a snapshot to one that is ready, and back to nothing if none comes of it.

use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::info;
use wharfinger_storage::Snapshots;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::snapshot::Snapshot;
use wharfinger_storage::model::text::{choose, unknown};

use super::decide;
use super::task::{SnapshotTask, cached};
use crate::cluster::objects::{BEING_CREATED, Content, NODE};

const ALLOW_LIVE_COPY: &str = "allowLiveCopy";

impl SnapshotTask<'_> {
    pub(super) async fn take(&mut self) -> Result<()> {
        let Err(mut error) = self.try_to_take().await else { return Ok(()) };
        if error.kind.is_final() && self.task.locked.mark().is_some_and(|mark| mark.state == State::Making) {
            let undone = self.remove(State::Undoing).await;
            error =
                undone.map_or_else(|undo| undo.kind.error(format!("{error}; and then: {undo}")), |()| error.clone());
        }
        let is_worth_telling = ![Kind::Pending, Kind::Busy].contains(&error.kind);
        self.report_afresh(is_worth_telling.then_some(&error)).await.and(Err(error))
    }

    async fn try_to_take(&mut self) -> Result<()> {
        let steps = self.task.steps()?;
        if self.task.locked.mark().is_none() && !self.begin().await? {
            return Ok(());
        }
        let (context, status, name) = (self.task.context, self.task.status, self.task.name);
        let abandoned = CancellationToken::new();
        self.task.locked.touch(|snapshot| {
            snapshot.abandon_on(abandoned.clone());
            Ok(())
        })?;
        // A copy may take hours, and its content go meanwhile.
        let watch = async {
            while cached(context, status, name).iter().any(decide::wants_whole) {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            abandoned.cancel();
            std::future::pending().await
        };
        tokio::select! {
            taken = steps.take_snapshot(&mut self.task.locked) => taken?,
            never = watch => never,
        }
        self.task.count_success("snapshot");
        self.task.note_change_of_room();
        info!("took the snapshot");
        self.report_afresh(None).await
    }

    /// `false` if the volume is another backend's. Whatever can be refused is refused before the first write.
    async fn begin(&mut self) -> Result<bool> {
        let Some(index) = self.contents.iter().position(decide::asks_for_new) else { return Ok(false) };
        let content = self.contents[index].clone();
        let Some(source) = self.source_of(&content).await? else { return Ok(false) };
        let parameters = match &content.class {
            Some(class) => self.task.context.kube.snapshot_parameters(class).await?,
            None => Parameters::new(),
        };
        check_allowed(self.task.backend.features().snapshots, &parameters)?;

        let host = &self.task.context.node_name;
        if !content.is_being_created {
            let annotations = json!({ BEING_CREATED: "yes", NODE: self.own_node() });
            let patch = json!({ "metadata": { "annotations": annotations } });
            self.contents[index] = self.task.writer()?.patch_content(&content, patch).await?;
        }
        let snapshot = Snapshot::new(&content.name, &content.owner.namespace, &content.owner.name);
        let mark = source.for_snapshot(self.task.name, host, snapshot);
        self.task.locked.step(|snapshot| snapshot.begin(mark)).await?;
        Ok(true)
    }

    async fn source_of(&mut self, content: &Content) -> Result<Option<Mark>> {
        let volume = content.volume.clone().unwrap_or_default();
        let gone = Kind::Failed.error(format!("the volume {volume} is not in its store, or is being deleted"));
        let found = self.task.locked.step(move |snapshot| snapshot.mark_of(&volume)).await?;
        let is_fit = |mark: &Mark| {
            mark.state == State::Published && mark.snapshot.is_none() && content.store.as_ref() == Some(&mark.store)
        };
        match found {
            Some(mark) if self.task.backend.config.leaves_to_sibling(&mark.backend) => Ok(None),
            Some(mark) if is_fit(&mark) => self.task.guard().check_ours(&mark).map(|()| Some(mark)),
            Some(_) | None => Err(gone),
        }
    }
}

/// `parameters` are the VolumeSnapshotClass's.
fn check_allowed(snapshots: Snapshots, parameters: &Parameters) -> Result<()> {
    let refuse = |problem: String| Kind::Invalid.error(format!("VolumeSnapshotClass: {problem}"));
    // Those are for the sidecar that other drivers have.
    let is_known = |name: &&String| *name == ALLOW_LIVE_COPY || name.starts_with("csi.storage.k8s.io/");
    if let Some(name) = parameters.keys().find(|name| !is_known(name)) {
        return Err(refuse(unknown("parameter", name, [ALLOW_LIVE_COPY])));
    }
    let allows_live_copy = parameters.get(ALLOW_LIVE_COPY).map_or(Ok(false), |value| {
        choose(value, &[("true", true), ("false", false)])
            .map_err(|problem| refuse(format!("{ALLOW_LIVE_COPY}: {problem}")))
    })?;
    match snapshots {
        Snapshots::None => Err(Kind::Unsupported.error(
            "this backend cannot take snapshots: add `snapshots` and its templates to the backend's `commands` grant",
        )),
        Snapshots::LiveCopy if !allows_live_copy => Err(Kind::Invalid.error(format!(
            "a directory has no one moment to take a snapshot of. For a copy that is made file by file while its pods \
             write on, use a VolumeSnapshotClass with the parameter {ALLOW_LIVE_COPY}: \"true\""
        ))),
        Snapshots::LiveCopy | Snapshots::AtOneMoment | Snapshots::ByTemplates => Ok(()),
    }
}

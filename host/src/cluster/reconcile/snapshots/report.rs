//! Tells the contents what the mark says, and lets go of those that are done.

use serde_json::{Value, json};
use wharfinger_storage::model::csi_handle::CsiHandle;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::text::clip;

use super::decide::{self, Stage};
use super::task::SnapshotTask;
use crate::cluster::objects::{BEING_CREATED, Content, ContentStatus, NODE};

impl SnapshotTask<'_> {
    /// After work that took a while. A failure is told only now, so a conflict must not lose it.
    pub(super) async fn report_afresh(&mut self, failure: Option<&Error>) -> Result<()> {
        let mut tries = 0;
        loop {
            match self.report(failure).await {
                Err(error) if error.kind == Kind::Busy && tries < 3 => tries += 1,
                reported => return reported,
            }
            self.read(self.contents.iter().map(|content| content.name.clone()).collect()).await?;
        }
    }

    pub(super) async fn report(&mut self, failure: Option<&Error>) -> Result<()> {
        let stage = Stage::of(self.task.locked.mark());
        let damage = if stage == Stage::Ready { self.damage().await? } else { None };
        for content in self.contents.clone() {
            if !content.is_let_go {
                self.bring_up_to_date(content, stage, failure.or(damage.as_ref())).await?;
            } else if content.has_finalizer() && self.may_release(stage) {
                self.task.writer()?.release_content(&content).await?;
            }
        }
        Ok(())
    }

    /// An order that has come during the take waits for the next look.
    fn may_release(&self, stage: Stage) -> bool {
        let next = decide::next_step(stage, &self.contents, self.task.backend.config.keep_data);
        next == decide::Step::Rest
    }

    async fn damage(&mut self) -> Result<Option<Error>> {
        if self.contents.iter().all(|content| content.is_let_go) {
            return Ok(None);
        }
        let snapshotter = self.task.store.handle.snapshotter()?;
        let is_present = self.task.locked.step(move |snapshot| snapshotter.is_present(snapshot)).await?;
        Ok((!is_present)
            .then(|| Kind::Missing.error("the snapshot's data is gone from its store: delete the snapshot")))
    }

    async fn bring_up_to_date(&self, mut content: Content, stage: Stage, failure: Option<&Error>) -> Result<()> {
        let mark = self.task.locked.mark();
        // First, since a restore goes by it as soon as the snapshot is ready.
        if mark.is_some() && content.node.as_ref() != self.own_node() {
            content = self.annotate(&content, json!({ NODE: self.own_node() })).await?;
        }
        let error = failure.map(|error| clip(&error.message, 1000));
        let status = match (stage, mark) {
            (Stage::Cut | Stage::Ready, Some(mark)) => ContentStatus {
                handle: Some(CsiHandle::of(mark).to_string()),
                is_ready: stage == Stage::Ready && error.is_none(),
                bytes: Some(mark.request.bytes),
                cut: mark.cut(),
                error,
            },
            _ => {
                let error = error.or_else(|| content.status.error.clone()).or_else(|| self.explain_absence(&content));
                ContentStatus { is_ready: false, error, ..content.status.clone() }
            }
        };
        if status != content.status {
            content = self.task.writer()?.write_content_status(&content, &status).await?;
        }
        let is_waiting_its_turn = decide::asks_for_new(&content) && content.status.error.is_none();
        let is_in_flight = stage != Stage::Ready && (mark.is_some() || is_waiting_its_turn);
        if content.is_being_created && !is_in_flight {
            self.annotate(&content, json!({ BEING_CREATED: null })).await?;
        }
        Ok(())
    }

    fn explain_absence(&self, content: &Content) -> Option<String> {
        match &content.store {
            None => {
                Some("the content's handle is not one of Wharfinger's for a snapshot or a volume: correct it".into())
            }
            Some(_) if decide::asks_for_new(content) => None,
            Some(store) => Some(format!("the store {store} has no snapshot {}: delete the content", self.task.name)),
        }
    }

    /// For a snapshot that this host may not touch. A content that orders nothing can go all the same.
    pub(super) async fn refuse(&mut self, refusal: &Error) -> Result<()> {
        for content in &self.contents {
            let status =
                ContentStatus { is_ready: false, error: Some(clip(&refusal.message, 1000)), ..content.status.clone() };
            if content.is_let_go && content.is_retained && content.has_finalizer() {
                self.task.writer()?.release_content(content).await?;
            } else if !content.is_let_go && status != content.status {
                self.task.writer()?.write_content_status(content, &status).await?;
            }
        }
        self.contents.retain(|content| !content.is_let_go || content.orders_deletion());
        Ok(())
    }

    async fn annotate(&self, content: &Content, annotations: Value) -> Result<Content> {
        self.task.writer()?.patch_content(content, json!({ "metadata": { "annotations": annotations } })).await
    }
}

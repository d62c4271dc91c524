//! The life of a CSI volume's PV, whoever made it.

use tracing::info;
use wharfinger_storage::model::csi::{Ask, Credentials, Made, Purpose, Terms};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, Offer, State};
use wharfinger_storage::model::place::Place;
use wharfinger_storage::model::request::{ClaimRef, Policy, Request};
use wharfinger_storage::model::secret::SecretRef;
use wharfinger_storage::model::size;
use wharfinger_storage::model::source::Source;

use super::forward::Forward;
use crate::cluster::csi::secrets::{self, Names};
use crate::cluster::objects::{Claim, CsiPv, Pv};
use crate::cluster::reconcile::decide;

impl Forward<'_> {
    pub(super) async fn tend(&mut self, pv: &Pv, resizing: Option<&Claim>) -> Result<()> {
        self.retain_if_rewound(pv).await?;
        let recorded = match pv.csi.as_ref().filter(|_| self.is_here(pv)) {
            Some(csi) => self.record_handle(pv, csi, &self.mark_of(pv, csi)).await,
            None => Ok(()),
        };
        if decide::is_let_go(pv) {
            return recorded;
        }
        // While its intent stands, a volume whose PV is gone would be taken for one that never had any.
        if pv.policy == Policy::Retain || pv.is_terminating || pv.orders_deletion() {
            self.csi_state.journal.flush_volume(&pv.name).await?;
        }
        let csi = match (self.csi_state.is_here(pv, &self.task.context.node()), &pv.csi) {
            (Ok(true), Some(csi)) => csi,
            (Err(_), _) if pv.policy == Policy::Retain && pv.has_finalizer => {
                return self.task.writer()?.set_finalizer(pv, false).await.map(drop);
            }
            (is_here, _) => return is_here.map(drop),
        };
        let mark = self.mark_of(pv, csi);
        self.assume(mark.clone(), Credentials::default())?;
        // A static PV never gets the finalizer. One that the sidecar gave it is honoured as the sidecar would.
        let leaves_finalizer = recorded.is_err() || (pv.is_static && !pv.has_finalizer);
        let pv = if leaves_finalizer { Some(pv.clone()) } else { self.task.keep_finalizer(pv).await? };
        match (pv, resizing) {
            (Some(pv), _) if pv.orders_deletion() => self.reclaim(&pv, csi, mark).await,
            (Some(pv), Some(claim)) => {
                self.assume(mark, secrets::read(&self.task.context.kube, csi.expand_secret.as_ref()).await?)?;
                self.task.expand(&pv, claim).await.and(recorded)
            }
            _ => recorded,
        }
    }

    fn mark_of(&self, pv: &Pv, csi: &CsiPv) -> Mark {
        let bytes = size::parse(&pv.capacity).unwrap_or(0);
        let nobody = || ClaimRef { namespace: String::new(), name: String::new(), uid: String::new() };
        let request = Request {
            claim: pv.claim.clone().unwrap_or_else(nobody),
            class: csi.class.clone(),
            bytes,
            limit: None,
            mode: csi.mode,
            access_modes: csi.access_modes.clone(),
            policy: pv.policy,
            mount_options: csi.mount_options.clone(),
            topology: Vec::new(),
            parameters: Default::default(),
            origin: None,
        };
        let source =
            Source::Csi(Made { handle: csi.handle.clone(), context: Default::default(), topology: Vec::new() });
        let ask = Some(Ask { fs_type: csi.fs_type.clone(), ..Default::default() });
        Mark {
            state: State::Published,
            store: csi.driver.clone(),
            place: Some(Place::Handle(csi.handle.clone())),
            csi: Some(Terms { ask, ..Default::default() }.into()),
            offer: Some(Offer { bytes, size_enforced: true, source }),
            ..self.task.new_mark(request)
        }
    }

    async fn reclaim(&mut self, pv: &Pv, csi: &CsiPv, mark: Mark) -> Result<()> {
        let context = self.task.context;
        self.task.status.check_able()?;
        if let Some(node) = self.csi_state.attached_to(&pv.name).await? {
            return Err(
                Kind::Busy.error(format!("the volume is still attached to node {node}: let the attacher detach it"))
            );
        }
        let credentials = match self.deletion_secret(csi, &mark).await {
            Ok(secret) => secrets::read(&context.kube, secret.as_ref()).await,
            Err(error) => return Err(error),
        };
        if self.task.take_order(pv).await? {
            self.destroy(Mark { state: State::Deleting, ..mark.clone() }, credentials).await?;
            self.csi_state.retained.remove(&mark).await?;
            self.task.writer()?.release_pv(pv).await?;
            self.task.count_success("delete");
            info!("deleted");
        }
        Ok(())
    }

    pub(super) async fn deletion_secret(&self, csi: &CsiPv, mark: &Mark) -> Result<Option<SecretRef>> {
        if let Some(secret) = &csi.deletion_secret {
            return Ok(secret.clone());
        }
        if csi.class.is_empty() {
            return Ok(None);
        }
        let Some(class) = self.task.context.kube.class(&csi.class).await? else { return Ok(None) };
        let names = Names { volume: &mark.volume, claim: &mark.request.claim, annotations: &Default::default() };
        let parameters = self.task.backend.config.defaults().into_iter().chain(class.parameters).collect();
        secrets::resolve(Purpose::Provisioner, &parameters, &names)
    }
}

//! Kubernetes objects, trimmed to what the host reads.

mod advert;
mod attachment;
pub mod caps;
mod claim;
mod class;
mod content;
mod csi;
mod leads;
mod lean;
mod lease;
mod moves;
mod new_pv;
mod node;
mod own_csi;
mod peer;
mod pod;
mod pv;
mod quantity;
pub mod resize;
mod verdicts;

pub use advert::{
    ADVERT_LABEL, ADVERTISER_LABEL, Advert, Awaited, Leadership, Offered, QUIET_LABEL, Refusal, advert_label,
    claim_digest, lease_name,
};
pub use attachment::{ATTACHMENT_FINALIZER, Attachment};
pub use claim::{
    CLONE_FINALIZER, Claim, ClaimSpec, DataSource, IMPORT, KUBERNETES_ANNOTATIONS, SELECTED_NODE, claim_reference,
    volume_name,
};
pub use class::Class;
pub use content::{BEING_CREATED, CONTENT_FINALIZER, Content, ContentStatus, VolumeSnapshotContent};
pub use csi::{CsiDriver, CsiNode, CsiPv, NODE};
pub use leads::{Address, Leads, Recorded};
pub use lean::Lean;
pub use lease::{Lease, LeaseSpec};
pub use moves::{MOVE, Move, Mover, Options, Order, Phase, Progress, SeenMove};
pub use new_pv::{new_csi_pv, new_pv, source_in_spec};
pub use node::{HOSTNAME_LABEL, Node};
pub use own_csi::{Export, Mounter};
pub use peer::{Peer, SILENT_TIME};
pub use pod::{claims_of, has_ended, may_use_claim, uses_claim};
pub use pv::{FINALIZER, LOCATION_LABEL, Pv};
pub use verdicts::Verdicts;

//! Mounts a volume for this node's pods. It is *staged* once on the node, and *published* from there for each pod.
//! Every step blocks, may be repeated or cut short, and never formats.

mod backing;
mod needs;
mod note;
mod publish;
mod stage;
mod staged_volume;

pub use backing::Backing;
pub use needs::findings;
pub use publish::{Publication, Room};
pub use staged_volume::StagedVolume;

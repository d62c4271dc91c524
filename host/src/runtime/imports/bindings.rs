//! The Rust side of the WIT, and which of our types each resource is.

wasmtime::component::bindgen!({
    path: "../wit",
    world: "host",
    imports: { default: trappable },
    with: {
        "wharfinger:plugin/types.error": wharfinger_storage::model::error::Error,
        "wharfinger:plugin/types.directory": wharfinger_storage::Directory,
        "wharfinger:plugin/types.source": wharfinger_storage::model::source::Source,
        "wharfinger:plugin/types.outcome": crate::runtime::code::Outcome,
        "wharfinger:plugin/types.parameter": wharfinger_storage::model::description::Parameter,
        "wharfinger:plugin/types.description": wharfinger_storage::model::description::Description,
        "wharfinger:plugin/types.device": wharfinger_storage::Device,
        "wharfinger:plugin/types.ownership": wharfinger_storage::system::ownership::Ownership,
        "wharfinger:plugin/types.reply": wharfinger_storage::model::reply::Reply,
        "wharfinger:plugin/types.room": crate::runtime::code::Room,
        "wharfinger:plugin/types.template": wharfinger_storage::model::description::TemplateUse,
        "wharfinger:plugin/lvm.layout": wharfinger_storage::stores::lvm::calls::Layout,
        "wharfinger:plugin/csi.request": wharfinger_storage::model::csi::Ask,
        "wharfinger:plugin/csi.reply": wharfinger_storage::stores::csi::calls::Reply,
    },
});

pub use wharfinger::plugin as wit;

/// Converts both ways between a WIT enum and ours, whose variants have the same names.
macro_rules! same_variants {
    ($theirs:ty, $ours:ty: $($variant:ident),+) => {
        same_variants!(@one_way $theirs, $ours: $($variant),+);
        same_variants!(@one_way $ours, $theirs: $($variant),+);
    };
    (@one_way $from:ty, $to:ty: $($variant:ident),+) => {
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                match value {
                    $(<$from>::$variant => Self::$variant),+
                }
            }
        }
    };
}

same_variants!(wit::types::ErrorKind, wharfinger_storage::model::error::Kind:
    Invalid, Unsupported, NoSpace, Failed, Retry, Busy, Missing, Pending, Denied);
same_variants!(wit::types::AccessMode, wharfinger_storage::model::request::AccessMode:
    ReadWriteOnce, ReadOnlyMany, ReadWriteMany, ReadWriteOncePod);
same_variants!(wit::types::VolumeMode, wharfinger_storage::model::request::VolumeMode: Filesystem, Block);
same_variants!(wit::types::Scope, wharfinger_storage::model::description::Scope: Node, Cluster);

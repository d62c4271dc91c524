//! A logical volume on one node, for the pods of that node.

use wharfinger_sdk::{
    AccessMode, Backend, Check, Description, Expand, Outcome, Parameter, Parsed, Result, Validate, Volume, VolumeMode,
    local, logical, lvm,
};

struct LvmLocal;

fn stripes(text: &str) -> Parsed<u32> {
    let count = text.trim().parse().ok().filter(|count| (1..=128).contains(count));
    count.ok_or_else(|| "give a number of disks, from 1 to 128".into())
}

impl Backend for LvmLocal {
    fn describe() -> Description {
        let stripes = Parameter::new("stripes", "The number of disks to spread the volume over. By default 1.");
        Description::new("lvm-local", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            // Even ReadWriteMany holds, since the PV draws all its pods to this node.
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem, VolumeMode::Block])
            .with_parameters(logical::parameters().chain([stripes]))
            .needing("lvm", "{ volumeGroups: [vg-kube] }")
            .needing("filesystem", "{}")
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        let layout = lvm::Layout::new();
        if let Some(count) = volume.parse_parameter("stripes", stripes)? {
            layout.set_stripes(count);
        }
        let device = logical::create_with(volume, &layout)?;
        Ok(Outcome::new(device.size()).with_source(local::serve_device(&device)?))
    }

    fn delete(_: &Volume) -> Result<()> {
        lvm::remove()
    }
}

impl Expand for LvmLocal {
    fn expand(volume: &Volume) -> Result<Outcome> {
        let outcome = Outcome::new(lvm::grow(volume.size())?.size());
        // The filesystem is kubelet's to grow: it has it mounted.
        Ok(if volume.mode() == VolumeMode::Filesystem { outcome.with_node_step() } else { outcome })
    }
}

impl Validate for LvmLocal {
    fn check_parameters(check: &mut Check) {
        logical::check(check);
        let is_striped = check.parse_parameter("stripes", stripes).is_some_and(|count| count > 1);
        if is_striped && (check.parameter("thinPool").is_some() || check.parameter("mirror").as_deref() == Some("true"))
        {
            check.refuse("stripes", "a thin or mirrored volume cannot be striped: remove stripes, or the other");
        }
    }
}

wharfinger_sdk::export!(LvmLocal: Expand, Validate);

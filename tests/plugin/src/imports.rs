//! A component imports only what its code can reach. This reaches all, so that a frozen build of this plugin
//! stops loading if any import changes.

use wharfinger_sdk::*;

macro_rules! reach {
    ($($function:path)+) => {
        $(std::hint::black_box($function as *const ());)+
    };
}

pub fn reach_all() {
    reach! {
        Error::new Error::kind Error::message Volume::name Volume::claim_name Volume::claim_namespace Volume::size
        Volume::size_limit Volume::mode Volume::access_modes Volume::mount_options Volume::parameter
        Volume::parameters Volume::has_origin Volume::notes Volume::set_notes Device::size Ownership::new Ownership::set_uid
        Ownership::set_gid Ownership::set_mode Outcome::new Outcome::set_source Outcome::need_node_step
        Parameter::new Parameter::set_default Parameter::set_choices Description::new Description::set_scope
        Description::add_access_mode Description::add_volume_mode Description::need_grant Description::want_grant
        Description::add_parameter Description::accept_unknown_parameters log::write dirs::create dirs::open_share
        dirs::open dirs::quota dirs::limit dirs::remove dirs::archive local::serve nfs::serve nfs::withdraw
        lvm::Layout::new lvm::Layout::set_group lvm::Layout::set_mirrored lvm::Layout::set_thin_pool lvm::create
        lvm::grow lvm::remove filesystem::minimum_size filesystem::format filesystem::mount filesystem::grow
        filesystem::unmount iscsi::serve iscsi::withdraw publish::serve csi::Request::new
        csi::Request::set_parameter csi::Request::add_capability csi::Request::set_fs_type
        csi::Request::set_read_only csi::Reply::code csi::Reply::message csi::Reply::size csi::Reply::source
        csi::Reply::needs_node_step csi::has_capability csi::create_volume csi::expand_volume csi::delete_volume
        commands::probe commands::run commands::open_directory commands::open_device
    }
}

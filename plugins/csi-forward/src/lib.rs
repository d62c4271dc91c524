//! Passes claims to a CSI driver's controller, as external-provisioner and external-resizer do.

mod parameters;

use wharfinger_sdk::csi::{self, AccessMode as CsiMode, Reply};
use wharfinger_sdk::{
    AccessMode, Backend, Check, Description, Error, ErrorKind, Expand, Outcome, Result, Scope, Validate, Volume,
    VolumeMode,
};

/// The controller capability.
const SINGLE_NODE_MULTI_WRITER: u32 = 13;

// gRPC's status codes.
const OK: u32 = 0;
const CANCELLED: u32 = 1;
const INVALID_ARGUMENT: u32 = 3;
const DEADLINE_EXCEEDED: u32 = 4;
const NOT_FOUND: u32 = 5;
const RESOURCE_EXHAUSTED: u32 = 8;
const FAILED_PRECONDITION: u32 = 9;
const ABORTED: u32 = 10;
const OUT_OF_RANGE: u32 = 11;
const UNAVAILABLE: u32 = 14;

struct CsiForward;

impl Backend for CsiForward {
    fn describe() -> Description {
        let description = Description::new("csi-forward", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .with_scope(Scope::Cluster)
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem, VolumeMode::Block])
            .with_parameters(parameters::described())
            .needing("csi", "{ socket: /csi/csi.sock }");
        description.accept_unknown_parameters();
        description
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        let request = parameters::request(volume)?;
        for mode in volume.access_modes() {
            request.add_capability(csi_mode(mode)?);
        }
        let reply = check(csi::create_volume(&request)?, &[(RESOURCE_EXHAUSTED, ErrorKind::NoSpace)])?;
        let outcome = Outcome::new(reply.size());
        Ok(reply.source().into_iter().fold(outcome, Outcome::with_source))
    }

    fn delete(_: &Volume) -> Result<()> {
        check(csi::delete_volume()?, &[]).map(drop)
    }
}

impl Expand for CsiForward {
    fn expand(volume: &Volume) -> Result<Outcome> {
        // The call has room for one mode, and may have none.
        let mode = match volume.access_modes().as_slice() {
            modes if modes.contains(&AccessMode::ReadWriteMany) => Some(CsiMode::MultiNodeMultiWriter),
            [mode] => Some(csi_mode(*mode)?),
            _ => None,
        };
        let kinds = [
            (INVALID_ARGUMENT, ErrorKind::Invalid),
            (OUT_OF_RANGE, ErrorKind::Invalid),
            (NOT_FOUND, ErrorKind::Invalid),
            (RESOURCE_EXHAUSTED, ErrorKind::Retry),
            (FAILED_PRECONDITION, ErrorKind::Busy),
        ];
        let reply = check(csi::expand_volume(mode)?, &kinds)?;
        let outcome = Outcome::new(reply.size());
        Ok(if reply.needs_node_step() { outcome.with_node_step() } else { outcome })
    }
}

fn csi_mode(mode: AccessMode) -> Result<CsiMode> {
    Ok(match (mode, csi::has_capability(SINGLE_NODE_MULTI_WRITER)?) {
        (AccessMode::ReadWriteOnce, true) => CsiMode::SingleNodeMultiWriter,
        (AccessMode::ReadWriteOncePod, true) => CsiMode::SingleNodeSingleWriter,
        (AccessMode::ReadWriteOnce | AccessMode::ReadWriteOncePod, false) => CsiMode::SingleNodeWriter,
        (AccessMode::ReadOnlyMany, _) => CsiMode::MultiNodeReaderOnly,
        (AccessMode::ReadWriteMany, _) => CsiMode::MultiNodeMultiWriter,
    })
}

/// `kinds` has the codes that mean something of their own for this call.
fn check(reply: Reply, kinds: &[(u32, ErrorKind)]) -> Result<Reply> {
    let kind = match reply.code() {
        OK => return Ok(reply),
        // The driver may still be at work.
        CANCELLED | DEADLINE_EXCEEDED | ABORTED | UNAVAILABLE => ErrorKind::Retry,
        code => kinds.iter().find(|(known, _)| *known == code).map_or(ErrorKind::Failed, |(_, kind)| *kind),
    };
    Err(Error::new(kind, &reply.message()))
}

impl Validate for CsiForward {
    fn check_parameters(check: &mut Check) {
        for (name, message) in parameters::mistakes(&check.parameters()) {
            check.refuse(&name, message);
        }
    }
}

wharfinger_sdk::export!(CsiForward: Expand, Validate);

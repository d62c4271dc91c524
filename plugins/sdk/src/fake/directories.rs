//! Making a directory, and the ways to serve one.

/// The volume's directory below a root. Needs the `dirs` grant.
pub mod dirs {
    use crate::fake::state::Operation::{Delete, Provision};
    use crate::fake::state::{Result, State, host_call, refuse};
    use crate::fake::types::{Directory, ErrorKind, Ownership};

    fn make(state: &mut State, path: &str, ownership: &Ownership, is_share: bool) -> Result<Directory> {
        if path.trim_end_matches('/').split('/').any(|part| part.is_empty() || part.starts_with('.')) {
            return refuse(ErrorKind::Invalid, &format!("{path:?} is not a plain path below the root"));
        }
        if state.storage.directory.get_or_insert_with(|| path.into()) != path {
            return refuse(ErrorKind::Denied, "the volume has a directory at another path");
        }
        state.storage.is_share = is_share;
        ownership.0.apply(state);
        Ok(Directory { is_share })
    }

    fn end(state: &mut State, is_archived: bool) -> Result<()> {
        if state.storage.is_share {
            return refuse(ErrorKind::Denied, "a share is never removed");
        }
        if state.storage.directory.take().is_some() {
            state.storage.is_archived = is_archived;
        }
        state.storage.size = None;
        // The export is the root's, and not the directory's own.
        state.storage.export = None;
        Ok(())
    }

    pub fn create(path: &str, ownership: &Ownership) -> Result<Directory> {
        host_call(&format!("dirs.create {path}"), &[Provision], |state| make(state, path, ownership, false))
    }

    pub fn open_share(path: &str, ownership: &Ownership) -> Result<Directory> {
        host_call(&format!("dirs.open-share {path}"), &[Provision], |state| make(state, path, ownership, true))
    }

    pub fn open() -> Result<Directory> {
        host_call("dirs.open", &[], |state| match state.storage.directory {
            Some(_) => Ok(Directory { is_share: state.storage.is_share }),
            None => refuse(ErrorKind::Missing, "the volume has no directory"),
        })
    }

    pub fn quota() -> Result<String> {
        host_call("dirs.quota", &[], |state| Ok(state.printed("dirs.quota").unwrap_or("none".into())))
    }

    pub fn limit(directory: &Directory, size: u64) -> Result<()> {
        host_call(&format!("dirs.limit {size}"), &[], |state| {
            if directory.is_share {
                return refuse(ErrorKind::Denied, "a share has no limit of one volume's");
            }
            state.storage.size = Some(size);
            Ok(())
        })
    }

    pub fn remove() -> Result<()> {
        host_call("dirs.remove", &[Delete], |state| end(state, false))
    }

    pub fn archive() -> Result<()> {
        host_call("dirs.archive", &[Delete], |state| end(state, true))
    }
}

/// Serves a directory or a device to the pods of this node. Needs no grant.
pub mod local {
    use crate::fake::state::{Result, host_call};
    use crate::fake::types::{Device, Directory, Source};

    pub fn serve(_: &Directory) -> Result<Source> {
        host_call("local.serve", &[], |_| Ok(Source("local")))
    }

    pub fn serve_device(_: &Device) -> Result<Source> {
        host_call("local.serve-device", &[], |_| Ok(Source("local")))
    }
}

/// Serves a directory over NFS. Needs the `nfs` grant.
pub mod nfs {
    use crate::fake::state::Operation::{Delete, Provision};
    use crate::fake::state::{Result, host_call};
    use crate::fake::types::{Directory, Source};

    pub fn serve(directory: &Directory) -> Result<Source> {
        host_call("nfs.serve", &[Provision], |state| {
            state.storage.export = (!directory.is_share).then_some("nfs");
            Ok(Source("nfs"))
        })
    }

    pub fn withdraw() -> Result<()> {
        host_call("nfs.withdraw", &[Delete], |state| {
            state.storage.export.take_if(|export| *export == "nfs");
            Ok(())
        })
    }
}

/// Publishes storage that something else serves. Needs the `publish` grant.
pub mod publish {
    use crate::fake::state::Operation::Provision;
    use crate::fake::state::{Result, host_call, refuse};
    use crate::fake::types::{Directory, ErrorKind, Source};

    fn remote(call: &str, kind: &'static str) -> Result<Source> {
        host_call(call, &[Provision], |state| match state.storage.is_made {
            true => Ok(Source(kind)),
            false => refuse(ErrorKind::Missing, "no template has made the volume"),
        })
    }

    pub fn serve(_: &Directory) -> Result<Source> {
        host_call("publish.serve", &[Provision], |_| Ok(Source("csi")))
    }

    pub fn remote_nfs() -> Result<Source> {
        remote("publish.remote-nfs", "nfs")
    }

    pub fn remote_iscsi(filesystem: &str) -> Result<Source> {
        remote(&format!("publish.remote-iscsi {filesystem}"), "iscsi")
    }

    pub fn remote_csi() -> Result<Source> {
        remote("publish.remote-csi", "csi")
    }
}

//! Native code, in a file that lies in memory and that nobody can change.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use sha2::{Digest, Sha256};
use wasmtime::component::Component;

use super::footprint::Footprint;

pub struct Compiled {
    file: File,
    pub footprint: Footprint,
}

pub fn memory_file() -> io::Result<File> {
    Ok(memfd_create("plugin", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

pub fn sha256_of(mut reader: impl Read) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut reader, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}

impl Compiled {
    /// `file` comes from [`memory_file`].
    pub fn seal(file: File, footprint: Footprint) -> io::Result<Self> {
        fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
        Ok(Self { file, footprint })
    }

    /// At its start.
    pub fn code(&self) -> io::Result<&File> {
        (&self.file).rewind()?;
        Ok(&self.file)
    }

    pub fn load(&self, engine: &wasmtime::Engine) -> wasmtime::Result<Component> {
        // SAFETY: the code comes from our own compiler, straight or through a cache entry whose checksum held. The
        // file is sealed, so it stays as it is while it is mapped.
        #[expect(unsafe_code)]
        unsafe {
            Component::deserialize_file(engine, format!("/proc/self/fd/{}", self.file.as_raw_fd()))
        }
    }
}

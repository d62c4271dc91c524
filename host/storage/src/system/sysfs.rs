//! Reads what the kernel shows of block devices. They come and go, so what cannot be read is empty.

use std::fs;
use std::path::{Path, PathBuf};

pub const BLOCK: &str = "/sys/class/block";

pub fn children(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

pub fn read(file: impl AsRef<Path>) -> String {
    fs::read_to_string(file).unwrap_or_default().trim().into()
}

/// `major:minor` of a device such as `sda`.
pub fn number_of(name: &str) -> String {
    read(format!("{BLOCK}/{name}/dev"))
}

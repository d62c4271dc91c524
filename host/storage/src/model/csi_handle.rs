//! How a `csi` PV of the host's own names its volume, and a VolumeSnapshotContent its snapshot. This is stored.

use std::fmt;

use super::mark::Mark;
use super::text::is_dns_name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsiHandle {
    pub name: String,
    /// The store's id.
    pub store: String,
}

impl CsiHandle {
    pub fn of(mark: &Mark) -> Self {
        Self { name: mark.volume.clone(), store: mark.store.clone() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (name, store) = text.split_once('@')?;
        let is_id = (1..=128).contains(&store.len()) && store.bytes().all(|byte| byte.is_ascii_graphic());
        (is_dns_name(name) && is_id).then(|| Self { name: name.into(), store: store.into() })
    }
}

impl fmt::Display for CsiHandle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}@{}", self.name, self.store)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_reads_back_and_can_name_no_path() {
        let text = "pvc-1@Yx3kfe-0aBc";
        assert_eq!(CsiHandle::parse(text).unwrap().to_string(), text);
        for text in ["", "pvc-1", "pvc-1@", "@store", "../pvc-1@store", "a/b@store", "-a@store", "pvc-1@a\nb"] {
            assert_eq!(CsiHandle::parse(text), None, "{text:?}");
        }
    }
}

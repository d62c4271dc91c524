use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::DirStore;
use crate::access::Access;
use crate::config::Config;
use crate::model::fence::Fence;
use crate::model::mark::{Mark, State};
use crate::model::place::Place;
use crate::store::{Chaps, Store};
use crate::system::root::{Root, RootEntry};

/// Too many for each to be read in each sweep.
const VOLUMES: usize = 600;

struct LargeRoot {
    folder: TempDir,
    store: DirStore,
    access: Access,
    sample: Mark,
}

fn place(path: &str) -> Place {
    Place::Directory(path.to_string().try_into().unwrap())
}

impl LargeRoot {
    /// With the volumes `v0` and so on, each at the path of its name.
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let text = format!("backends: {{ shared: {{ grants: {{ dirs: {{ root: {:?} }} }} }} }}", folder.path());
        let backend = Arc::new(Config::parse(text.as_bytes(), Path::new("/c.yaml")).unwrap().backends.remove(0));
        let store = DirStore::new(backend.grants.dirs.as_ref().unwrap());
        let access = Access { ids: vec![store.initialise().unwrap()], backend, fence: Fence::always_open() };
        let sample = serde_json::from_str(include_str!("../../../../../tests/fixtures/mark-v1.json")).unwrap();
        let root = Self { sample: Mark { store: access.ids[0].clone(), ..sample }, folder, store, access };
        fs::create_dir(root.path(".wharfinger/paths")).unwrap();
        for volume in (0..VOLUMES).map(|index| format!("v{index}")) {
            root.put_back(&volume);
            std::os::unix::fs::symlink(&volume, root.path(&format!(".wharfinger/paths/{volume}"))).unwrap();
        }
        assert_eq!(root.unsound(), [""; 0]);
        root
    }

    fn path(&self, part: &str) -> PathBuf {
        self.folder.path().join(part)
    }

    /// As a tool that drops links would.
    fn put_back(&self, volume: &str) {
        fs::create_dir_all(self.path(&format!(".wharfinger/volumes/{volume}/dock"))).unwrap();
        fs::create_dir(self.path(volume)).unwrap();
        self.write_mark(volume, State::Published);
    }

    fn write_mark(&self, volume: &str, state: State) {
        let mark = Mark { volume: volume.into(), state, place: Some(place(volume)), ..self.sample.clone() };
        let file = self.path(&format!(".wharfinger/volumes/{volume}/mark.json"));
        fs::write(file, serde_json::to_vec(&mark).unwrap()).unwrap();
    }

    /// Sweeps.
    fn unsound(&self) -> Vec<String> {
        let listed = self.store.sweep(&self.access, &self.sample.cluster, "node-1", &Chaps::new()).unwrap();
        assert_eq!(listed.len(), VOLUMES);
        let mut names: Vec<_> = listed.into_iter().filter(|found| !found.is_sound).map(|found| found.volume).collect();
        names.sort();
        names
    }

    fn take(&self, volume: &str) -> RootEntry {
        RootEntry::take(Root::open(self.store.name()).unwrap().unwrap(), volume).unwrap()
    }
}

#[test]
fn the_next_sweep_finds_any_lost_directory_and_any_changed_mark() {
    let root = LargeRoot::new();
    let damaged: Vec<String> = (10..40).map(|index| format!("v{index}")).collect();
    for trio in damaged.chunks(3) {
        fs::remove_dir(root.path(&trio[0])).unwrap();
        fs::remove_dir(root.path(&trio[1])).unwrap();
        std::os::unix::fs::symlink("v0", root.path(&trio[1])).unwrap();
        root.write_mark(&trio[2], State::Undoing);
    }
    assert_eq!(root.unsound(), damaged);
    assert_eq!(root.unsound(), damaged);
}

#[test]
fn lost_links_are_put_back_in_turns() {
    let root = LargeRoot::new();
    let link = |index| root.path(&format!(".wharfinger/paths/v{index}"));
    (0..40).for_each(|index| fs::remove_file(link(index)).unwrap());
    let repaired_after_a_sweep = |_| {
        assert_eq!(root.unsound(), [""; 0]);
        (0..40).filter(|index| link(*index).is_symlink()).count()
    };
    let counts = [(); 4].map(repaired_after_a_sweep);
    assert!(counts[0] < 40 && counts[3] == 40, "{counts:?}");
}

#[test]
fn a_record_with_no_link_keeps_out_a_share_at_once_and_a_directory_within_a_few_looks() {
    let root = LargeRoot::new();
    let entry = root.take("new");
    entry.check_available(&place("free")).unwrap();
    root.put_back("restored");
    let is_refused =
        |place: &Place| entry.check_available(place).is_err_and(|error| error.message.contains("overlaps"));
    assert!((0..=VOLUMES / 100).any(|_| is_refused(&place("restored/inside"))));

    root.put_back("another");
    assert!(is_refused(&Place::Share("another".to_string().try_into().unwrap())));
}

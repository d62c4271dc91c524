use std::fs;
use std::path::Path;

use proptest::prelude::*;
use tempfile::TempDir;

use super::entry::RootEntry;
use super::folder::{RESERVED, Root};
use crate::model::error::Kind;
use crate::model::path::SubPath;
use crate::model::place::Place;

fn new_root() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    Root::initialise(folder.path().to_str().unwrap()).unwrap();
    folder
}

fn open(root: &TempDir) -> Root {
    Root::open(root.path().to_str().unwrap()).unwrap().unwrap()
}

fn sub(path: &str) -> SubPath {
    SubPath::try_from(path.to_string()).unwrap()
}

fn saved(root: &TempDir, volume: &str) -> RootEntry {
    let record = RootEntry::take(open(root), volume).unwrap();
    record.save(&serde_json::from_str(include_str!("../../../../../tests/fixtures/mark-v1.json")).unwrap()).unwrap();
    record
}

fn remove(record: &RootEntry, path: &SubPath) {
    record.discard(path).unwrap();
    record.clear(path, false).unwrap();
    record.forget().unwrap();
}

fn visible(dir: &Path) -> Vec<String> {
    let names = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name != RESERVED).collect()
}

#[test]
fn a_volume_has_one_holder_at_a_time() {
    let root = new_root();
    let first = RootEntry::take(open(&root), "a").unwrap();
    assert_eq!(RootEntry::take(open(&root), "a").err().unwrap().kind, Kind::Busy);
    assert!(RootEntry::take(open(&root), "b").is_ok());
    drop(first);
    assert!(RootEntry::take(open(&root), "a").is_ok());
}

#[test]
fn undoing_a_volume_that_never_left_its_dock_spares_what_lies_at_its_path() {
    let root = new_root();
    let record = saved(&root, "a");
    fs::create_dir(root.path().join("theirs")).unwrap();
    assert!(record.occupy(&Place::Directory(sub("theirs")), None).is_err());
    remove(&record, &sub("theirs"));
    assert_eq!(visible(root.path()), ["theirs"]);
}

#[test]
fn a_repeated_removal_misses_the_next_volume_at_that_path() {
    let root = new_root();
    let (first, second, path) = (saved(&root, "a"), saved(&root, "b"), sub("x/y"));
    first.occupy(&Place::Directory(path.clone()), None).unwrap();
    first.discard(&path).unwrap();
    first.clear(&path, false).unwrap();
    second.occupy(&Place::Directory(path.clone()), None).unwrap();
    remove(&first, &path);
    first.discard(&path).unwrap();
    assert!(root.path().join("x/y").is_dir());
    assert!(saved(&root, "c").check_available(&Place::Share(path)).unwrap_err().message.contains("volume b"));
}

#[test]
fn a_record_without_its_mark_is_not_absent() {
    let root = new_root();
    let record = saved(&root, "a");
    fs::remove_file(root.path().join(".wharfinger/volumes/a/mark.json")).unwrap();
    assert_eq!(record.mark().unwrap_err().kind, Kind::Retry);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 120, ..crate::model::seeded() })]

    #[test]
    fn a_path_is_granted_exactly_when_it_overlaps_nothing(steps in prop::collection::vec(("[ab](/[ab]){0,2}", 0..6u8), 1..10), nests: bool) {
        let root = new_root();
        let mut volumes: Vec<(RootEntry, String)> = Vec::new();
        let mut shares: Vec<String> = Vec::new();
        for (index, (path, action)) in steps.into_iter().enumerate() {
            let is_share = action == 0 || (nests && action == 1);
            let overlaps = |other: &String| Path::new(other).starts_with(&path) || Path::new(&path).starts_with(other);
            let mut taken = volumes.iter().map(|(_, path)| path).chain(shares.iter().filter(|_| !(nests && is_share)));
            let expected = (is_share && shares.contains(&path)) || !taken.any(overlaps);

            let record = RootEntry { nests_shares: nests, ..saved(&root, &format!("v{index}")) };
            let place = if is_share { Place::Share(sub(&path)) } else { Place::Directory(sub(&path)) };
            prop_assert_eq!(record.occupy(&place, None).is_ok(), expected, "{:?}", place);
            match (expected, is_share) {
                (true, true) => shares.push(path),
                (true, false) => volumes.push((record, path)),
                (false, _) => remove(&record, &sub(&path)),
            }
            if action > 3 && !volumes.is_empty() {
                let (record, path) = volumes.remove(0);
                remove(&record, &sub(&path));
            }
            prop_assert!(volumes.iter().map(|(_, path)| path).chain(&shares).all(|path| root.path().join(path).is_dir()));
        }
        volumes.iter().for_each(|(record, path)| remove(record, &sub(path)));
        prop_assert!(visible(root.path()).iter().all(|top| shares.iter().any(|share| share.starts_with(top))));
    }
}

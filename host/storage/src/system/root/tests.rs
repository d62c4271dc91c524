use std::fs;
use std::path::Path;

use proptest::prelude::*;
use tempfile::TempDir;

use super::entry::RootEntry;
use super::folder::{RESERVED, Root};
use crate::model::error::Kind;
use crate::model::mark::{Mark, State};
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

fn mark_at(volume: &str, place: &Place, state: State) -> Mark {
    let sample: Mark = serde_json::from_str(include_str!("../../../../../tests/fixtures/mark-v1.json")).unwrap();
    let offer = sample.offer.clone().filter(|_| state != State::Making);
    Mark { volume: volume.into(), place: Some(place.clone()), state, offer, ..sample }
}

/// A volume whose directory is in its place, and holds a file.
fn filled(root: &TempDir, volume: &str, path: &str, state: State) -> (RootEntry, Mark) {
    let (record, place) = (RootEntry::take(open(root), volume).unwrap(), Place::Directory(sub(path)));
    record.save(&mark_at(volume, &place, State::Making)).unwrap();
    record.occupy(&place, None).unwrap();
    fs::write(root.path().join(path).join("data"), "precious").unwrap();
    let mark = mark_at(volume, &place, state);
    record.save(&mark).unwrap();
    (record, mark)
}

#[track_caller]
fn assert_stays(record: &RootEntry, mark: &Mark, words: &str) {
    let error = record.check_only_ours(mark.path_in_root().unwrap(), mark).unwrap_err();
    assert!(error.kind == Kind::Busy && error.message.contains(words), "{error}");
}

#[test]
fn a_directory_stays_while_another_mark_leads_to_it_into_it_or_around_it() {
    for (path, is_share) in [("x/y", false), ("x/y/z", false), ("x", false), ("x/y/z", true)] {
        let root = new_root();
        let (record, mark) = filled(&root, "a", "x/y", State::Published);
        let _neighbour = filled(&root, "n", "x/yy", State::Published);
        assert_eq!(record.check_only_ours(&sub("x/y"), &mark), Ok(()));
        let place = if is_share { Place::Share(sub(path)) } else { Place::Directory(sub(path)) };
        RootEntry::take(open(&root), "b").unwrap().save(&mark_at("b", &place, State::Published)).unwrap();
        assert_stays(&record, &mark, "of volume b");
    }
}

#[test]
fn a_directory_stays_if_its_record_does_not_show_it_to_be_the_volumes() {
    let root = new_root();
    let dock = |volume: &str| root.path().join(format!(".wharfinger/volumes/{volume}/dock"));
    let (record, mark) = filled(&root, "a", "a", State::Making);
    assert_stays(&record, &mark, "never had a PV");
    fs::create_dir(dock("a").join("data")).unwrap();
    assert_stays(&record, &mark, "or someone else's");

    let (record, mark) = filled(&root, "b", "b", State::Deleting);
    fs::remove_dir(dock("b")).unwrap();
    assert_stays(&record, &mark, "or someone else's");

    let (record, mark) = filled(&root, "c", "c", State::Published);
    fs::rename(root.path().join("c"), root.path().join("moved")).unwrap();
    std::os::unix::fs::symlink("moved", root.path().join("c")).unwrap();
    assert_stays(&record, &mark, "a symlink or a file");
}

fn sh(root: &TempDir, script: &str) {
    let status = std::process::Command::new("sh").args(["-ec", script]).current_dir(root.path()).status();
    assert!(status.unwrap().success(), "{script}");
}

/// What copying tools do to `.wharfinger`.
const COPIES: [&str; 6] = [
    "find . -type l -delete",
    "find . -type l -delete; find . -type d -empty -delete",
    "rm -r .wharfinger/paths",
    // As a tool does that knows no symlinks.
    r#"for link in $(find . -type l); do to=$(readlink $link); rm $link; printf %s $to >$link; done"#,
    r#"for link in $(find . -type l); do ln -sfn /rsyncd-munged/$(readlink $link) $link; done"#,
    // From a backup of another day.
    "ln -sfn gone .wharfinger/paths/x/y; mkdir .wharfinger/volumes/@eaDir",
];

#[test]
fn after_a_copy_no_path_overlaps_a_volume_and_a_repair_lets_it_be_deleted() {
    for copy in COPIES {
        let root = new_root();
        let (record, mark) = filled(&root, "a", "x/y", State::Published);
        let mark = Mark { store: record.root.id.clone(), ..mark };
        record.save(&mark).unwrap();
        sh(&root, copy);

        let other = saved(&root, "b");
        for path in ["x", "x/y", "x/y/z"] {
            for place in [Place::Share(sub(path)), Place::Directory(sub(path))] {
                let error = other.occupy(&place, None).unwrap_err();
                assert!(error.message.contains("overlaps"), "{copy}: {error}");
            }
        }
        assert_eq!(record.root.needs_repair(&mark), Ok(true), "{copy}");
        record.repair().unwrap();
        assert_eq!(fs::read_link(root.path().join(".wharfinger/paths/x/y")).unwrap(), Path::new("a"), "{copy}");
        assert_eq!(record.check_only_ours(&sub("x/y"), &mark), Ok(()), "{copy}");
        remove(&record, &sub("x/y"));
        assert_eq!(visible(root.path()), [""; 0], "{copy}");
    }
}

#[test]
fn after_a_copy_no_volume_is_made_inside_a_share() {
    for copy in &COPIES[..5] {
        let root = new_root();
        let (record, place) = (saved(&root, "a"), Place::Share(sub("x/y")));
        record.occupy(&place, None).unwrap();
        record.save(&Mark { store: record.root.id.clone(), ..mark_at("a", &place, State::Published) }).unwrap();
        sh(&root, &format!("touch x/y/file; {copy}"));
        let other = saved(&root, "b");
        assert!(other.check_available(&Place::Directory(sub("x/y/z"))).unwrap_err().message.contains("the share x/y"));
        assert_eq!(other.check_available(&place), Ok(()));
        record.repair().unwrap();
        assert_eq!(fs::read_link(root.path().join(".wharfinger/paths/x/y")).unwrap(), Path::new("@share"), "{copy}");
    }
}

#[test]
fn no_new_share_is_opened_while_a_volume_has_neither_a_link_nor_a_mark() {
    let root = new_root();
    let _volume = filled(&root, "a", "x", State::Published);
    sh(&root, "echo { >.wharfinger/volumes/a/mark.json");
    let other = saved(&root, "b");
    assert_eq!(other.check_available(&Place::Share(sub("elsewhere"))), Ok(()));
    sh(&root, "rm .wharfinger/paths/x");
    assert!(other.check_available(&Place::Share(sub("x"))).unwrap_err().message.contains("a/mark.json is damaged"));
    assert_eq!(other.check_available(&Place::Directory(sub("elsewhere"))), Ok(()));
}

#[test]
fn an_unfinished_volume_that_lost_its_dock_starts_over() {
    let root = new_root();
    let (record, place) = (RootEntry::take(open(&root), "a").unwrap(), Place::Directory(sub("x")));
    let mark = Mark { store: record.root.id.clone(), ..mark_at("a", &place, State::Making) };
    record.save(&mark).unwrap();
    sh(&root, "find . -type d -empty -delete");
    record.repair().unwrap();
    assert!(record.occupy(&place, None).unwrap_err().kind.is_final());
    assert_eq!(record.check_only_ours(&sub("x"), &mark), Ok(()));
    remove(&record, &sub("x"));
    assert_eq!(record.mark(), Ok(None));
}

#[test]
fn a_volume_that_is_restored_beside_its_old_trash_can_be_deleted() {
    let root = new_root();
    let (record, _) = filled(&root, "a", "x", State::Published);
    sh(&root, "mkdir -p .wharfinger/volumes/a/trash/data/left");
    remove(&record, &sub("x"));
    assert_eq!((visible(root.path()), record.mark()), (Vec::new(), Ok(None)));
}

#[test]
fn a_root_with_no_id_has_that_of_its_marks_unless_they_differ_or_none_can_be_read() {
    let root = new_root();
    let path = root.path().to_str().unwrap();
    let (record, mark) = filled(&root, "a", "a", State::Deleting);
    record.archive(&sub("a")).and_then(|()| record.forget()).unwrap();
    assert!(open(&root).unusable_marks().unwrap()[0].message.contains(&format!("names store {}", mark.store)));
    sh(&root, "rm .wharfinger/id");
    assert_eq!(open(&root).id, mark.store);

    record.save(&Mark { store: "another".into(), ..mark }).unwrap();
    assert!(Root::initialise(path).unwrap_err().message.contains("its marks name 2 stores"));
    sh(&root, "for mark in .wharfinger/*/a/mark.json; do echo { >$mark; done");
    assert!(Root::initialise(path).unwrap_err().message.contains("has lost .wharfinger/id"));
    assert!(!root.path().join(".wharfinger/id").exists());
}

#[test]
fn a_renamed_mark_has_the_state_of_its_name_unless_a_restore_brings_back_the_old_one() {
    for (name, state) in [("deleting.json", State::Deleting), ("undoing.json", State::Undoing)] {
        let root = new_root();
        let (record, mark) = filled(&root, "a", "a", State::Published);
        sh(&root, &format!("cd .wharfinger/volumes/a; mv mark.json {name}"));
        assert_eq!(record.mark(), Ok(Some(Mark { state, ..mark.clone() })));
        record.save(&mark).unwrap();
        assert_eq!(record.mark(), Ok(Some(mark)));
    }
}

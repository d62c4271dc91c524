use std::fs::{self, File, Permissions};
use std::io::{Cursor, Read, Write};
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::*;
use rustix::fs::{CWD, FileType, Mode, XattrFlags};

use super::entry::{Attributes, Special};
use super::tls::Identity;
use super::wire::{Shape, Step, Wire};
use super::*;
use crate::model::error::{Kind, Result};
use crate::system::files;

struct Pair {
    _folder: tempfile::TempDir,
    from: PathBuf,
    to: PathBuf,
    outside: PathBuf,
}

fn directory(path: &Path) -> Content {
    let open = || files::open_dir(path.to_str().unwrap()).unwrap();
    Content::Directory { top: open(), pool: open() }
}

fn device(path: &Path) -> Content {
    let file = File::options().read(true).write(true).open(path).unwrap();
    Content::Device { bytes: file.metadata().unwrap().len(), file, sector: 512 }
}

fn pass(from: Content, to: &Content) -> Result<Pass> {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    let source = Source { content: from, is_still: true, bytes: 1 << 20 };
    std::thread::spawn(move || Request::read(&mut far)?.serve(&source));
    receive(&mut near, "volume", "ticket", to, &Progress::default())
}

/// All that a copy keeps.
fn listing(path: &Path) -> Vec<String> {
    let found = fs::symlink_metadata(path).unwrap();
    let (mut keys, mut note) = ([0; 512], [0; 8]);
    let length = rustix::fs::llistxattr(path, &mut keys).unwrap();
    let mut keys: Vec<_> = keys[..length].split(|byte| *byte == 0).map(String::from_utf8_lossy).collect();
    keys.sort();
    let _ = rustix::fs::lgetxattr(path, "user.note", &mut note);
    let (owner, time) = ((found.uid(), found.gid()), found.modified().unwrap());
    let mut lines = vec![format!("{:o} {owner:?} {time:?} {keys:?} {note:?}", found.mode())];
    if found.is_dir() {
        for entry in fs::read_dir(path).unwrap().flatten() {
            lines.extend(listing(&entry.path()).iter().map(|line| format!("{:?}/{line}", entry.file_name())));
        }
    } else {
        let bytes = if found.is_file() { fs::read(path).unwrap() } else { Vec::new() };
        let digest = crate::model::text::sha256(bytes);
        lines.push(format!("{} names, {digest}, {:?}", found.nlink(), fs::read_link(path).ok()));
    }
    lines.sort();
    lines
}

fn noise(length: usize, seed: u64) -> Vec<u8> {
    (0..length.div_ceil(16) as u64).flat_map(|at| blocks::Hasher(seed).digest(&at.to_le_bytes())).take(length).collect()
}

impl Pair {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [from, to, outside] = ["from", "to", "outside"].map(|name| folder.path().join(name));
        [&from, &to, &outside].iter().for_each(|path| fs::create_dir(path).unwrap());
        fs::write(outside.join("secret"), "theirs").unwrap();
        Self { _folder: folder, from, to, outside }
    }

    fn pass(&self) -> Pass {
        pass(directory(&self.from), &directory(&self.to)).unwrap()
    }

    /// One pass makes them equal, and the next sees that. Returns the bytes of both.
    #[track_caller]
    fn assert_follows(&self) -> u64 {
        let (first, second) = (self.pass(), self.pass());
        assert_eq!(listing(&self.to), listing(&self.from));
        assert!(first.first_change.is_some());
        assert_eq!(second.first_change, None);
        first.wire_bytes + second.wire_bytes
    }
}

#[test]
fn every_kind_of_entry_arrives_and_every_kind_of_change_follows() {
    let pair = Pair::new();
    let at = |name: &str| pair.from.join(name);
    fs::create_dir_all(at("sub/deeper")).unwrap();
    fs::write(at("sub/file"), "precious").unwrap();
    fs::write(at("large"), noise(3 << 20, 1)).unwrap();
    fs::write(pair.from.join(std::ffi::OsStr::from_bytes(b"\xff odd\n")), "").unwrap();
    fs::hard_link(at("sub/file"), at("twin")).unwrap();
    symlink(&pair.outside, at("way-out")).unwrap();
    rustix::fs::mknodat(CWD, at("pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();
    let sparse = File::create(at("sparse")).unwrap();
    sparse.write_all_at(b"island", 1 << 20).and_then(|()| sparse.set_len(8 << 20)).unwrap();
    for name in ["", "sub", "sub/file"] {
        rustix::fs::setxattr(at(name), "user.note", b"kept", XattrFlags::empty()).unwrap();
    }
    for letter in ["a", "b"] {
        rustix::fs::setxattr(at("large"), format!("user.{}", letter.repeat(200)), b"", XattrFlags::empty()).unwrap();
    }
    if rustix::process::geteuid().is_root() {
        ["", "sub/file", "way-out"].iter().for_each(|name| lchown(at(name), Some(1234), Some(5678)).unwrap());
    }
    for (name, mode) in [("", 0o2750), ("large", 0o4751), ("sub/deeper", 0o500)] {
        fs::set_permissions(at(name), Permissions::from_mode(mode)).unwrap();
    }
    pair.assert_follows();
    assert!(fs::metadata(pair.to.join("sparse")).unwrap().blocks() * 512 < 1 << 20);

    // No time or size shows these, as after a write through mmap.
    let write_unseen = |name: &str| {
        let file = File::options().write(true).open(at(name)).unwrap();
        let time = file.metadata().unwrap().modified().unwrap();
        file.write_all_at(b"!", 3).and_then(|()| file.set_modified(time)).unwrap();
    };
    let changes: [&dyn Fn(); _] = [
        &|| write_unseen("large"),
        &|| write_unseen("twin"),
        &|| sparse.set_len(0).and_then(|()| sparse.set_len(8 << 20)).unwrap(),
        &|| File::options().write(true).open(at("large")).unwrap().set_len(1 << 20).unwrap(),
        &|| rustix::fs::removexattr(at("sub"), "user.note").unwrap(),
        &|| fs::set_permissions(at("large"), Permissions::from_mode(0o400)).unwrap(),
        &|| fs::copy(at("twin"), at("new")).and_then(|_| fs::rename(at("new"), at("twin"))).unwrap(),
        &|| fs::remove_file(at("twin")).and_then(|()| fs::hard_link(at("large"), at("twin"))).unwrap(),
        &|| fs::remove_file(at("way-out")).and_then(|()| fs::create_dir_all(at("way-out/inner"))).unwrap(),
        &|| fs::remove_dir_all(at("sub")).and_then(|()| symlink(&pair.outside, at("sub"))).unwrap(),
        &|| fs::remove_dir_all(at("way-out")).unwrap(),
    ];
    let outside = listing(&pair.outside);
    for change in changes {
        change();
        pair.assert_follows();
    }
    assert_eq!(listing(&pair.outside), outside);
}

#[test]
fn after_a_change_of_a_hundredth_less_than_three_hundredths_cross_the_network() {
    let (large, small) = (Pair::new(), Pair::new());
    fs::write(large.from.join("table"), noise(16 << 20, 0)).unwrap();
    let name = |index| small.from.join(format!("file-{index}"));
    (0..1000).for_each(|index| fs::write(name(index), noise(4096, index)).unwrap());
    assert!(large.pass().wire_bytes > 16 << 20 && small.pass().wire_bytes > 1000 * 4096);

    let table = File::options().write(true).open(large.from.join("table")).unwrap();
    (0..4096).step_by(100).for_each(|page| table.write_all_at(&noise(4096, page + 1), page * 4096).unwrap());
    (0..1000).step_by(100).for_each(|index| fs::write(name(index), noise(4096, index + 1)).unwrap());

    for (pair, bytes) in [(large, 16 << 20), (small, 1000 * 4096)] {
        let sent = pair.assert_follows();
        assert!(sent * 100 < bytes * 3, "{sent} of {bytes}");
    }
}

#[test]
fn a_device_loses_its_old_data_and_gains_no_block_of_zeros() {
    let pair = Pair::new();
    let (from, to, bytes) = (pair.from.join("disk"), pair.to.join("disk"), (9 << 20) + 512);
    for (path, offset) in [(&from, bytes - 5000), (&to, 4 << 20)] {
        let file = File::create(path).unwrap();
        file.set_len(bytes).and_then(|()| file.write_all_at(&noise(5000, offset), offset)).unwrap();
    }
    let changes = [(); 2].map(|()| pass(device(&from), &device(&to)).unwrap().first_change);
    assert_eq!(changes, [Some(format!("the block at byte {}", 4 << 20)), None]);
    assert_eq!(fs::read(&from).unwrap(), fs::read(&to).unwrap());
    assert!(fs::metadata(&to).unwrap().blocks() * 512 < 64 << 10);
}

#[test]
fn a_tree_that_is_too_deep_is_refused_for_good() {
    let pair = Pair::new();
    fs::create_dir_all(pair.from.join("d/".repeat(250))).unwrap();
    let error = pass(directory(&pair.from), &directory(&pair.to)).unwrap_err();
    assert!(error.kind == Kind::Failed && error.message.contains("directories deep"), "{error}");
}

/// Says what it was given, and keeps what it hears.
struct Script(Cursor<Vec<u8>>, Vec<u8>);

impl Read for Script {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Script {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.1.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn encoded(steps: impl IntoIterator<Item = Step>) -> Vec<u8> {
    let mut script = Script(Cursor::default(), Vec::new());
    let mut wire = Wire::new(&mut script);
    for step in steps {
        let length = if let Step::Write { length, .. } = step { length.min(1 << 20) } else { 0 };
        wire.send_with(&step, &vec![b'x'; length as usize]).unwrap();
    }
    wire.tell(&Step::End).unwrap();
    script.1
}

fn hear(bytes: Vec<u8>, to: &Content) -> Result<Pass> {
    receive(&mut Script(Cursor::new(bytes), Vec::new()), "volume", "ticket", to, &Progress::default())
}

fn begin(shape: Shape) -> Step {
    Step::Begin { shape, seed: 1, is_still: true }
}

fn begin_tree() -> Step {
    begin(Shape::Directory { bytes: 10, inodes: 2, most: 100 })
}

fn own() -> Attributes {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    Attributes { mode: 0o777, uid, gid, ..Default::default() }
}

fn open(name: &str, is_new: bool, length: u64) -> Step {
    Step::Open { name: name.into(), is_new, length }
}

fn link_to(target: &Path) -> Step {
    let special = Special::Symlink(target.as_os_str().as_bytes().into());
    Step::Make { name: "trap".into(), special, attributes: own() }
}

#[test]
fn a_sender_that_lies_is_refused_and_reaches_nothing_outside() {
    let pair = Pair::new();
    let (secret, before) = (pair.outside.join("secret"), listing(&pair.outside));
    let enter = |name: &str, is_new| Step::Enter { name: name.into(), is_new };
    let write = |offset, length| Step::Write { offset, length };
    let cases = [
        (vec![enter("..", false)], "no name in a directory"),
        (vec![open("../outside/secret", false, 1)], "no name in a directory"),
        (vec![open(secret.to_str().unwrap(), true, 1)], "no name in a directory"),
        (vec![Step::Remove("..".into())], "no name in a directory"),
        (vec![Step::AskEntries(vec!["../outside".into()])], "no name in a directory"),
        (vec![Step::Remember { name: "../outside/secret".into(), key: [0; 16] }], "no name in a directory"),
        (vec![link_to(&pair.outside), enter("trap", false), Step::Remove("secret".into())], "for what it is not"),
        (vec![link_to(&secret), open("trap", false, 1), write(0, 1)], "for what it is not"),
        (vec![link_to(&secret), open("trap", true, 1), write(0, 1), Step::Close(own())], "only a part"),
        (vec![Step::Leave(own()), Step::Leave(own())], "after its last directory"),
        (vec![open("file", true, 10), write(5, 6)], "more bytes than it had promised"),
        (vec![open("file", true, 10), write(u64::MAX, 6)], "more bytes than it had promised"),
        (vec![open("file", true, 1000), write(0, 101)], "more bytes than it had promised"),
        (vec![open("file", true, 1 << 40), write(0, 1 << 30)], "too large a piece"),
        (vec![write(0, 1)], "out of turn"),
        (vec![Step::Leave(Attributes { uid: u32::MAX, ..own() })], "that no file has"),
        ((0..300).map(|_| enter("d", true)).collect(), "directories deep"),
    ];
    for (steps, words) in cases {
        let error = hear(encoded([begin_tree()].into_iter().chain(steps)), &directory(&pair.to)).unwrap_err();
        assert!(error.kind == Kind::Failed && error.message.contains(words), "{words}: {error}");
        assert_eq!(listing(&pair.outside), before, "{words}");
    }

    let disk = pair.to.join("disk");
    fs::write(&disk, [0; 8192]).unwrap();
    let begin_device = |bytes, sector| begin(Shape::Device { bytes, sector });
    let cases = [
        (vec![begin_device(8704, 512)], "more bytes than it had promised"),
        (vec![begin_device(8192, 512), write(8192, 4096)], "more bytes than it had promised"),
        (vec![begin_device(8192, 512), Step::AskPiece { offset: 0, length: 4096 }], "only a part"),
        (vec![begin_device(8192, 4096)], "sectors of 4096 bytes"),
        (vec![begin_tree()], "the same plugin"),
    ];
    for (steps, words) in cases {
        let error = hear(encoded(steps), &device(&disk)).unwrap_err();
        assert!(error.kind == Kind::Failed && error.message.contains(words), "{words}: {error}");
    }
}

#[test]
fn a_volume_that_cannot_fit_is_refused_before_its_first_byte() {
    let pair = Pair::new();
    let huge = begin(Shape::Directory { bytes: 1 << 60, inodes: 1, most: 1 << 60 });
    assert_eq!(hear(encoded([huge]), &directory(&pair.to)).unwrap_err().kind, Kind::NoSpace);
}

/// One of each step. Its files are of whoever runs the test.
fn sample(attributes: impl Fn() -> Attributes) -> Vec<u8> {
    encoded([
        Step::Wait,
        begin_tree(),
        Step::AskSum,
        Step::AskNames,
        Step::AskEntries(vec!["sub".into()]),
        Step::Remove("stray".into()),
        Step::Enter { name: "sub".into(), is_new: true },
        Step::Link { name: "file".into(), key: [7; 16], names: 2 },
        open("file", true, 6),
        Step::Write { offset: 0, length: 6 },
        Step::AskPiece { offset: 0, length: 6 },
        Step::AskBlocks,
        Step::Zero { offset: 4, length: 2 },
        Step::Close(attributes()),
        Step::Remember { name: "file".into(), key: [7; 16] },
        Step::Leave(attributes()),
        Step::Link { name: "twin".into(), key: [7; 16], names: 2 },
        Step::Make { name: "link".into(), special: Special::Symlink("../outside".into()), attributes: attributes() },
        Step::Leave(attributes()),
    ])
}

#[test]
fn version_1_of_the_stream_stays_as_it_is() {
    let xattrs = vec![(b"user.note".to_vec(), b"kept".to_vec())];
    let fixed = Attributes { mode: 0o750, uid: 12, gid: 34, accessed: (1, 2), modified: (3, 4), xattrs };
    let stored = include_str!("../../../../tests/fixtures/stream-v1.hex").replace('\n', "");
    assert_eq!(sample(|| fixed.clone()).iter().map(|byte| format!("{byte:02x}")).collect::<String>(), stored);

    let pair = Pair::new();
    let mut script = Script(Cursor::new(sample(own)), Vec::new());
    receive(&mut script, "volume", "ticket", &directory(&pair.to), &Progress::default()).unwrap();
    assert_eq!(fs::read(pair.to.join("twin")).unwrap(), b"xxxx\0\0");
    assert!(script.1.starts_with(b"\x0f\0\0\0\x01\x06volume\x06ticket"));

    let mut later = Script(Cursor::new(b"\x01\0\0\0\x02".to_vec()), Vec::new());
    assert!(Request::read(&mut later).is_err());
    assert!(hear(later.1, &directory(&pair.to)).unwrap_err().message.contains("upgrade both"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, ..crate::model::seeded() })]

    #[test]
    fn no_damage_to_a_stream_panics_or_reaches_outside(damage in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
        let (pair, mut bytes) = (Pair::new(), sample(own));
        let (before, length) = (listing(&pair.outside), bytes.len());
        damage.into_iter().for_each(|(at, byte)| bytes[at % length] = byte);
        let _ = hear(bytes, &directory(&pair.to));
        prop_assert_eq!(listing(&pair.outside), before);
    }
}

#[test]
fn each_end_takes_only_the_key_that_it_expects_and_gives_up_on_silence() {
    let [server, client, stranger] = [(); 3].map(|()| Identity::generate().unwrap());
    let pair = Pair::new();
    let call = |caller: &Identity, expected: &Identity, is_answered: bool| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::scope(|scope| {
            let served = scope.spawn(|| {
                let pins = vec![client.fingerprint.clone()];
                let (mut stream, key) = server.accept(listener.accept().unwrap().0, pins, tls::PATIENCE)?;
                let request = Request::read(&mut stream)?;
                match is_answered {
                    true => request.serve(&Source { content: directory(&pair.from), is_still: true, bytes: 1 })?,
                    false => drop(stream.read(&mut [0])),
                }
                Result::<String>::Ok(key)
            });
            let received = caller.connect(address, &expected.fingerprint, tls::PATIENCE).and_then(|mut stream| {
                if !is_answered {
                    stream.sock.duplicate()?.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
                }
                receive(&mut stream, "volume", "ticket", &directory(&pair.to), &Progress::default())
            });
            (served.join().unwrap(), received.map(drop))
        })
    };
    assert_eq!(call(&client, &server, true), (Ok(client.fingerprint.clone()), Ok(())));

    let (served, received) = call(&stranger, &server, true);
    assert!(served.unwrap_err().message.contains("its key is not the one") && received.is_err());
    let (served, received) = call(&client, &stranger, true);
    assert!(received.unwrap_err().message.contains("its key is not the one") && served.is_err());

    let stalled = call(&client, &server, false).1.unwrap_err();
    assert!(stalled.kind == Kind::Retry && stalled.message.contains("stalled"), "{stalled}");
}

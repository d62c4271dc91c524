//! The test plays the other host, with a key that it publishes in that host's name.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use wharfinger_storage::system::files::open_dir;
use wharfinger_storage::transfer::tls::{Identity, PATIENCE};
use wharfinger_storage::transfer::{Content, Progress, Request, receive};
use wharfinger_tests::{eventually, wait_for};

use super::rig::*;
use crate::world::*;

/// For a node whose host has been killed.
fn publish(world: &World, node: &Node, moves: Value) {
    let advert = merged(node.advert(world), json!({ "moves": moves })).to_string();
    let patch = json!({ "metadata": { "labels": { QUIET: null }, "annotations": { "wharfinger.dev/host": advert } } });
    API.patch(LEASES, &world.lease_of(&node.name), &patch).unwrap();
}

#[test]
fn a_host_listens_only_while_it_has_an_order_and_serves_that_volume_to_that_key_alone() {
    let mut pair = Pair::new();
    let [claim, other] = ["db", "other"].map(|name| pair.claim_with_data(name));
    let [peer, stranger] = [(); 2].map(|()| Identity::generate().unwrap());
    let (world, folder) = (&pair.world, pair.new.root.join("received"));
    pair.new.host = None;
    publish(world, &pair.new, json!({ "key": peer.fingerprint }));
    assert_eq!(pair.old.advert(world)["moves"]["address"], Value::Null);

    pair.order(&claim, "").unwrap();
    let moves = wait_for("it listens", || {
        Some(pair.old.advert(world)["moves"].take()).filter(|moves| moves["address"].is_string())
    });
    let (moves, id) = (moves.unwrap(), text(&record(&claim)["id"]));
    let address = text(&moves["address"]).parse().unwrap();
    fs::create_dir(&folder).unwrap();
    let ask = |caller: &Identity, claim: &Claim, round: u32| {
        let [top, pool] = [(); 2].map(|()| open_dir(folder.to_str().unwrap()).unwrap());
        let mut stream = caller.connect(address, &text(&moves["key"]), PATIENCE)?;
        let content = Content::Directory { top, pool };
        receive(&mut stream, &claim.volume, &format!("{id}/{round}"), &content, &Progress::default())
    };
    // It says nothing, and holds nobody up.
    let _idle = TcpStream::connect(address).unwrap();
    assert!(ask(&stranger, &claim, 1).is_err());
    for (claim, round) in [(&other, 1), (&claim, 2)] {
        eventually("it is refused", || ask(&peer, claim, round).unwrap_err().message.contains("does not serve that"));
    }
    assert_eq!(names(&folder), [""; 0]);
    assert!(!ask(&peer, &claim, 1).unwrap().is_still);
    assert_eq!(names(&folder), ["data"]);

    pair.cancel(&claim).unwrap();
    eventually("it listens no more", || pair.old.advert(world)["moves"]["address"].is_null());
}

#[test]
fn a_sender_with_the_wrong_key_is_not_heard_and_one_that_lies_ends_the_move() {
    let mut pair = Pair::new();
    let claim = pair.large_claim("db");
    pair.order(&claim, SLOWLY).unwrap();
    wait_for_progress(&claim);
    pair.old.host = None;
    let (liar, listener) = (Identity::generate().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (fingerprint, caller) = (liar.fingerprint.clone(), text(&pair.new.advert(&pair.world)["moves"]["key"]));
    publish(&pair.world, &pair.old, json!({ "address": listener.local_addr().unwrap() }));
    let lying = std::thread::spawn(move || {
        let accept =
            |socket: std::io::Result<TcpStream>| liar.accept(socket.unwrap(), vec![caller.clone()], PATIENCE).ok();
        let (mut stream, _) = listener.incoming().find_map(accept).unwrap();
        Request::read(&mut stream).unwrap();
        // Begin an empty directory, and remove `..`.
        stream.write_all(b"\x07\0\0\0\x02\0\0\0\0\0\0\x04\0\0\0\x07\x02..").unwrap();
        stream
    });
    wait_for_note(&claim, "its key is not the one");

    publish(&pair.world, &pair.old, json!({ "key": fingerprint }));
    let _connection = lying.join().unwrap();
    wait_for_phase(&claim, "aborting");
    pair.old.start("");
    claim.wait_for_warning("MoveFailed", "\"..\", which is no name in a directory");
    pair.assert_stays(&claim, "precious");
}

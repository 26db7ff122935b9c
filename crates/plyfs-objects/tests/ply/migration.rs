//! Migrating a tree of format 1, which is written here byte by byte as that format's page gives it.

use std::sync::Arc;

use plyfs_core::{Access, Errno, Inspect, Ply, Time};
use plyfs_crypto::ObjectKeys;
use plyfs_objects::store::{Area, Name, Put, WHOLE};
use plyfs_objects::{Head, Store};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::rig::*;

const TEXT: &[u8] = b"from format 1";

fn bytes(value: impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(&value).unwrap()
}

fn name(kind: u128, id: u128, number: u128) -> Name {
    Name(ObjectKeys::new(&key()).name(&(kind << 120 | id << 64 | number).to_be_bytes()), Area::Flat)
}

fn put(line: &Line, name: Name, body: &[u8]) {
    let mut object = [&[9; 16][..], &[1], &(body.len() as u32).to_le_bytes(), body].concat();
    object.resize(4096, 0);
    ObjectKeys::new(&key()).cipher(&[&name.0[..], &[9; 16]].concat()).seal(0, &mut object[16..]);
    line.objects.put(&name, &object, Put::Replace).unwrap();
}

fn inline(records: &[Vec<u8>]) -> (u8, Vec<u8>) {
    (0, bytes(zstd::bulk::compress(&records.concat(), 1).unwrap()))
}

fn lease(line: &Line, expiry: i64) {
    put(line, name(2, 0, 0), &bytes((77_u64, expiry, "elsewhere", "machine", 4182_u32, "boot", 1_u64)));
}

/// A checkpoint with the top directory, and a commit that adds a file with two names.
fn format_1() -> (Arc<Line>, Head) {
    let node = |id: u64, kind: u8, links: u32, size: usize| {
        bytes((3_u8, id, (kind, 0o750_u32, links, 0_u8, 0_u8, 0_u8, size), [(1000_i64, 5_u32); 3], ""))
    };
    let (line, first) = (Arc::<Line>::default(), (0_u64, [3_u8; 32]));
    line.switches.lock().has_log = true;
    (0..2).for_each(|copy| put(&line, name(1, 0, copy), &bytes((first, first, inline(&[node(1, 1, 1, 0)])))));
    let records = [
        bytes((1_u8, 0_u8, 55_u8, TEXT.len(), TEXT.len())),
        node(3, 0, 2, TEXT.len()),
        bytes((8_u8, 3_u8, [0_u8; 5], TEXT.len())),
        bytes((5_u8, 1_u8, "file", Some(3_u8))),
        bytes((5_u8, 1_u8, "link", Some(3_u8))),
    ];
    let commit = bytes((first, 77_u64, inline(&records)));
    put(&line, name(4, 0, 1), &commit);
    let (mut frame, pack) = (TEXT.to_vec(), name(5, 55, 0));
    frame.resize(4096, 0);
    ObjectKeys::new(&key()).cipher(&pack.0).seal(0, &mut frame);
    line.objects.put(&pack, &frame, Put::New).unwrap();
    (line, Head { writer: 0, number: 1, hash: Sha256::digest(commit).into() })
}

fn assert_whole(ply: &dyn Ply) {
    let attr = ply.root().lookup("link".as_ref()).unwrap().attr;
    assert_eq!(
        (attr.serial, attr.links, attr.mode, attr.mtime),
        (3, 2, 0o750, Time { seconds: 1000, nanos: 5 })
    );
    assert_eq!(load(ply, "file").unwrap(), TEXT);
}

#[test]
fn a_reader_changes_nothing_and_follows_the_migration() {
    let (line, head) = format_1();
    let (before, mut remembering) = (line.list().unwrap(), options(Access::Read));
    remembering.remembered = vec![head];
    let reader = line.try_open(remembering.clone()).unwrap();
    assert_whole(&*reader);
    assert!(inspect(&*reader, Inspect::Look).is_empty() && line.list().unwrap() == before);
    let writer = line.open(Access::Write);
    assert!(writer.status().has_migrated);
    save(&*writer, "new", b"new").unwrap();
    reader.refresh().unwrap();
    assert_eq!(names(&*reader), ["file", "link", "new"]);
    assert_whole(&*line.try_open(remembering).unwrap());
}

#[test]
fn a_kill_at_any_call_leaves_a_whole_tree_and_the_next_writer_finishes() {
    for (area, lands) in [(Area::Log, false), (Area::Log, true), (Area::Flat, true)] {
        for calls in 0.. {
            let ((line, _), mut options) = (format_1(), options(Access::Write));
            lease(&line, 0);
            let pack = line.get(&name(5, 55, 0), WHOLE).unwrap();
            options.area = area;
            *line.switches.lock() =
                Switches { has_log: true, fuse: Some(calls), lands, ..Switches::default() };
            drop(line.try_open(options.clone()));
            let was_killed = line.switches.lock().away;
            *line.switches.lock() = Switches { has_log: true, ..Switches::default() };
            assert_whole(&*line.open(Access::Read));
            assert_whole(&*line.try_open(options).unwrap());
            assert_eq!(inspect(&*line.open(Access::Read), Inspect::Look), [], "call {calls}");
            assert_eq!(line.list_log().unwrap().is_empty(), area == Area::Flat);
            assert!(line.list().unwrap().iter().all(|name| ![2, 4, 6].contains(&kind(name))), "call {calls}");
            assert!(line.get(&name(5, 55, 0), WHOLE).unwrap() == pack);
            if !was_killed {
                break;
            }
        }
    }
}

#[test]
fn a_live_writer_of_format_1_is_left_alone() {
    let (line, _) = format_1();
    lease(&line, Time::now().seconds + 200);
    let before = line.list().unwrap();
    let error = line.try_open(options(Access::Write)).err().unwrap();
    assert!(error.is(Errno::BUSY) && error.to_string().contains("process 4182 on elsewhere"), "{error}");
    assert!(line.list().unwrap() == before && line.list_log().unwrap().is_empty());
}

#[test]
fn two_devices_that_migrate_their_copies_apart_come_together() {
    let [one, other] = [1, 2].map(|device| {
        let (line, _) = format_1();
        save(&*line.try_open(on_device(device)).unwrap(), &format!("of {device}"), b"").unwrap();
        line
    });
    one.take_from(&other);
    let ply = one.open(Access::Write);
    assert_whole(&*ply);
    assert_eq!(names(&*ply), ["file", "link", "of 1", "of 2"]);
}

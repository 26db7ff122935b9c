//! Moving a tree to another key.

use std::sync::Arc;

use plyfs_core::{Access, Error, Result};
use plyfs_crypto::Key;
use plyfs_objects::Objects;
use plyfs_objects::rekey::{Move, Observer, Pace, purge};
use plyfs_objects::store::Reach;
use plyfs_testkit::noise;

use crate::rig::*;

struct Unwatched;

impl Observer for Unwatched {
    fn planned(&self, _: u64) {}

    fn moved(&self, _: u64) {}

    fn damaged(&self, why: &Error) -> bool {
        panic!("{why}")
    }

    fn confirm(&self) -> Result<()> {
        Ok(())
    }
}

fn new_key() -> Key {
    key().subkey("new")
}

fn start(line: &Arc<Line>) -> Move {
    Move::new((line.clone(), &key()), (line.clone(), &new_key())).unwrap()
}

fn load_anew(line: &Arc<Line>, name: &str) -> Vec<u8> {
    load(&*Objects::open(line.clone(), &new_key(), options(Access::Read)).unwrap(), name).unwrap()
}

#[test]
fn a_server_with_room_for_one_object_is_enough() {
    let (line, content) = (Line::new(), noise(1, 24 << 20));
    let ply = line.open(Access::Write);
    save(&*ply, "large", &content).unwrap();
    ply.close().unwrap();
    line.fill(4 << 20);
    line.switches.lock().reach = Some(Reach::Ranges);
    assert_eq!(start(&line).run(Pace::Full, &Unwatched).unwrap(), 0);
    assert!(load_anew(&line, "large") == content);
}

#[test]
fn what_arrives_between_the_move_and_the_purge_is_handed_in() {
    let (line, content) = (Line::new(), noise(1, 200_000));
    let other = line.copy();
    let ply = other.open(Access::Write);
    save(&*ply, "late", &content).unwrap();
    ply.close().unwrap();
    start(&line).run(Pace::Full, &Unwatched).unwrap();
    line.take_from(&other);
    purge(line.clone(), &key(), &start(&line).late(true).unwrap()).unwrap();
    start(&line).hand_in("no spool".as_ref(), &ply.status().heads).unwrap();
    assert!(load_anew(&line, "late") == content);
}

//! Records, piece headers and journals with wild numbers under right checksums. Any call may fail, but none may
//! panic or hang. And those of a newer version, which must be refused.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Access, Errno, File, Inspect, Kind, Node, Ply, Rename, Seek, tree};
use plyfs_testkit::{Machine, noise, seeds};
use xxhash_rust::xxh3::xxh3_64;

use crate::rig::Running;
use crate::{released, shapes};

const WILD: [u64; 12] = [
    0,
    1,
    2,
    3,
    4095,
    4097,
    1 << 32,
    (1 << 51) - 65,
    (1 << 63) - (65 << 12),
    (1 << 63) - 1,
    1 << 63,
    u64::MAX,
];

/// Where the frames lie in a stored file.
pub fn frames(stored: &[u8]) -> Vec<Range<usize>> {
    let (mut at, mut frames) = (0, Vec::new());
    while let Some(head) = stored.get(at..at + 8) {
        let end = at + 16 + u32::from_le_bytes(head[4..].try_into().unwrap()) as usize;
        if head.starts_with(b"pg") && matches!(head[3], b'1' | b'2') && end <= stored.len() {
            frames.push(at..end);
            at = end;
        } else {
            at = (at + 1).next_multiple_of(4096);
        }
    }
    frames
}

/// Overwrites a number in a frame, and puts the checksum right.
pub fn put(frame: &mut [u8], at: usize, number: u64) {
    frame[at..at + 8].copy_from_slice(&number.to_le_bytes());
    let (body, checksum) = frame.split_last_chunk_mut().unwrap();
    *checksum = xxh3_64(body).to_le_bytes();
}

/// Leaves stores that are dirty, with pages, a hole, a length and a rename in their logs or journals.
fn killed(text: &str) -> Machine {
    let fill =
        |running: &Running| ["f", "g"].into_iter().for_each(|name| running.write(name, 0, &noise(1, 30_000)));
    if !text.starts_with('m') {
        let machine = released::machine(text, fill);
        for store in machine.stores() {
            let change = released::change(&*store, "f", 1..2, (3, &[5; 4096]), 31_000);
            released::crash(&*store, &[change, released::rename(&*store, "g", "h", Rename::NoReplace)]);
        }
        return machine;
    }
    let mut machine = Machine::new(shapes::stores(text), 0);
    let running = Running::on(&machine, text, Access::Write, true).unwrap();
    fill(&running);
    running.top.settle().unwrap();
    running.node("g").open(Access::Write).unwrap().punch_hole(0, 20_000).unwrap();
    running.rename("g", "h", Rename::NoReplace).unwrap();
    running.write("f", 25_000, &noise(2, 9000));
    running.abandon();
    machine.restart();
    machine
}

/// Changes one number in one frame of a file. The same dice make the same change in every store.
fn forge(file: &dyn File, dice: &[u8]) {
    let mut stored = vec![0; file.len().unwrap() as usize];
    file.read_at(0, &mut stored).unwrap();
    let frames = frames(&stored);
    let Some(frame) = frames.get(usize::from(dice[0]) % frames.len().max(1)).cloned() else { return };
    let numbers = ((frame.len() - 16) / 8).min(16);
    put(
        &mut stored[frame.clone()],
        8 + usize::from(dice[1]) % numbers * 8,
        WILD[usize::from(dice[2]) % WILD.len()],
    );
    file.write_at(frame.start as u64, &stored[frame]).unwrap();
}

fn directory_of(store: &dyn Ply, name: &str) -> Arc<dyn Node> {
    if name.ends_with("-0") { store.private(Access::Read).unwrap() } else { store.root() }
}

fn stored(store: &dyn Ply, name: &str) -> Vec<u8> {
    tree::read_small(&*directory_of(store, name), name, 1 << 20).unwrap()
}

/// Overwrites eight bytes of the first frame of a file.
fn rewrite(store: &dyn Ply, name: &str, at: usize, change: impl Fn(u64) -> u64) {
    let mut bytes = stored(store, name);
    let (frame, old) = (frames(&bytes).remove(0), u64::from_le_bytes(*bytes[at..].first_chunk().unwrap()));
    put(&mut bytes[frame], at, change(old));
    tree::write_durably(&*directory_of(store, name), name, &bytes).unwrap();
}

/// Returns how many files could be read.
fn use_all(root: &Arc<dyn Node>, access: Access) -> usize {
    let entries = root.list().unwrap_or_default();
    let use_file = |node: &Arc<dyn Node>| {
        let _ = node.inspect(if access == Access::Write { Inspect::Repair } else { Inspect::Look }, None);
        let Ok(file) = node.open(access) else { return false };
        let end = file.len().unwrap_or(0).saturating_sub(5);
        let _ = (file.seek(0, Seek::Hole), file.seek(end, Seek::Data), file.read_at(end, &mut [0; 99]));
        let read = file.read_at(0, &mut vec![0; 40_000]).is_ok();
        let _ = (file.write_at(end, &[1; 99]), file.set_len(5000), file.sync(true));
        read
    };
    let nodes = entries.iter().filter_map(|entry| Some(root.lookup(&entry.name).ok()?.node));
    nodes.filter(|node| node.kind() == Kind::File && use_file(node)).count()
}

#[test]
fn no_stored_number_causes_a_panic() {
    let mut read = 0;
    for seed in seeds(300) {
        let (text, dice) = (["r(.,.,.)", "x(.,.)", "m(.,.)"][seed as usize % 3], noise(seed, 10));
        println!("seed {seed}, stack {text}");
        let machine = killed(text);
        for dice in dice.chunks(5) {
            let name = ["state-0", "journal-0", "journal-0", "f"][usize::from(dice[3]) % 4];
            for store in machine.stores().iter().skip(usize::from(dice[4] % 4 == 0)) {
                if let Ok(found) = directory_of(&**store, name).lookup(name.as_ref()) {
                    forge(&*found.node.open(Access::Write).unwrap(), dice);
                }
            }
        }
        for access in [Access::Read, Access::Write] {
            if let Ok(running) = Running::on(&machine, text, access, false) {
                let _ = running.tower.catch_up();
                read += use_all(&running.top.root(), access);
                let _ = running.top.settle();
                running.abandon();
            }
        }
    }
    assert_ne!(read, 0, "every forgery was refused at once, so nothing was tested");
}

#[test]
fn a_frame_of_a_newer_version_is_refused_and_left_alone() {
    let coded = ["r(.,.,.)", "x(.,.)"].map(|text| ["state-0", "journal-0", "f"].map(|name| (text, name)));
    for &(text, name) in coded.as_flattened().iter().chain(&[("m(.,.)", "state-0")]) {
        let machine = killed(text);
        let store = machine.stores().remove(1);
        rewrite(&*store, name, 0, |start| start + (1 << 24));
        let before = stored(&*store, name);
        let opened = Running::on(&machine, text, Access::Write, false);
        let error = opened.and_then(|running| running.node("f").open(Access::Read)).err().unwrap();
        assert!(
            error.is(Errno::PROTO) && error.to_string().contains("newer plyfs"),
            "{name} of {text}: {error}"
        );
        assert!(stored(&*store, name) == before);
    }
}

#[test]
fn a_field_that_a_later_release_adds_to_a_frame_is_ignored() {
    for (text, name) in ["r(.,.,.)", "x(.,.)"].into_iter().flat_map(|text| [(text, "state-0"), (text, "f")]) {
        let contents = |machine| Running::on(machine, text, Access::Write, false).unwrap().contents();
        let (unchanged, machine) = (killed(text), killed(text));
        for store in machine.stores() {
            let mut bytes = stored(&*store, name);
            for frame in frames(&bytes) {
                bytes.resize(bytes.len().max(frame.end + 8), 0);
                let (longer, body) = (&mut bytes[frame.start..frame.end + 8], frame.len() - 8);
                longer[4..8].copy_from_slice(&(body as u32).to_le_bytes());
                put(longer, body, 7);
            }
            tree::write_durably(&*directory_of(&*store, name), name, &bytes).unwrap();
        }
        assert_eq!(contents(&machine), contents(&unchanged));
    }
}

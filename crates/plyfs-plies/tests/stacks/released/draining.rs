use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use plyfs_core::{Access, Errno, Kind, Node, Rename, Result, tree};
use plyfs_crypto::Key;
use plyfs_plies::tower::{Ground, Plan, Tower};
use plyfs_testkit::{Machine, noise};

use super::{killed_in_rename, machine, plan_on, put_record, rig};
use crate::rig::Running;

/// Of each file, these bytes are punched before it goes.
const HOLE: std::ops::Range<usize> = 100..60_000;

const STACKS: [&str; 6] =
    ["r(.,.,.)", "e(x(.,.))", "e(e(.))", "e(m(.,r(.,.,.)))", "e(r(x(.,.),e(.),m(.,.)))", "e(m(e(.),e(.)))"];

fn fill(running: &Running) {
    running.write("d/large", 0, &noise(1, 70_000));
    running.write(&format!("d/e/{}", "long".repeat(50)), 0, b"small");
    running.link("d/large", "twin");
}

fn open(plan: Plan) -> Result<Running> {
    let mut ground = Ground::new(Key::filled(|key| key.fill(7)), [9; 16]);
    (ground.is_draining, ground.background) = (true, false);
    let tower = Tower::new(plan, ground);
    Ok(Running { top: tower.open()?, tower })
}

fn sorted(directory: &dyn Node) -> Result<Vec<plyfs_core::DirEntry>> {
    let mut entries = directory.list()?;
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

fn drain(directory: &dyn Node) -> Result<()> {
    for entry in sorted(directory)? {
        let node = directory.lookup(&entry.name)?.node;
        if entry.kind == Kind::Directory {
            drain(&*node).and_then(|()| directory.rmdir(&entry.name))?;
        } else {
            node.open(Access::Write)?.punch_hole(HOLE.start as u64, HOLE.len() as u64)?;
            directory.unlink(&entry.name)?;
        }
    }
    Ok(())
}

/// The length of every file, and its bytes outside the hole.
fn rest(directory: &dyn Node, path: &str, found: &mut BTreeMap<String, (u64, Vec<u8>)>) {
    for entry in directory.list().unwrap() {
        let (node, path) =
            (directory.lookup(&entry.name).unwrap().node, format!("{path}/{}", entry.name.display()));
        if entry.kind == Kind::Directory {
            rest(&*node, &path, found);
            continue;
        }
        let (file, mut bytes) = (node.open(Access::Read).unwrap(), vec![0; 20_000]);
        file.read_at(0, &mut bytes[..HOLE.start]).unwrap();
        file.read_at(HOLE.end as u64, &mut bytes[HOLE.start..]).unwrap();
        found.insert(path, (file.len().unwrap(), bytes));
    }
}

/// Kills a drain after each number of steps, and has another finish it.
fn kill_everywhere(text: &str, make: impl Fn() -> Machine) {
    let files = |machine: &Machine| {
        let mut found = BTreeMap::new();
        rest(&*open(plan_on(machine, text)).unwrap().top.root(), "", &mut found);
        found
    };
    let (whole, mut counts) = (files(&make()), Vec::new());
    for steps in 0.. {
        let mut machine = make();
        let running = open(plan_on(&machine, text)).unwrap();
        machine.kill_after(steps);
        let is_done = drain(&*running.top.root()).is_ok();
        assert!(is_done || machine.is_dead());
        machine.kill();
        running.abandon();
        machine.restart();

        let left = files(&machine);
        assert!(left.iter().all(|(path, file)| whole.get(path) == Some(file)), "{text}, after {steps} steps");
        // They go in order, and none is hidden before its turn.
        assert!(left.keys().eq(whole.keys().skip(whole.len() - left.len())), "{text}, after {steps} steps");
        counts.push(left.len());
        let running = open(plan_on(&machine, text)).unwrap();
        drain(&*running.top.root()).unwrap();
        assert_eq!(running.top.root().list().unwrap(), []);
        if is_done {
            break;
        }
    }
    assert!((0..=whole.len()).all(|count| counts.contains(&count)), "{text}: {counts:?}");
}

#[test]
fn a_kill_at_any_point_leaves_each_file_whole_or_gone() {
    for text in STACKS {
        kill_everywhere(text, || machine(text, fill));
    }
}

#[test]
fn a_rename_that_was_cut_short_stays_made_throughout() {
    for text in ["r(.,.,.)", "x(.,.,.)"] {
        for how in [Rename::Replace, Rename::NoReplace, Rename::Exchange] {
            (0..3).for_each(|done| kill_everywhere(text, || killed_in_rename(text, how, done).0));
        }
    }
}

#[test]
fn every_store_gets_its_room_back_and_nothing_else_can_be_changed() {
    for text in STACKS {
        let rig = rig(text, |running| running.write("f", 0, &noise(1, 400_000)));
        if text == STACKS[0] {
            put_record(&*plyfs_plies::folder::open(&rig.store(1), Access::Write).unwrap(), 0, 1, 2, &[]);
        }
        let pieces: Vec<_> = (0..crate::shapes::stores(text)).map(|store| rig.largest(store)).collect();
        let room = || pieces.iter().map(|piece| piece.metadata().unwrap().blocks()).collect::<Vec<_>>();
        let (before, running) = (room(), open(rig.plan(text)).unwrap());
        let file = running.node("f").open(Access::Write).unwrap();
        file.punch_hole(0, 400_000).unwrap();
        assert!(
            room().iter().zip(&before).all(|(now, before)| 4 * now < *before),
            "{:?} of {before:?}",
            room()
        );
        let refusals = [
            file.write_at(0, b"new").err(),
            file.set_len(0).err(),
            tree::open_or_create(&*running.top.root(), "new").err(),
        ];
        assert_eq!(refusals.map(|error| error.unwrap().errno()), [Errno::ROFS; 3]);
        running.unlink("f");
        assert!(pieces.iter().all(|piece| !piece.exists()));
    }
}

#[test]
fn a_directory_goes_only_when_it_is_empty_and_takes_no_strangers_file_with_it() {
    let rig = rig("r(.,.,.)", |running| running.write("d/f", 0, b"last"));
    let stranger = rig.store(2).join("d/stranger");
    std::fs::write(&stranger, b"not a piece").unwrap();
    let running = open(rig.plan(&rig.text)).unwrap();
    assert!(running.top.root().rmdir("d".as_ref()).unwrap_err().is(Errno::NOTEMPTY));
    drain(&*running.top.root()).unwrap();
    assert!(running.top.root().list().unwrap().is_empty() && stranger.exists());
}

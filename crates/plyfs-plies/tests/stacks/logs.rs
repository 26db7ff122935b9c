//! What a mirror's log spares a resync, and that a spoilt log or state costs no good copy.

use std::collections::BTreeMap;
use std::sync::Arc;

use plyfs_core::{Access, Node, PAGE, Rename, tree};
use plyfs_crypto::Key;
use plyfs_plies::health::Condition;
use plyfs_plies::tower::{Ground, Tower};
use plyfs_testkit::{Machine, noise, seeds};

use crate::membership::changes;
use crate::rig::Running;
use crate::shapes;

const PLAIN: &str = "m(.,.)";
const ENCRYPTED: &str = "e(m(.,.))";
/// Of a file that outweighs all else that a resync reads.
const LARGE: usize = 4 << 20;

type Contents = BTreeMap<String, String>;

fn create(text: &str) -> (Machine, Running) {
    let machine = Machine::new(2, 0);
    let running = Running::on(&machine, text, Access::Write, true).unwrap();
    (machine, running)
}

/// With every ply measured.
fn open(machine: &Machine, text: &str) -> Running {
    let stores = machine.stores();
    let mut ground = Ground::new(Key::filled(|key| key.fill(7)), [9; 16]);
    (ground.background, ground.stats) = (false, true);
    let tower = Tower::new(shapes::plan(text, Arc::new(move |index, _| Ok(stores[index].clone()))), ground);
    Running { top: tower.open().unwrap(), tower }
}

fn without<T>(machine: &Machine, store: usize, work: impl FnOnce() -> T) -> T {
    machine.unplug(store);
    let result = work();
    machine.plug(store);
    result
}

fn alone(machine: &Machine, text: &str, store: usize) -> Contents {
    without(machine, 1 - store, || Running::on(machine, text, Access::Read, false).unwrap().contents())
}

fn private(machine: &Machine, store: usize) -> Arc<dyn Node> {
    machine.stores()[store].private(Access::Read).unwrap()
}

/// How many entries one of the mirror's own directories has.
fn count(machine: &Machine, store: usize, name: &str) -> usize {
    let found = tree::optional(private(machine, store).lookup(name.as_ref())).unwrap();
    found.map_or(0, |found| found.node.list().unwrap().len())
}

/// Resyncs, and gives how many bytes that has read from the stores and written to them.
fn resync(machine: &Machine, text: &str) -> u64 {
    let running = open(machine, text);
    running.tower.catch_up().unwrap();
    assert_eq!(running.behind(), []);
    let figures = ["s0", "s1"].map(|name| running.tower.figures(name).unwrap());
    figures.iter().map(|figures| figures.read + figures.written).sum()
}

#[test]
fn what_a_renamed_folder_holds_is_neither_read_nor_written() {
    for text in [PLAIN, ENCRYPTED] {
        let (machine, running) = create(text);
        running.write("old/inner/large", 0, &noise(1, LARGE));
        drop(running);
        let expected = without(&machine, 1, || {
            let running = open(&machine, text);
            running.rename("old", "new/place", Rename::NoReplace).unwrap();
            running.rename("new/place/inner", "old", Rename::NoReplace).unwrap();
            running.contents()
        });
        let bytes = resync(&machine, text);
        assert!(bytes < LARGE as u64 / 4, "{text}: {bytes} bytes");
        assert_eq!(alone(&machine, text, 1), expected);
        assert_eq!(count(&machine, 1, "aside-0"), 0);
    }
}

/// Makes `files` and is killed after `steps` of one more write, all in one segment. Gives the calls of the recovery.
fn calls_after_a_kill(files: usize, steps: u32) -> u64 {
    let (mut machine, running) = create(PLAIN);
    (0..files).for_each(|index| running.write(&format!("d/{index}"), 0, b"content"));
    let file = running.node("d/0").open(Access::Write).unwrap();
    machine.kill_after(steps);
    assert!(file.write_at(0, &noise(1, 4 * PAGE)).is_err() || machine.is_dead());
    drop(file);
    running.abandon();
    machine.restart();

    let running = open(&machine, PLAIN);
    let calls = ["s0", "s1"].iter().map(|name| running.tower.figures(name).unwrap().calls).sum();
    assert_eq!(running.behind(), []);
    drop(running);
    let contents = alone(&machine, PLAIN, 0);
    assert_eq!(contents.len(), files + 2);
    assert_eq!(alone(&machine, PLAIN, 1), contents);
    calls
}

#[test]
fn recovery_after_a_kill_does_not_grow_with_the_tree() {
    for steps in [2, 6] {
        let [few, many] = [10, 1000].map(|files| calls_after_a_kill(files, steps));
        // The last checkpoint may lie a few files further back.
        assert!(many < few + 200, "{few} calls with 10 files, and {many} with 1000");
    }
}

#[test]
fn an_absence_of_more_eras_than_are_remembered_is_resynced_from_few_logs() {
    for (text, seed) in [PLAIN, ENCRYPTED].into_iter().flat_map(|text| seeds(2).map(move |seed| (text, seed)))
    {
        println!("seed {seed}, stack {text}");
        let (machine, running) = create(text);
        running.write("large", 0, &noise(1, LARGE));
        changes(&running, seed * 1000, 30);
        drop(running);
        without(&machine, 1, || {
            for round in 1..=110 {
                changes(&open(&machine, text), seed * 1000 + round, 3);
                assert!(count(&machine, 0, "changes-0") <= 26, "the logs are not joined");
            }
        });
        let (expected, bytes) = (alone(&machine, text, 0), resync(&machine, text));
        assert!(bytes < LARGE as u64, "{bytes} bytes");
        assert_eq!(alone(&machine, text, 1), expected);
        assert_eq!(count(&machine, 1, "aside-0"), 0);
        assert_eq!(count(&machine, 0, "changes-0"), 2, "only the spares stay");
    }
}

/// Store 1 has missed changes of every kind, and has the only good copy of one page.
fn stale_with_a_good_page() -> (Machine, Contents) {
    let (machine, running) = create(ENCRYPTED);
    running.write("rotten", 0, &noise(1, 100_000));
    ["edited", "gone", "d/moved"].into_iter().for_each(|name| running.write(name, 0, &noise(2, 20_000)));
    drop(running);
    let expected = without(&machine, 1, || {
        let running = open(&machine, ENCRYPTED);
        running.write("edited", 5000, &noise(3, 5000));
        running.unlink("gone");
        running.rename("d", "e", Rename::NoReplace).unwrap();
        running.write("new", 0, &noise(4, 9000));
        running.contents()
    });
    let root = machine.stores()[0].root();
    let entries = root.list().unwrap().into_iter().map(|entry| root.lookup(&entry.name).unwrap());
    let rotten = entries.max_by_key(|found| found.attr.size).unwrap().node;
    rotten.open(Access::Write).unwrap().write_at(5 * PAGE as u64 + 99, b"rot").unwrap();
    (machine, expected)
}

#[derive(Clone, Copy, Debug)]
enum Harm {
    Flip(u64),
    Cut(u64),
    Noise,
    Delete,
}

fn spoil(directory: &dyn Node, name: &std::ffi::OsStr, harm: Harm) {
    let file = directory.lookup(name).unwrap().node.open(Access::Write).unwrap();
    let len = file.len().unwrap();
    match harm {
        Harm::Flip(at) => {
            let mut byte = [0];
            file.read_at(at, &mut byte).and_then(|_| file.write_at(at, &[!byte[0]]))
        }
        Harm::Cut(at) => file.set_len(at),
        Harm::Noise => file.write_at(0, &noise(5, len as usize)),
        Harm::Delete => directory.unlink(name),
    }
    .unwrap();
}

fn harms(places: impl IntoIterator<Item = u64>) -> impl Iterator<Item = Harm> {
    places.into_iter().flat_map(|at| [Harm::Flip(at), Harm::Cut(at)]).chain([Harm::Noise, Harm::Delete])
}

/// Fails unless both stores end up with `expected`, each by itself.
fn assert_heals(machine: &Machine, expected: &Contents) {
    resync(machine, ENCRYPTED);
    assert_eq!(alone(machine, ENCRYPTED, 1), *expected);
    assert_eq!(open(machine, ENCRYPTED).contents(), *expected);
    assert_eq!(alone(machine, ENCRYPTED, 0), *expected);
}

#[test]
fn a_spoilt_log_costs_no_change_and_no_good_page() {
    for harm in harms((0..600).step_by(37)) {
        println!("{harm:?}");
        let (machine, expected) = stale_with_a_good_page();
        let logs = private(&machine, 0).lookup("changes-0".as_ref()).unwrap().node;
        logs.list().unwrap().iter().for_each(|entry| spoil(&*logs, &entry.name, harm));
        assert_heals(&machine, &expected);
    }
}

#[test]
fn a_store_with_a_spoilt_state_goes_by_its_other_slot_or_is_left_alone() {
    let (mut healed, mut left) = (0, 0);
    for store in 0..2 {
        for harm in harms([0, 3, 5, 20, 60, 8192, 8195, 8197, 8212, 8252]) {
            println!("store {store}, {harm:?}");
            let (machine, expected) = stale_with_a_good_page();
            spoil(&*private(&machine, store), "state-0".as_ref(), harm);
            let running = open(&machine, ENCRYPTED);
            if running.behind().contains(&(format!("s{store}"), Condition::Missing)) {
                let stored = |top| Running { top, tower: running.tower.clone() }.contents();
                let trees = || machine.stores().into_iter().map(stored).collect::<Vec<_>>();
                let before = trees();
                running.tower.catch_up().unwrap();
                assert_eq!(trees(), before);
                left += 1;
            } else {
                drop(running);
                assert_heals(&machine, &expected);
                healed += 1;
            }
        }
    }
    assert!(healed > 0 && left > 0, "{healed} healed, {left} left alone");
}

#[test]
fn a_store_that_was_changed_apart_is_merged_however_long_ago_that_was() {
    for has_taken_part in [true, false] {
        let (machine, running) = create(PLAIN);
        if has_taken_part {
            running.write("shared", 0, b"both have it");
        }
        drop(running);
        without(&machine, 0, || open(&machine, PLAIN).write("apart", 0, b"the only copy"));
        without(&machine, 1, || (0..110).for_each(|round| open(&machine, PLAIN).write("f", 0, &[round])));
        resync(&machine, PLAIN);
        for store in 0..2 {
            let contents = alone(&machine, PLAIN, store);
            assert!(contents.contains_key("/apart"), "has taken part: {has_taken_part}; {contents:?}");
        }
    }
}

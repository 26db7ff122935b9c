//! A crash excuses only the files that were in flight in it, and only until they have been recovered.

use std::sync::Arc;

use plyfs_core::{Access, Inspect, Node, PAGE, Ply, Rename, SetAttr, tree};
use plyfs_testkit::{Machine, noise, seeds};

use crate::{damage, entry, inspect, mount, names, read, start};

const SIZE: usize = 60_000;

fn write(ply: &dyn Ply, name: &str) {
    tree::open_or_create(&*ply.root(), name).unwrap().write_at(0, &noise(1, SIZE)).unwrap();
}

fn notes(machine: &Machine) -> Arc<dyn Node> {
    entry(&*machine.stores()[0].private(Access::Read).unwrap(), "notes")
}

type Harm = (&'static str, fn(&dyn plyfs_core::File) -> plyfs_core::Result<()>);
const HARMS: [Harm; 3] = [
    ("cut", |file| file.set_len(4 * PAGE as u64)),
    ("zeroed", |file| file.write_at(5 * PAGE as u64, &[0; PAGE])),
    ("beheaded", |file| file.write_at(0, &[0; PAGE])),
];

fn harm(machine: &Machine, name: &str, (_, harm): Harm) {
    harm(&*entry(&*machine.stores()[0].root(), name).open(Access::Write).unwrap()).unwrap();
}

#[track_caller]
fn assert_damaged(machine: &Machine, name: &str, case: &str) {
    let node = entry(&*mount(machine).root(), name);
    assert!(read(&*node).is_err_and(|error| error.is_damage()), "{case}");
    assert_ne!(damage(&*node, Inspect::Look), [], "{case}");
}

#[test]
fn damage_to_what_was_durable_shows_after_a_crash() {
    type Way = (&'static str, bool, fn(&dyn Ply));
    let ways: [Way; 8] = [
        ("settled", true, |ply| {
            write(ply, "f");
            ply.settle().unwrap();
        }),
        ("settled, then appended to", true, |ply| {
            write(ply, "f");
            ply.settle().unwrap();
            tree::open_or_create(&*ply.root(), "f").unwrap().write_at(SIZE as u64, &[1; 9000]).unwrap();
        }),
        ("settled while open", true, |ply| {
            let file = tree::open_or_create(&*ply.root(), "f").unwrap();
            file.write_at(0, &noise(1, SIZE)).and_then(|()| ply.settle()).unwrap();
            std::mem::forget(file);
        }),
        ("settled, then punched, refilled and appended to", true, |ply| {
            write(ply, "f");
            ply.settle().unwrap();
            let file = tree::open_or_create(&*ply.root(), "f").unwrap();
            file.punch_hole(4000, 9000).and_then(|()| file.write_at(4000, &[1; 9000])).unwrap();
            file.write_at(SIZE as u64, &[1]).unwrap();
        }),
        ("synced after its close", true, |ply| {
            write(ply, "f");
            entry(&*ply.root(), "f").open(Access::Read).unwrap().sync(true).unwrap();
        }),
        // A writer's seal follows its sync, so a power cut may take the seal.
        ("synced by its writer", false, |ply| {
            tree::write_durably(&*ply.root(), "f", &noise(1, SIZE)).unwrap()
        }),
        ("synced and still open", false, |ply| {
            let file = tree::open_or_create(&*ply.root(), "f").unwrap();
            file.write_at(0, &noise(1, SIZE)).and_then(|()| file.sync(false)).unwrap();
            std::mem::forget(file);
        }),
        ("looked at and then synced", false, |ply| {
            let file = tree::open_or_create(&*ply.root(), "f").unwrap();
            file.write_at(0, &noise(1, SIZE)).unwrap();
            entry(&*ply.root(), "f").attr().unwrap();
            file.sync(false).unwrap();
        }),
    ];
    for seed in seeds(20) {
        for ((way, outlives_power, make_durable), harming) in
            ways.iter().flat_map(|way| HARMS.map(|harm| (way, harm)))
        {
            // In a file that has had holes, a zeroed block is one more.
            if way.contains("punched") && harming.0 == "zeroed" {
                continue;
            }
            let mut machine = Machine::new(1, seed);
            let ply = mount(&machine);
            make_durable(&*ply);
            write(&*ply, "in-flight");
            machine.cut_power((*outlives_power && seed % 2 == 0).then_some(0));
            assert_ne!(names(&*notes(&machine)).len(), 0);
            harm(&machine, "f", harming);
            assert_damaged(&machine, "f", &format!("seed {seed}: {way}, {}", harming.0));
        }
    }
}

#[test]
fn recovery_keeps_what_a_power_cut_left_and_ends_the_excuse() {
    let mut torn = 0;
    for (seed, harming) in seeds(150).zip(HARMS.into_iter().cycle()) {
        let mut machine = Machine::new(1, seed);
        let ply = mount(&machine);
        write(&*ply, "f");
        ply.root().sync_entries().unwrap();
        machine.cut_power([0]);

        let ply = mount(&machine);
        let node = entry(&*ply.root(), "f");
        let (before, left) = (node.attr().unwrap(), read(&*node).unwrap());
        assert_eq!(before.size, left.len() as u64, "seed {seed}: `stat` tells a wrong size");
        assert_eq!(inspect(&*ply.root(), Inspect::Look).len(), 1);
        ply.settle().unwrap();
        assert_eq!(names(&*notes(&machine)).len(), 0);
        assert_eq!([inspect(&*ply.root(), Inspect::Look), inspect(&*node, Inspect::Look)], [[], []]);
        assert_eq!(node.attr().unwrap(), before);
        machine.cut_power([0]);
        assert!(read(&*entry(&*mount(&machine).root(), "f")).unwrap() == left, "seed {seed}");

        torn += usize::from(left != noise(1, SIZE));
        if left.len() > start(7) {
            harm(&machine, "f", harming);
            assert_damaged(&machine, "f", &format!("seed {seed}: {}", harming.0));
        }
    }
    assert_ne!(torn, 0);
}

#[test]
fn a_large_file_that_lost_its_first_block_in_flight_keeps_the_others() {
    let (mut machine, mut content) = (Machine::new(1, 0), noise(1, 1_100_000));
    let ply = mount(&machine);
    tree::open_or_create(&*ply.root(), "f").unwrap().write_at(0, &content).unwrap();
    machine.restart();
    harm(&machine, "f", HARMS[2]);
    content[..start(1)].fill(0);
    for _ in 0..2 {
        let ply = mount(&machine);
        assert!(read(&*entry(&*ply.root(), "f")).unwrap() == content);
        ply.settle().unwrap();
        assert_eq!(inspect(&*entry(&*ply.root(), "f"), Inspect::Look), []);
        machine.cut_power([0]);
    }
}

/// One period begins before the last has ended, so the pages of one file may have been written in both.
#[test]
fn a_file_without_its_first_block_may_have_the_marks_of_two_periods() {
    let mut machine = Machine::new(1, 0);
    let plies = [mount(&machine), mount(&machine)];
    write(&*plies[0], "f");
    write(&*plies[1], "g");
    machine.restart();
    let stored = |name| entry(&*machine.stores()[0].root(), name);
    let later = read(&*stored("g")).unwrap();
    stored("f").open(Access::Write).unwrap().write_at(5 * PAGE as u64, &later[5 * PAGE..]).unwrap();
    harm(&machine, "f", HARMS[2]);
    assert_eq!(read(&*entry(&*mount(&machine).root(), "f")).unwrap(), b"");
}

#[test]
fn only_an_authentic_note_excuses_a_file() {
    for at in 0..47 {
        let mut machine = Machine::new(1, 0);
        let ply = mount(&machine);
        write(&*ply, "f");
        machine.restart();
        harm(&machine, "f", HARMS[0]);
        let (notes, name) = (notes(&machine), names(&*notes(&machine)).remove(0));
        let mut forged = name.to_str().unwrap().to_owned();
        forged.replace_range(at..=at, if forged[at..].starts_with('a') { "q" } else { "a" });
        notes.rename(&name, &*notes, forged.as_ref(), Rename::NoReplace).unwrap();
        assert_damaged(&machine, "f", &forged);
    }
}

/// Its writer may still be at work, and its files on their way.
#[test]
fn a_note_that_was_copied_from_elsewhere_is_left_to_a_repair() {
    let mut machine = Machine::new(1, 0);
    let ply = mount(&machine);
    write(&*ply, "f");
    machine.restart();
    harm(&machine, "f", HARMS[0]);
    let (own, name) =
        (machine.stores()[0].private(Access::Write).unwrap(), names(&*notes(&machine)).remove(0));
    own.rename("notes".as_ref(), &*own, "original".as_ref(), Rename::NoReplace).unwrap();
    tree::write_durably(&*tree::subdirectory(&*own, "notes", Access::Write).unwrap(), &name, b"").unwrap();

    let (ply, stored) = (mount(&machine), || read(&*entry(&*machine.stores()[0].root(), "f")).unwrap());
    let before = stored();
    ply.settle().unwrap();
    assert!(stored() == before && names(&*notes(&machine)) == [name]);
    assert!(inspect(&*ply.root(), Inspect::Repair)[0].repair.is_some());
    assert_eq!(names(&*notes(&machine)).len(), 0);
    assert_eq!(read(&*entry(&*mount(&machine).root(), "f")).unwrap(), noise(1, SIZE)[..start(4)]);
}

#[test]
fn times_that_have_been_seen_stay_as_they_are() {
    for (size, ends) in
        [100, SIZE, 1_100_000].into_iter().flat_map(|size| (0..4).map(move |ends| (size, ends)))
    {
        let mut machine = Machine::new(1, 0);
        let ply = mount(&machine);
        tree::write_durably(&*ply.root(), "f", b"synced").unwrap();
        let (node, file) = (entry(&*ply.root(), "f"), tree::open_or_create(&*ply.root(), "f").unwrap());
        file.write_at(6, &noise(1, size)).unwrap();
        let chmod = SetAttr { mode: Some(0o600), ..SetAttr::default() };
        let seen = if ends & 1 == 0 { node.attr() } else { node.set_attr(&chmod) }.unwrap();
        if ends & 2 == 0 {
            file.sync(true).unwrap();
        }
        drop(file);
        drop(node.open(Access::Write).unwrap());
        node.open(Access::Read).unwrap().sync(true).unwrap();
        ply.settle().unwrap();
        machine.restart();
        assert_eq!(entry(&*mount(&machine).root(), "f").attr().unwrap(), seen, "{size} bytes");
    }
}

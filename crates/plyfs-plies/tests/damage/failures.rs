//! A store that fails one call, at each moment in turn.

use std::sync::Arc;

use plyfs_core::{Access, Inspect, Ply, tree};
use plyfs_crypto::{Cipher, Key};
use plyfs_plies::encrypt;
use plyfs_testkit::{Machine, noise};

use crate::{Volume, entry, names};

/// With the cipher that syncs before it seals.
fn open(machine: &Machine) -> Arc<dyn Ply> {
    let options = Volume::new(Cipher::named("deterministic").unwrap(), true).options;
    encrypt::over(machine.stores().remove(0), &Key::filled(|key| key.fill(7)), options)
}

#[test]
fn a_sync_that_fails_after_a_close_is_reported_once_by_the_next_sync_and_the_next_settling() {
    let mut reported = 0;
    for calls in 0..30 {
        let machine = Machine::new(1, 0);
        let ply = open(&machine);
        tree::write_durably(&*ply.root(), "f", b"synced").unwrap();
        let file = entry(&*ply.root(), "f").open(Access::Write).unwrap();
        file.write_at(6, &noise(1, 9000)).unwrap();
        machine.fail_after(0, calls);
        drop(file);
        if machine.refusals() == 0 {
            break;
        }
        let sync = || entry(&*ply.root(), "f").open(Access::Read).unwrap().sync(false).is_err();
        let lost = ply.settle().is_err();
        assert_eq!([ply.settle().is_err(), sync(), sync()], [false, lost, false]);
        reported += usize::from(lost);
    }
    assert_ne!(reported, 0);
}

#[test]
fn an_unreadable_side_file_costs_neither_the_listing_nor_its_name() {
    let (long, mut machine) = ("n".repeat(200), Machine::new(1, 0));
    for name in [&*long, "short"] {
        tree::write_durably(&*open(&machine).root(), name, b"").unwrap();
    }
    for calls in 0..16 {
        let top = open(&machine).root();
        machine.fail_after(0, calls);
        assert!(top.list().map_or(true, |entries| entries.iter().any(|entry| entry.name == *long)));
        machine.restart();
    }
    let top = open(&machine).root();
    machine.spoil_sectors(0);
    assert_eq!(top.list().unwrap().len(), 2);
    assert_eq!(top.inspect(Inspect::Repair, None).unwrap().len(), 1);
    machine.restart();
    assert_eq!(names(&*open(&machine).root()), [&*long, "short"]);
}

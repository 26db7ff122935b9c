//! The encrypt ply, through the crash suite.

use std::sync::Arc;
use std::time::Duration;

use plyfs_core::{File, Ply, tree};
use plyfs_crypto::{CIPHERS, Key};
use plyfs_plies::encrypt;
use plyfs_testkit::{Machine, Trial, survive};

fn every_cipher(trial: Trial, settle_period: Duration) {
    let key = Key::filled(|key| key.fill(7));
    for cipher in CIPHERS {
        let mut options = encrypt::Options::default();
        (options.cipher, options.settle_period) = (cipher, settle_period);
        let tally = survive(trial.clone(), |stores, _| Ok(encrypt::over(stores[0].clone(), &key, options)));
        println!("{}, periods of {settle_period:?}: {tally:?}", cipher.name);
    }
}

#[test]
fn periods_that_only_settling_ends() {
    every_cipher(Trial { seeds: 60, ..Trial::default() }, Duration::ZERO);
}

/// The periods are so short that their ends race with the calls that follow, as recovery does.
#[test]
fn periods_that_end_in_the_background() {
    every_cipher(Trial::default(), Duration::from_micros(100));
}

#[test]
fn periods_that_outlast_the_process() {
    every_cipher(Trial::default(), Duration::from_secs(3600));
}

#[test]
fn files_with_a_spare_id() {
    let (key, mut options) = (Key::filled(|key| key.fill(7)), encrypt::Options::default());
    options.settle_period = Duration::ZERO;
    let trial = Trial { large_files: true, seeds: 4, ..Trial::default() };
    println!("{:?}", survive(trial, |stores, _| Ok(encrypt::over(stores[0].clone(), &key, options))));
}

#[test]
fn a_disk_with_no_journal_costs_nothing_that_was_synced() {
    every_cipher(Trial { no_journal: true, seeds: 8, ..Trial::default() }, Duration::ZERO);
}

/// Opens the one file of an encrypted store.
fn mount(machine: &Machine) -> (Arc<dyn File>, Arc<dyn Ply>) {
    let mut options = encrypt::Options::default();
    options.settle_period = Duration::ZERO;
    let ply = encrypt::over(machine.stores().remove(0), &Key::filled(|key| key.fill(7)), options);
    (tree::open_or_create(&*ply.root(), "file").unwrap(), ply)
}

/// A cut can keep a new page but the old length, which leaves the start of that page after the last block.
/// Random work seldom goes on to lose just the clearing of it.
#[test]
fn what_one_power_cut_leaves_past_the_end_survives_no_second() {
    for seed in 0..300 {
        let mut machine = Machine::new(1, seed);
        let (file, _) = mount(&machine);
        file.write_at(0, &[1; 5000]).and_then(|()| file.sync(false)).unwrap();
        for len in [5000, 15_000] {
            let (file, _) = mount(&machine);
            file.write_at(file.len().unwrap(), &vec![2; len]).unwrap();
            machine.cut_power([0]);
        }
        assert_starts_with_ones(&machine);
    }
}

/// Reads all of the file.
fn assert_starts_with_ones(machine: &Machine) {
    let mut bytes = [0; 40_000];
    mount(machine).0.read_at(0, &mut bytes).unwrap();
    assert_eq!(bytes[..5000], [1; 5000]);
}

/// A new file skips the syncs that order its changes, but only until something has made it durable.
#[test]
fn settling_protects_a_new_file_that_is_still_open() {
    let changes: [fn(&dyn File); 3] = [
        |file| file.write_at(20_000, &[2; 20_000]).unwrap(),
        |file| file.set_len(10_000).unwrap(),
        |file| file.punch_hole(5000, 12_000).unwrap(),
    ];
    for (seed, change) in (0..90).zip(changes.iter().cycle()) {
        let mut machine = Machine::new(1, seed);
        let (file, ply) = mount(&machine);
        file.write_at(0, &[1; 20_000]).unwrap();
        ply.settle().unwrap();
        change(&*file);
        drop(file);
        machine.cut_power([0]);
        assert_starts_with_ones(&machine);
    }
}

#[test]
#[should_panic(expected = "broken promise")]
fn a_disk_that_ignores_syncs_is_found_out() {
    every_cipher(Trial { ignore_syncs: true, ..Trial::default() }, Duration::ZERO);
}

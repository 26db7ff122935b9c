//! The machine's faults are as described, and a bare store passes the crash suite unless its disk lies.

use std::collections::BTreeSet;
use std::sync::Arc;

use plyfs_core::{Errno, File, PAGE, tree};
use plyfs_testkit::{Layout, Machine, Trial, survive};

fn open(machine: &Machine, store: usize) -> Arc<dyn File> {
    tree::open_or_create(&*machine.stores()[store].root(), "file").unwrap()
}

/// The first byte of each page.
fn pages(file: &dyn File) -> Vec<u8> {
    let mut bytes = vec![0; file.len().unwrap() as usize];
    file.read_at(0, &mut bytes).unwrap();
    bytes.into_iter().step_by(PAGE).collect()
}

#[test]
fn a_bare_store_survives() {
    let tally = survive(Trial::default(), |stores, _| Ok(stores[0].clone()));
    assert!(tally.kills > 0 && tally.power_cuts > 0 && tally.failures > 0, "{tally:?}");
    assert_eq!(tally.unreadable, 0);
}

#[test]
#[should_panic(expected = "no fault to explain it")]
fn a_stack_with_no_redundancy_does_not_survive_a_missing_store() {
    let layout = Layout::Mirror(vec![Layout::Store; 2]);
    survive(Trial { layout, ..Trial::default() }, |stores, _| Ok(stores[0].clone()));
}

/// The report of a trial that a bare store fails.
fn report(trial: Trial) -> String {
    let failure = std::panic::catch_unwind(|| survive(trial, |stores, _| Ok(stores[0].clone())));
    *failure.unwrap_err().downcast().unwrap()
}

#[test]
fn a_failure_shrinks_to_a_few_steps_that_repeat_it() {
    let report = report(Trial { ignore_syncs: true, ..Trial::default() });
    let (_, steps) = report.split_once("PLYFS_STEPS=").unwrap();
    assert!(steps.split(',').count() <= 6, "{report}");
    for part in ["fail 5 times of 5", "\nsync ", "\n== power cut"] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn a_store_that_loses_power_alone_has_to_be_opened_again() {
    let mut machine = Machine::new(2, 0);
    let (ports, files) = (machine.ports(), [open(&machine, 0), open(&machine, 1)]);
    files[0].write_at(0, &[1]).and_then(|()| files[0].sync(false)).unwrap();
    machine.power_cycle(0);
    assert!(files[0].len().is_err() && files[1].len().is_ok());
    assert_eq!(tree::read_small(&*ports.open(0).root(), "file", 9).unwrap(), [1]);
}

#[test]
fn a_device_remembers_what_a_living_process_has_saved() {
    let mut machine = Machine::new(1, 0);
    let device = machine.device(0);
    machine.kill_after(1);
    assert!(device.save("name", b"first").is_ok() && device.save("name", b"second").is_err());
    machine.cut_power([0]);
    assert_eq!([0, 1].map(|index| machine.device(index).load("name")), [Some(b"first".to_vec()), None]);
}

#[test]
fn a_power_cut_leaves_any_mixture_of_pages_and_lengths_in_each_store() {
    let mut seen = BTreeSet::new();
    let mut stores_differed = false;
    for seed in 0..300 {
        let mut machine = Machine::new(2, seed);
        for file in [open(&machine, 0), open(&machine, 1)] {
            file.write_at(0, &[1; PAGE]).unwrap();
            file.sync(false).unwrap();
            file.write_at(0, &[2; 2 * PAGE]).unwrap();
            file.write_at(0, &[3; PAGE]).unwrap();
        }
        machine.restart();
        assert_eq!(pages(&*open(&machine, 0)), [3, 2], "a kill loses nothing");
        machine.cut_power(0..2);
        stores_differed |= pages(&*open(&machine, 0)) != pages(&*open(&machine, 1));
        seen.insert(pages(&*open(&machine, 0)));
    }
    let expected = (1..=3).flat_map(|first| [vec![first], vec![first, 0], vec![first, 2]]);
    assert_eq!(seen, expected.collect());
    assert!(stores_differed);
}

#[test]
fn a_power_cut_loses_the_last_changes_to_names() {
    let survivors = |seed| {
        let mut machine = Machine::new(1, seed);
        let root = machine.stores()[0].root();
        tree::open_or_create(&*root, "a").unwrap().sync(false).unwrap();
        ["b", "c"].into_iter().for_each(|name| drop(tree::open_or_create(&*root, name).unwrap()));
        machine.cut_power([0]);
        let entries = machine.stores()[0].root().list().unwrap();
        entries.into_iter().map(|entry| entry.name.into_string().unwrap()).collect::<String>()
    };
    assert_eq!((0..50).map(survivors).collect::<BTreeSet<_>>(), ["a", "ab", "abc"].map(String::from).into());
}

#[test]
fn faults_tear_a_write_at_a_page_edge_and_the_dead_stay_dead() {
    type Fault = fn(&Machine);
    let faults: [(Fault, Errno); 4] = [
        (|machine| machine.kill_after(2), Errno::IO),
        (|machine| machine.fail_after(0, 3), Errno::IO),
        (|machine| machine.unplug_after(0, 2), Errno::IO),
        (|machine| machine.fill(0, 2), Errno::NOSPC),
    ];
    for (fault, errno) in faults {
        let mut machine = Machine::new(1, 0);
        let file = open(&machine, 0);
        fault(&machine);
        assert_eq!(file.write_at(100, &[1; 3 * PAGE]).unwrap_err().errno(), errno);
        machine.restart();
        machine.plug(0);
        assert!(file.set_len(0).is_err());
        assert_eq!(open(&machine, 0).len().unwrap(), 2 * PAGE as u64);
    }
}

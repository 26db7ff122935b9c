use std::fs;

use plyfs_core::{Access, Errno, Inspect, NewNode, Rename, Seek, SetAttr, SetXattr, tree};
use plyfs_plies::folder;
use plyfs_plies::health::Condition;
use plyfs_testkit::noise;

use super::{change, contents, crash, found, killed_in_rename, machine, put_record, rig};
use crate::healing::{DAMAGE, fill, put};
use crate::rig::{Rig, Running};
use crate::shapes;

fn set_record(rig: &Rig, member: usize, flags: u64, absences: &[u64]) {
    let store = folder::open(&rig.store(member), Access::Write).unwrap();
    put_record(&*store, 0, member as u64, flags, absences);
}

#[test]
fn every_stack_reads_whole_and_takes_no_change() {
    let stacks =
        ["r(.,.,.)", "x(.,.)", "e(e(.))", "e(m(.,r(.,.,.)))", "r(x(.,.),e(.),m(.,.))", "e(m(e(.),.))"];
    for text in stacks {
        let rig = rig(text, fill);
        let running = rig.open();
        assert_eq!((running.contents(), running.behind()), (contents(fill), vec![]));
        assert_eq!(rig.check(Inspect::Look), []);
        let (directory, file, name) = (running.node("d"), running.node("d/large"), "large".as_ref());
        let refusals = [
            directory.create("new".as_ref(), &NewNode::symlink(name)).err(),
            directory.unlink(name).err(),
            running.rename("d/large", "moved", Rename::Replace).err(),
            file.open(Access::Write).err(),
            file.set_attr(&SetAttr { mode: Some(0), ..SetAttr::default() }).err(),
            file.set_xattr("user.k".as_ref(), b"w", SetXattr::Any).err(),
        ];
        assert_eq!(refusals.map(|error| error.unwrap().errno()), [Errno::ROFS; 6]);
    }
}

#[test]
fn any_stores_that_are_enough_will_do_and_too_few_are_named() {
    let rig = rig("R(.,.,.,.,.)", fill);
    let expected = rig.open().contents();
    for away in (0..5).flat_map(|first| (first..5).map(move |second| [first, second])) {
        assert_eq!(rig.without(&away).open().contents(), expected, "without {away:?}");
    }
    let error = rig.without(&[0, 2, 3]).try_open(Access::Read, false).err().unwrap();
    assert!(error.is(Errno::NODEV) && error.to_string().contains("`s2` is missing"), "{error}");

    for (from, to) in [(0, 9), (1, 0), (9, 1)] {
        fs::rename(rig.store(from), rig.store(to)).unwrap();
    }
    let running = rig.without(&[]).open();
    assert_eq!((running.behind().len(), running.contents()), (2, expected));
}

#[test]
fn a_store_that_is_wiped_while_in_use_is_read_around() {
    let rig = rig("e(r(.,.,.))", fill);
    let running = rig.open();
    fs::remove_dir_all(rig.store(0)).unwrap();
    assert_eq!(
        (running.contents(), running.behind()),
        (contents(fill), vec![("s0".into(), Condition::Failed)])
    );
}

#[test]
fn a_stale_store_is_not_read() {
    for is_marked in [false, true] {
        let rig = rig("r(.,.,.)", fill);
        put(&rig.largest(0), 4096, b"older");
        fs::write(rig.store(0).join("deleted since"), b"").unwrap();
        if is_marked {
            set_record(&rig, 0, 2, &[])
        } else {
            set_record(&rig, 1, 0, &[0])
        }
        let running = rig.open();
        assert_eq!(
            (running.contents(), running.behind()),
            (contents(fill), vec![("s0".into(), Condition::Stale)])
        );
        let error = rig.without(&[2]).try_open(Access::Read, false).err().unwrap();
        assert!(error.to_string().contains("`s0` is stale"), "{error}");
    }
}

#[test]
fn of_stores_that_diverged_the_preferred_side_is_read_and_the_other_keeps_its_files() {
    for (winner, kept, lost) in [("s0", "/first", "/second"), ("s3", "/second", "/first")] {
        let rig = rig("R(.,.,.,.)", fill);
        for (member, name, away) in
            [(0, "first", [2, 3]), (1, "first", [2, 3]), (2, "second", [0, 1]), (3, "second", [0, 1])]
        {
            fs::write(rig.store(member).join(name), b"").unwrap();
            set_record(&rig, member, 0, &away);
        }
        assert!(rig.try_open(Access::Read, false).err().unwrap().is(Errno::UCLEAN));
        let prefer = || shapes::tower(rig.plan(&rig.text), Access::Write, false).prefer(&[("R0", winner)]);
        assert_eq!([prefer().unwrap(), prefer().unwrap()], [Some(0), None]);
        let mut shown = rig.open().contents();
        assert!(shown.remove(kept).is_some());
        assert_eq!(shown, contents(fill));
        let loser = rig.store(if winner == "s0" { 2 } else { 0 });
        assert!(loser.join(&lost[1..]).exists() && loser.join(".plyfs/plies/state-0.lost").exists());
    }
}

#[test]
fn any_damage_to_one_store_is_read_around_and_reported() {
    for text in ["e(r(.,.,.))", "e(R(.,.,.,.))", "r(e(.),e(.),e(.))", "e(x(m(.,.),m(.,.)))"] {
        let expected = contents(fill);
        for (store, (name, damage)) in
            [0, 2].into_iter().flat_map(|store| DAMAGE.map(|damage| (store, damage)))
        {
            println!("{name} in store {store}");
            let rig = rig(text, fill);
            damage(&rig.largest(store));
            assert_eq!(rig.open().contents(), expected);
            assert_ne!(rig.check(Inspect::Look), []);
        }
    }
}

#[test]
fn every_store_may_have_lost_another_page() {
    for text in ["e(r(.,.,.))", "r(e(.),e(.),e(.))"] {
        let rig = rig(text, fill);
        (0..3).for_each(|store| put(&rig.largest(store), (3 + 4 * store as u64) * 4096 + 50, b"rot"));
        assert_eq!(rig.open().contents(), contents(fill));
        for store in ["`s0`", "`s1`", "`s2`"].iter().filter(|_| text.starts_with('e')) {
            assert!(rig.check(Inspect::Look).iter().any(|finding| finding.problem.contains(store)));
        }
    }
}

#[test]
fn a_file_that_too_many_stores_have_lost_stays_in_sight() {
    let rig = rig("x(.,.)", fill);
    fs::remove_file(rig.largest(0)).unwrap();
    assert!(rig.open().node("d/large").open(Access::Read).err().unwrap().is_damage());
    assert_ne!(rig.check(Inspect::Look), []);
}

#[test]
fn the_objects_of_an_upgrade_are_hidden() {
    let rig = rig("r(.,.,.)", fill);
    (0..3).for_each(|store| fs::create_dir(rig.store(store).join("plyfs.objects")).unwrap());
    assert_eq!(rig.open().contents(), contents(fill));
    assert!(rig.open().top.root().lookup("plyfs.objects".as_ref()).is_err());
}

#[test]
fn the_changes_that_every_journal_has_are_laid_over_the_pieces() {
    let (text, old) = ("r(.,.,.)", noise(1, 3 * 8192));
    let machine = machine(text, |running| running.write("f", 0, &old));
    for (store, byte) in machine.stores().into_iter().zip([1, 2, 3]) {
        let mut entries = vec![change(&*store, "f", 1..2, (4, &[byte; 4096]), 5 * 8192)];
        entries.extend((byte < 3).then(|| change(&*store, "f", 0..0, (0, &[9; 4096]), 5 * 8192)));
        crash(&*store, &entries);
        // A file was being made.
        if byte == 1 {
            tree::write_durably(&*store.root(), "new", b"").unwrap();
        }
    }
    let expected = [&old[..8192], &[0; 8192], &old[2 * 8192..], &[0; 8192], &[1; 4096], &[2; 4096]].concat();
    let running = Running::on(&machine, text, Access::Read, false).unwrap();
    assert_eq!(running.contents(), contents(|running| running.write("f", 0, &expected)));
    let file = running.node("f").open(Access::Read).unwrap();
    assert_eq!(file.seek(3 * 8192, Seek::Data).unwrap(), Some(4 * 8192));
    assert_eq!(file.seek(0, Seek::Hole).unwrap(), Some(3 * 8192));
    assert_eq!(file.seek(4 * 8192, Seek::Hole).unwrap(), Some(5 * 8192));
}

#[test]
fn a_rename_that_a_kill_has_cut_short_reads_as_made() {
    for text in ["r(.,.,.)", "x(.,.,.)", "x(e(.),e(.),.)"] {
        for how in [Rename::Replace, Rename::NoReplace, Rename::Exchange] {
            for done in 0..=3 {
                let (machine, renamed) = killed_in_rename(text, how, done);
                let running = Running::on(&machine, text, Access::Read, false).unwrap();
                assert_eq!(running.contents(), contents(renamed), "{text}, {how:?} on {done}");
            }
        }
    }
}

#[test]
fn an_exchange_that_was_cut_short_pairs_no_pieces_of_two_files_in_a_copy_of_the_stores() {
    let text = "x(.,.,.)";
    let (machine, renamed) = killed_in_rename(text, Rename::Exchange, 1);
    for store in machine.stores() {
        for (directory, name) in [("d", "a"), ("e", "b")] {
            let directory = found(&*store, directory);
            let piece = tree::read_small(&*directory, name, 1 << 20).unwrap();
            tree::write_durably(&*directory, "copy", &piece).unwrap();
            directory.rename("copy".as_ref(), &*directory, name.as_ref(), Rename::Replace).unwrap();
        }
    }
    assert_eq!(Running::on(&machine, text, Access::Read, false).unwrap().contents(), contents(renamed));
}

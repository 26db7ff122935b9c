//! Stores that leave, return, diverge, and are added, replaced and removed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use plyfs_core::{Access, Errno, Inspect, Rename, SetAttr, SetXattr};
use plyfs_plies::health::Condition;
use plyfs_testkit::{noise, seeds};

use crate::rig::{Rig, Running};
use crate::shapes;

/// One random change among a few names, so that they meet often. Many are refused, which is no matter.
fn change(running: &Running, seed: u64) {
    let dice = noise(seed, 8);
    let path = |roll: u8| ["a", "b", "c", "p/a", "p/b", "q/a", "q/r/a", "q/r/b"][roll as usize % 8];
    let ((from, name), (to, new_name)) = (running.at(path(dice[1])), running.at(path(dice[2])));
    let (offset, len) = (u64::from(dice[3]) * 300, 1 + usize::from(dice[4]) * 90);
    let node = from.lookup(name).map(|found| found.node);
    let result = match dice[0] % 12 {
        0..4 => return running.write(path(dice[1]), offset, &noise(seed, len)),
        4 => from.unlink(name),
        5 => from.rename(name, &*to, new_name, Rename::Replace),
        6 => node.and_then(|node| to.link(new_name, &*node)).map(drop),
        7 => node.and_then(|node| node.open(Access::Write)?.set_len(offset)),
        8 => node.and_then(|node| node.open(Access::Write)?.punch_hole(offset, len as u64)),
        9 => node
            .and_then(|node| {
                node.set_attr(&SetAttr {
                    mode: Some(0o600 | u32::from(dice[3] & 0o77)),
                    ..SetAttr::default()
                })
            })
            .map(drop),
        10 => node.and_then(|node| node.set_xattr("user.k".as_ref(), &dice, SetXattr::Any)),
        _ => running.top.root().rename("p".as_ref(), &*running.top.root(), "q".as_ref(), Rename::Exchange),
    };
    assert!(
        result.as_ref().err().is_none_or(|error| error.is(Errno::NOENT) || error.is(Errno::EXIST)),
        "{result:?}"
    );
}

pub fn changes(running: &Running, seed: u64, count: u64) {
    (0..count).for_each(|step| change(running, seed * 1000 + step));
}

#[test]
fn a_store_that_was_away_is_not_believed_and_then_catches_up() {
    for (text, seed) in ["m(.,.)", "e(m(.,.,.))", "m(e(.),e(.))"]
        .into_iter()
        .flat_map(|text| seeds(2).map(move |seed| (text, seed)))
    {
        let rig = Rig::new(text);
        changes(&rig.open(), seed, 40);
        for away in 0..shapes::stores(text) {
            let running = rig.without(&[away]).open();
            changes(&running, seed + 10 * (away as u64 + 1), 25);
            let expected = running.contents();
            drop(running);

            let running = rig.without(&[]).open();
            assert_eq!(
                running.behind().iter().map(|member| member.1).collect::<Vec<_>>(),
                [Condition::Stale]
            );
            assert_eq!(running.contents(), expected);
            running.tower.catch_up().unwrap();
            assert_eq!(running.behind(), []);
            drop(running);
            assert_eq!(rig.check(Inspect::Look), []);
            assert_eq!(
                rig.without(&[(away + 1) % shapes::stores(text)])
                    .try_open(Access::Read, false)
                    .unwrap()
                    .contents(),
                expected
            );
        }
    }
}

#[test]
fn a_store_returns_by_itself_while_files_are_being_changed() {
    for text in ["e(m(.,.))", "e(m(.,.,.))"] {
        let rig = Rig::new(text);
        let running = rig.without(&[0]).try_open(Access::Write, true).unwrap();
        running.write("held", 0, &noise(3, 3 << 20));
        let (held, done) = (running.node("held").open(Access::Write).unwrap(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..).take_while(|_| !done.load(Ordering::Relaxed)).for_each(|seed| change(&running, seed))
            });
            scope.spawn(|| {
                (0..)
                    .take_while(|_| !done.load(Ordering::Relaxed))
                    .for_each(|n| held.write_at(n * 7919 % (3 << 20), &noise(n, 99)).unwrap())
            });
            rig.without(&[]);
            let started = Instant::now();
            while !running.behind().is_empty() && started.elapsed() < Duration::from_secs(60) {
                std::thread::sleep(Duration::from_millis(20));
            }
            done.store(true, Ordering::Relaxed);
        });
        held.write_at(5, b"through a handle from before").unwrap();
        drop(held);
        let expected = running.contents();
        assert_eq!(running.behind(), []);
        drop(running);
        assert_eq!(rig.check(Inspect::Look), []);
        assert_eq!(rig.without(&[1]).open().contents(), expected);
    }
}

#[test]
fn catching_up_writes_only_what_changed() {
    for text in ["e(m(.,.))", "e(m(.,.,.))"] {
        let rig = Rig::new(text);
        ["a", "b"].into_iter().for_each(|name| rig.open().write(name, 0, &noise(4, 2 << 20)));
        rig.without(&[1]).open().write("b", 1 << 20, &[1; 9000]);
        let running = rig.without(&[]).open();
        running.tower.catch_up().unwrap();
        let copied = running.tower.members(&format!("{}2", &text[2..3]))[1].copied;
        assert!((1..=4 * 4096).contains(&copied), "{copied}");
    }
}

#[test]
fn a_store_that_is_wiped_while_in_use_is_left_out() {
    let rig = Rig::new("e(m(.,.))");
    let running = rig.open();
    changes(&running, 6, 30);
    std::fs::remove_dir_all(rig.store(0)).unwrap();
    changes(&running, 7, 30);
    let expected = running.contents();
    assert_eq!(running.behind(), [("s0".into(), Condition::Failed)]);
    drop(running);
    assert_eq!(rig.open().contents(), expected);
}

#[test]
fn stores_that_diverged_merge_and_the_preferred_keeps_its_names() {
    for (preferred, winner, loser) in [("s0", "5 bytes", "10 bytes"), ("s1", "10 bytes", "5 bytes")] {
        let rig = Rig::new("e(m(.,.))");
        ["same", "gone", "d/both"].into_iter().for_each(|path| rig.open().write(path, 0, b"start"));
        rig.without(&[0]).open().write("d/both", 0, b"the second");
        rig.open().write("only/second", 0, b"x");
        rig.without(&[1]).open().write("d/both", 0, b"first");
        rig.open().unlink("gone");
        let behind = rig.without(&[]).try_open(Access::Read, false).unwrap().behind();
        assert_eq!(behind.iter().map(|member| member.1).collect::<Vec<_>>(), [Condition::Diverged]);

        let tower = shapes::tower(rig.plan(&rig.text), Access::Write, false);
        assert_eq!(tower.prefer(&[("m2", preferred)]).unwrap(), Some(1));
        rig.open().tower.catch_up().unwrap();
        for away in 0..2 {
            let mut contents = rig.without(&[away]).try_open(Access::Read, false).unwrap().contents();
            let aside: Vec<_> = contents.extract_if(.., |path, _| path.contains("(conflict")).collect();
            assert!(aside.len() == 1 && aside[0].1.contains(loser) && contents["/d/both"].contains(winner));
            assert_eq!(
                contents.into_keys().collect::<Vec<_>>(),
                ["", "/d", "/d/both", "/only", "/only/second", "/same"]
            );
        }
    }
}

#[test]
fn a_merge_keeps_files_that_are_named_like_litter() {
    let rig = Rig::new("m(.,.)");
    rig.open().write("d/._both", 0, b"start");
    ["d/._both", "d/.Trash/only", ".directory"]
        .into_iter()
        .for_each(|path| rig.without(&[0]).open().write(path, 0, b"the second"));
    rig.without(&[1]).open().write("first", 0, b"x");
    let tower = shapes::tower(rig.without(&[]).plan(&rig.text), Access::Write, false);
    assert_eq!(tower.prefer(&[("m0", "s0")]).unwrap(), Some(0));
    rig.open().tower.catch_up().unwrap();
    let contents = rig.without(&[1]).open().contents();
    assert!(
        ["/d/._both", "/d/.Trash/only", "/.directory"]
            .iter()
            .all(|path| contents[*path].contains("10 bytes"))
    );
}

#[test]
fn a_lone_store_gains_a_copy_while_in_use_and_can_then_go() {
    let mut rig = Rig::new("e(.)");
    let running = rig.open();
    changes(&running, 8, 60);
    running.write("held", 0, b"before");
    let held = running.node("held").open(Access::Write).unwrap();

    rig.text = "e(m(.,.))".into();
    running.tower.replan(rig.plan(&rig.text));
    running.tower.add("m2", 1).unwrap();
    assert!(running.tower.remove("m2", "s0").unwrap_err().is(Errno::BUSY));
    running.tower.catch_up().unwrap();
    running.tower.remove("m2", "s0").unwrap();
    held.write_at(6, b" and after").unwrap();
    drop(held);
    changes(&running, 9, 30);
    let expected = running.contents();
    drop(running);

    // Even by the old plan, the store that was removed is known to be stale.
    let running = rig.open();
    assert_eq!((running.behind().len(), running.contents()), (1, expected));
}

#[test]
fn a_lost_store_is_rebuilt_elsewhere_and_an_interrupted_rebuild_resumes() {
    let rig = Rig::new("e(m(.,.))");
    changes(&rig.open(), 10, 80);
    std::fs::remove_dir_all(rig.store(1)).unwrap();
    std::fs::create_dir(rig.store(1)).unwrap();
    let running = rig.open();
    let expected = running.contents();
    running.tower.replace("m2", 1).unwrap();
    drop(running);

    assert!(rig.without(&[0]).try_open(Access::Read, false).is_err());
    rig.without(&[]).open().tower.catch_up().unwrap();
    assert_eq!(rig.without(&[0]).open().contents(), expected);
}

#[test]
fn a_store_that_was_changed_apart_is_known_by_one_that_joined_meanwhile() {
    for changed_apart in [false, true] {
        let mut rig = Rig::new("m(.,.)");
        let running = rig.without(&[1]).open();
        running.tower.replan(rig.plan("m(.,.,.)"));
        running.tower.add("m0", 2).unwrap();
        running.tower.catch_up().unwrap();
        running.write("f", 0, b"on the first and the new");
        drop(running);
        if changed_apart {
            rig.without(&[0]).open().write("g", 0, b"on the second");
        }
        rig.text = "m(.,.,.)".into();
        for away in [&[][..], &[0]] {
            let behind = rig.without(away).try_open(Access::Read, false).unwrap().behind();
            assert_eq!(behind.iter().any(|member| member.1 == Condition::Diverged), changed_apart);
        }
        let running = rig.without(&[1]).open();
        rig.without(&[]);
        running.tower.catch_up().unwrap();
        assert_eq!(running.behind(), []);
        assert!((0..3).all(|store| rig.store(store).join("f").exists()
            && rig.store(store).join("g").exists() == changed_apart));
    }
}

#[test]
fn a_store_cannot_be_added_twice() {
    let running = Rig::new("m(.,.)").open();
    assert!(running.tower.add("m0", 0).unwrap_err().is(Errno::INVAL));
    assert_eq!(running.behind(), []);
}

#[test]
fn open_files_let_go_of_a_store_that_has_gone() {
    for text in ["m(.,.)", "m(e(.),e(.))"] {
        let rig = Rig::new(text);
        let running = rig.open();
        running.write("held", 0, b"open");
        let held = running.node("held").open(Access::Write).unwrap();
        let descriptors = || {
            let all = std::fs::read_dir("/proc/self/fd").unwrap();
            let paths = all.filter_map(|entry| entry.ok()?.path().read_link().ok());
            paths.filter(|path| path.starts_with(rig.store(1))).count()
        };
        assert_ne!(descriptors(), 0);
        std::fs::remove_dir_all(rig.store(1).join(".plyfs")).unwrap();
        rig.without(&[1]);
        assert_eq!(running.behind().len(), 1);
        running.tower.catch_up().unwrap();
        assert_eq!((descriptors(), held.read_at(0, &mut [0; 9]).unwrap()), (0, 4));
    }
}

#[test]
fn a_store_that_was_away_for_long_is_merely_behind() {
    let rig = Rig::new("m(.,.,.)");
    for round in 0..20 {
        let away = usize::from(round > 0);
        rig.without(&[1, 2][..=away]).open().write("f", 0, &[round]);
        rig.without(&[2][..away]).open().tower.catch_up().unwrap();
    }
    let behind = rig.without(&[0]).open().behind();
    assert_eq!(behind, [("s0".into(), Condition::Missing), ("s2".into(), Condition::Stale)]);
}

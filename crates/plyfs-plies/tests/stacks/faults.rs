//! Stores that fill up or fail at chosen moments.

use plyfs_core::{Access, Errno, Inspect, Rename, tree};
use plyfs_testkit::{Machine, noise};

use crate::rig::Running;
use crate::shapes;

fn start(text: &str) -> (Machine, Running) {
    println!("stack {text}");
    let machine = Machine::new(shapes::stores(text), 0);
    let running = Running::on(&machine, text, Access::Write, true).unwrap();
    (machine, running)
}

#[test]
fn a_full_store_catches_up_once_enough_has_been_deleted_anywhere() {
    for text in ["m(.,.)", "m(.,.,.)"] {
        for (old, new) in [("a/old", "b/new"), ("b/old", "a/new"), ("a/deep/old", "new")] {
            let (machine, running) = start(text);
            running.write(old, 0, &noise(1, 200_000));
            running.write(new, 0, b"");
            machine.fill(1, 0);
            running.write(new, 0, &noise(2, 100_000));
            assert!(running.tower.catch_up().unwrap_err().is(Errno::NOSPC));
            running.unlink(old);
            running.tower.catch_up().unwrap();
            assert_eq!(running.behind(), []);
        }
    }
}

#[test]
fn full_stores_can_be_opened_after_a_kill_and_deleting_frees_their_room() {
    for text in ["m(.,.)", "e(m(.,.))"] {
        let (mut machine, running) = start(text);
        running.write("large", 0, &noise(1, 200_000));
        running.abandon();
        machine.restart();
        (0..shapes::stores(text)).for_each(|store| machine.fill(store, 0));

        let running = Running::on(&machine, text, Access::Write, false).unwrap();
        assert!(tree::open_or_create(&*running.top.root(), "new").err().unwrap().is(Errno::NOSPC));
        running.rename("large", "renamed", Rename::NoReplace).unwrap();
        running.node("renamed").open(Access::Write).unwrap().write_at(9, b"overwritten").unwrap();
        running.unlink("renamed");
        running.write("new", 0, &noise(2, 150_000));
        running.tower.catch_up().unwrap();
        assert_eq!(running.behind(), []);
    }
}

#[test]
fn a_repair_changes_nothing_once_a_store_has_dropped_out() {
    for text in ["e(m(.,.))", "m(e(.),e(.))"] {
        for opened in [false, true] {
            let (machine, running) = start(text);
            running.write("f", 0, &noise(1, 50_000));
            drop(running);
            let top = machine.stores()[0].root();
            let name = top.list().unwrap().remove(0).name;
            tree::open_or_create(&*top, &name).unwrap().write_at(3 * 4096 + 50, b"rot").unwrap();
            let stored = || tree::read_small(&*top, &name, 1 << 20).unwrap();
            let before = stored();

            let running = Running::on(&machine, text, Access::Write, false).unwrap();
            let node = running.node("f");
            let _file = opened.then(|| node.open(Access::Read).unwrap());
            machine.unplug(1);
            assert!(node.inspect(Inspect::Repair, None).is_err());
            assert!(stored() == before);
            running.abandon();
        }
    }
}

#[test]
fn an_inner_mirror_that_has_fallen_back_to_its_stale_store_does_not_lead() {
    for (text, stale, lost) in [("m(m(.,.),.)", 1, 0), ("m(m(.,.),.)", 0, 1), ("e(m(m(.,.),m(.,.)))", 1, 0)] {
        let (mut machine, running) = start(text);
        running.write("f", 0, b"old");
        machine.unplug(stale);
        running.write("f", 0, &noise(1, 20_000));
        let expected = running.contents();
        drop(running);
        machine.restart();
        machine.plug(stale);
        machine.unplug(lost);
        let running = Running::on(&machine, text, Access::Write, false).unwrap();
        let _ = running.tower.catch_up();
        assert_eq!(running.contents(), expected);
    }
}

#[test]
fn a_file_that_is_opened_after_its_name_has_gone_has_its_last_changes() {
    for text in ["m(.,.)", "e(m(.,.))"] {
        let (_machine, running) = start(text);
        running.write("f", 0, &noise(1, 10_000));
        running.top.settle().unwrap();
        let (node, last) = (running.node("f"), noise(2, 30_000));
        running.write("f", 0, &last);
        running.unlink("f");
        for _ in 0..2 {
            let mut bytes = vec![0; 40_000];
            let len = node.open(Access::Read).unwrap().read_at(0, &mut bytes).unwrap();
            assert!(bytes[..len] == last);
            running.top.settle().unwrap();
        }
    }
}

#[test]
fn settling_leaves_a_group_clean_though_another_thread_settles_too() {
    let ((machine, running), together) = (start("m(.,.)"), std::sync::Barrier::new(4));
    for round in 0..100 {
        running.write("f", 0, &[round]);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    together.wait();
                    running.top.settle().unwrap();
                    assert_eq!(Running::on(&machine, "m(.,.)", Access::Read, false).unwrap().behind(), []);
                });
            }
        });
    }
}

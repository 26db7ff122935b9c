//! What a store that is catching up must not miss, and must not lose.

use std::sync::Arc;

use plyfs_core::{Access, Rename};
use plyfs_testkit::{noise, seeds};

use crate::membership::changes;
use crate::rig::{Rig, Running};

/// Has store 1 catch up, with `meanwhile` run after its first pass, and then reads it in place of store 0.
fn catch_up_around(text: &str, before: impl Fn(&Running), meanwhile: impl FnOnce(&Running) + Send + 'static) {
    let rig = Rig::new(text);
    before(&rig.without(&[1]).open());
    let running = Arc::new(rig.without(&[]).open());
    let shared = running.clone();
    *rig.on_settle.lock() = Some(Box::new(move || meanwhile(&shared)));
    running.tower.catch_up().unwrap();
    assert!(rig.on_settle.lock().is_none());
    let expected = running.contents();
    drop(running);
    assert_eq!(rig.without(&[0]).try_open(Access::Read, false).unwrap().contents(), expected);
}

#[test]
fn a_write_under_a_name_that_then_goes_reaches_the_other_names() {
    for text in ["m(.,.)", "e(m(.,.))"] {
        for (linked_before, replaced) in [(false, false), (false, true), (true, false), (true, true)] {
            let before = |running: &Running| {
                ["kept", "other"].into_iter().for_each(|name| running.write(name, 0, &noise(1, 20_000)));
                if linked_before {
                    running.link("kept", "d/going");
                }
            };
            catch_up_around(text, before, move |running| {
                if !linked_before {
                    running.link("kept", "d/going");
                }
                running.write("d/going", 0, &noise(2, 20_000));
                match replaced {
                    true => running.rename("other", "d/going", Rename::Replace).unwrap(),
                    false => running.unlink("d/going"),
                }
            });
        }
    }
}

#[test]
fn random_changes_between_two_passes_all_arrive() {
    for text in ["m(.,.)", "e(m(.,.))"] {
        for seed in seeds(6) {
            println!("seed {seed}");
            catch_up_around(
                text,
                |running| changes(running, seed, 30),
                move |running| changes(running, seed + 1, 20),
            );
        }
    }
}

#[test]
fn a_store_is_not_emptied_to_match_one_that_has_been_wiped() {
    for between_passes in [false, true] {
        let rig = Rig::new("m(.,.)");
        rig.open().write("f", 0, b"the last copy");
        let running = Arc::new(rig.without(&[1]).open());
        running.write("f", 0, b"the last copy");
        let (store, shared) = (rig.store(0), running.clone());
        let wipe = move || {
            shared.write("f", 0, b"the last copy");
            std::fs::remove_dir_all(store).unwrap();
        };
        if between_passes {
            *rig.on_settle.lock() = Some(Box::new(wipe))
        } else {
            wipe()
        }
        rig.without(&[]);
        assert!(running.tower.catch_up().is_err());
        assert_eq!(std::fs::read(rig.store(1).join("f")).unwrap(), b"the last copy");
        Arc::into_inner(running).unwrap().abandon();
    }
}

#[test]
fn a_removed_store_that_returns_sees_directories_that_changed_places() {
    let rig = Rig::new("m(.,.)");
    [("p/f", b"one"), ("q/f", b"two")].into_iter().for_each(|(path, data)| rig.open().write(path, 0, data));
    let running = rig.open();
    running.tower.remove("m0", "s1").unwrap();
    running.rename("p", "q", Rename::Exchange).unwrap();
    let expected = running.contents();
    drop(running);
    rig.open().tower.catch_up().unwrap();
    assert_eq!(rig.without(&[0]).open().contents(), expected);
}

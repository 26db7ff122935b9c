//! The testkit's suites, on every shape.

use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::tree::subdirectory;
use plyfs_core::{Access, Ply};
use plyfs_objects::store::group::{Group, Member, Setup};
use plyfs_objects::store::{FileStore, Hold, Reach};
use plyfs_objects::{Objects, Store};
use plyfs_testkit::{MemoryStore, Trial, conform_with_seeds, survive};

use super::rack::*;
use crate::crash::Links;
use crate::rig::*;

#[test]
fn every_shape_conforms_with_a_member_away_or_none() {
    for (index, shape) in SHAPES.into_iter().enumerate() {
        let (rack, mut options) = (Rack::new(shape), options(Access::Write));
        options.background = index % 3 > 0;
        rack.switches.lock().reach = Some(if index % 3 == 2 { Reach::Ranges } else { Reach::Local });
        rack.switches.lock().holds = (index % 3 < 2).then_some(Hold::Allocated);
        rack.unplug(&Vec::from_iter(rack.spare().first().copied().filter(|_| index % 2 == 0)));
        println!("{shape}");
        conform_with_seeds(1, || rack.try_open(options.clone()).unwrap().ply);
    }
}

fn open(shape: &str, stores: &[Arc<dyn Store>], is_new: bool) -> plyfs_core::Result<Arc<dyn Ply>> {
    let member = |index: usize| {
        let store = stores[index].clone();
        Member::new(index.to_string(), move || Ok(store.clone()))
    };
    let (mut setup, mut options) = (Setup::new(plan(shape, &member), "tree", key()), options(Access::Write));
    setup.background = false;
    let group = options.group.insert(Group::open(setup)?).clone();
    if is_new {
        Objects::create(group.clone(), &key(), Default::default())?;
    }
    let ply = Objects::open(group, &key(), options)?;
    // It may meet a fault, and nothing may depend on it.
    let _ = ply.resync();
    Ok(ply)
}

#[test]
fn any_file_ply_can_be_a_member() {
    let store = |_| Arc::new(FileStore::new(Arc::new(MemoryStore::default()))) as Arc<dyn Store>;
    let stores = Vec::from_iter((0..3).map(store));
    open("1(...)", &stores, true).unwrap();
    conform_with_seeds(1, || open("1(...)", &stores, false).unwrap());
}

#[test]
fn kills_power_cuts_failures_and_full_stores() {
    for shape in ["m(..)", "1(...)", "s(..)", "m(s(..).)"] {
        let contents = Arc::<Mutex<Vec<_>>>::default();
        let trial = Trial { seeds: 2, lives: 20, drops_when_full: true, ..Trial::default() };
        println!("{shape}");
        let tally = survive(trial, |stores, is_new| {
            contents.lock().retain(|_| !is_new);
            let store = |index: usize| {
                let root = subdirectory(&*stores[0].root(), index.to_string(), Access::Write)?;
                Ok(Arc::new(Links { root, contents: contents.clone() }) as Arc<dyn Store>)
            };
            open(shape, &(0..width(shape)).map(store).collect::<plyfs_core::Result<Vec<_>>>()?, is_new)
        });
        assert!(tally.kills > 0 && tally.power_cuts > 0 && tally.unreadable == 0, "{tally:?}");
    }
}

#[path = "../../../examples/stripe.rs"]
mod stripe;

#[test]
fn the_code_of_the_manual() {
    let page = include_str!("../../../../../docs/writing-a-ply.md");
    let example = format!("```rust\n{}```\n", include_str!("../../../examples/stripe.rs"));
    assert!(page.contains(&example), "the page and the example differ");
    stripe::main().unwrap();
}

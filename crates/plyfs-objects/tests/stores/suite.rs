//! What every store must do.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use plyfs_core::Errno;
use plyfs_objects::SIZES;
use plyfs_objects::store::{Name, Put, Store, WHOLE, clip};
use plyfs_testkit::{noise, seeds};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{fails, log_name, name};

/// What a store does about [`Put::New`] of a taken name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum New {
    /// Of several writers at once, one wins.
    Enforced,
    /// It refuses, unless the writers race.
    Checked,
    /// It may replace the object.
    Ignored,
}

/// Tests an empty store, which each call of `open` opens anew, and leaves it empty.
pub fn conform(new: New, open: impl Fn() -> Arc<dyn Store>) {
    absent_objects(&*open());
    sizes_and_ranges(&*open());
    areas_keep_apart(&open, new);
    many_threads(&*open(), new);
    for seed in seeds(2) {
        random_calls(&open, new, seed);
    }
}

/// Waits for the listing, which may lag.
#[track_caller]
pub fn lists(store: &dyn Store, names: impl IntoIterator<Item = Name>) {
    await_listing(|| store.list().unwrap(), names);
}

#[track_caller]
pub fn lists_log(store: &dyn Store, names: impl IntoIterator<Item = Name>) {
    await_listing(|| store.list_log().unwrap(), names);
}

#[track_caller]
fn await_listing(list: impl Fn() -> Vec<Name>, names: impl IntoIterator<Item = Name>) {
    let sorted = |mut names: Vec<Name>| {
        names.sort();
        names
    };
    let names = sorted(names.into_iter().collect());
    for _ in 0..100 {
        if sorted(list()) == names {
            return;
        }
        thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(sorted(list()), names);
}

#[track_caller]
pub fn holds(store: &dyn Store, name: &Name, object: &[u8], range: Range<usize>) {
    let read = store.get(name, range.clone()).unwrap();
    assert!(read == object[clip(range.clone(), object.len())], "{range:?} of {} bytes differs", object.len());
}

fn absent_objects(store: &dyn Store) {
    lists(store, []);
    for range in [WHOLE, 0..0, 7..100] {
        fails(store.get(&name(0), range), Errno::NOENT, "");
    }
    store.delete(&name(0)).unwrap();
}

fn sizes_and_ranges(store: &dyn Store) {
    for size in SIZES {
        let (name, object) = (name(size as u64), noise(size as u64, size));
        store.put(&name, &object, Put::New).unwrap();
        holds(store, &name, &object, WHOLE);
        holds(store, &name, &object, size - 1..size + 1);
        if size <= 64 << 10 {
            for range in
                [0..0, 9..9, 0..1, 0..size, 1..size - 1, 3071..3073, 5..size + 5000, 4095..usize::MAX]
            {
                holds(store, &name, &object, range);
            }
        }
        store.delete(&name).unwrap();
    }
}

fn areas_keep_apart(open: &impl Fn() -> Arc<dyn Store>, new: New) {
    let (store, object) = (&*open(), |seed| noise(seed, SIZES[0]));
    fails(store.get(&log_name(0), WHOLE), Errno::NOENT, "");
    store.delete(&log_name(0)).unwrap();
    match store.list_log() {
        Ok(names) => assert_eq!(names, []),
        refusal => {
            fails(refusal, Errno::OPNOTSUPP, "");
            return fails(store.put(&log_name(0), &object(0), Put::New), Errno::OPNOTSUPP, "");
        }
    }
    store.put(&name(0), &object(0), Put::New).unwrap();
    // Each of them finds that the area has yet to be made.
    thread::scope(|scope| {
        for number in 0..3 {
            scope.spawn(move || store.put(&log_name(number), &object(number + 1), Put::New).unwrap());
        }
    });
    if new != New::Ignored {
        fails(store.put(&log_name(0), &object(9), Put::New), Errno::EXIST, "");
    }
    let other = &*open();
    lists(other, [name(0)]);
    lists_log(other, (0..3).map(log_name));
    holds(other, &name(0), &object(0), WHOLE);
    holds(other, &log_name(0), &object(1), WHOLE);
    other.delete(&name(0)).unwrap();
    holds(store, &log_name(0), &object(1), 5..100);
    (0..3).for_each(|number| other.delete(&log_name(number)).unwrap());
    lists_log(store, []);
    assert!(!store.is_away());
}

fn many_threads(store: &dyn Store, new: New) {
    let object = |writer| noise(writer, SIZES[2]);
    let work = |writer| {
        let won = new == New::Enforced
            && store
                .put(&name(0), &object(writer), Put::New)
                .map_err(|why| assert!(why.is(Errno::EXIST)))
                .is_ok();
        store.put(&name(writer), &object(writer), Put::New).unwrap();
        holds(store, &name(writer), &object(writer), WHOLE);
        store.delete(&name(writer)).unwrap();
        won.then_some(writer)
    };
    let winners: Vec<_> = thread::scope(|scope| {
        let writers = [1, 2, 3, 4, 5, 6].map(|writer| scope.spawn(move || work(writer)));
        writers.into_iter().filter_map(|writer| writer.join().unwrap()).collect()
    });
    if new == New::Enforced {
        assert_eq!(winners.len(), 1);
        holds(store, &name(0), &object(winners[0]), WHOLE);
        store.delete(&name(0)).unwrap();
    }
    lists(store, []);
}

fn random_calls(open: &impl Fn() -> Arc<dyn Store>, new: New, seed: u64) {
    println!("seed {seed}");
    let mut rng = StdRng::seed_from_u64(seed);
    let (mut store, mut model) = (open(), BTreeMap::<Name, Vec<u8>>::new());
    for _ in 0..60 {
        let name = name(100 + seed * 4 + rng.random_range(0..4));
        match rng.random_range(0..12) {
            0..4 => {
                let object = noise(rng.random(), SIZES[rng.random_range(0..3)]);
                let how = if rng.random() { Put::New } else { Put::Replace };
                let is_taken = how == Put::New && model.contains_key(&name);
                match store.put(&name, &object, how) {
                    Ok(()) if !is_taken || new == New::Ignored => drop(model.insert(name, object)),
                    result => {
                        assert!(is_taken, "{result:?}");
                        fails(result, Errno::EXIST, "");
                    }
                }
            }
            4 => {
                store.delete(&name).unwrap();
                model.remove(&name);
            }
            5 => {
                lists(&*store, model.keys().copied());
                store = open();
            }
            _ => match model.get(&name) {
                Some(object) if rng.random() => holds(&*store, &name, object, WHOLE),
                Some(object) => {
                    let start = rng.random_range(0..object.len());
                    holds(&*store, &name, object, start..start + rng.random_range(0..object.len()));
                }
                None => fails(store.get(&name, WHOLE), Errno::NOENT, ""),
            },
        }
    }
    for (name, object) in model {
        holds(&*store, &name, &object, WHOLE);
        store.delete(&name).unwrap();
    }
    lists(&*store, []);
}

//! The spool and the kept history, over a store that goes away.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Error, Result, Space};
use plyfs_objects::SIZES;
use plyfs_objects::store::{
    Area, Await, Kept, Memory, Name, Put, Reach, Role, Roles, Serving, Spool, Store, WHOLE,
};
use plyfs_testkit::noise;
use tempfile::TempDir;

use crate::{fails, log_name, name};

const ROOT: u64 = 0;

/// Flat objects are packs, but for the root.
struct ByArea;

impl Roles for ByArea {
    fn role(&self, object: &Name) -> Option<Role> {
        Some(match object.1 {
            Area::Log => Role::History,
            Area::Flat if *object == name(ROOT) => Role::Root,
            Area::Flat => Role::Content,
        })
    }

    fn roots(&self) -> Vec<Name> {
        vec![name(ROOT)]
    }
}

#[derive(Default)]
struct Fickle {
    objects: Memory,
    /// How many more puts and deletes it takes before it is away.
    life: Mutex<Option<usize>>,
    is_full: Mutex<bool>,
}

impl Fickle {
    fn reach(&self, cost: usize) -> Result<&Memory> {
        match &mut *self.life.lock() {
            Some(0) => return Err(Error::outage("it is away")),
            life => life.iter_mut().for_each(|life| *life -= cost),
        }
        Ok(&self.objects)
    }

    fn has(&self, name: &Name) -> bool {
        self.objects.get(name, 0..1).is_ok()
    }
}

impl Store for Fickle {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let objects = self.reach(1)?;
        if *self.is_full.lock() { Err(Errno::NOSPC.into()) } else { objects.put(name, bytes, how) }
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        self.reach(0)?.get(name, range)
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.reach(1)?.delete(name)
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.reach(0)?.list()
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.reach(0)?.list_log()
    }

    fn is_away(&self) -> bool {
        self.reach(0).is_err()
    }

    fn space(&self) -> Option<Space> {
        None
    }

    fn reach(&self) -> Reach {
        Reach::Ranges
    }
}

struct Setup {
    store: Arc<Fickle>,
    folder: TempDir,
}

impl Setup {
    fn new() -> Self {
        let store = Arc::new(Fickle::default());
        put(&*store, name(ROOT)).unwrap();
        Self { store, folder: TempDir::new().unwrap() }
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("spool")
    }

    fn spool(&self, access: Access) -> Spool {
        Spool::open(self.store.clone(), Arc::new(ByArea), &self.path(), access, Await::Store).unwrap()
    }

    fn live_for(&self, calls: Option<usize>) {
        *self.store.life.lock() = calls;
    }
}

fn object(name: &Name) -> Vec<u8> {
    noise(name.0[0].into(), SIZES[0])
}

fn put(store: &dyn Store, name: Name) -> Result<()> {
    store.put(&name, &object(&name), Put::New)
}

#[test]
fn wherever_sending_stops_no_commit_is_ahead_of_what_came_before_it() {
    let setup = Setup::new();
    put(&*setup.store, name(99)).unwrap();
    setup.live_for(Some(0));
    let (spool, rounds) = (setup.spool(Access::Write), 1..=4);
    let calls: Vec<_> = rounds.flat_map(|round| [name(round), name(10 + round), log_name(round)]).collect();
    calls.iter().for_each(|&name| put(&spool, name).unwrap());
    spool.delete(&name(99)).unwrap();
    fails(put(&spool, log_name(1)), Errno::EXIST, "");
    fails(spool.get(&name(99), WHOLE), Errno::NOENT, "");
    assert_eq!(setup.spool(Access::Read).get(&name(1), 10..20).unwrap(), object(&name(1))[10..20]);
    assert_eq!(spool.backlog().objects, 12);
    drop(spool);

    for _ in 0..=calls.len() {
        setup.live_for(Some(1));
        let _ = setup.spool(Access::Write).send();
        let lacking = calls.iter().position(|name| !setup.store.has(name)).unwrap_or(calls.len());
        assert!(calls[lacking..].iter().all(|name| name.1 == Area::Flat || !setup.store.has(name)));
        assert!(setup.store.has(&name(99)) || lacking == calls.len());
    }
    assert!(!Spool::has_backlog(&setup.path()) && !setup.store.has(&name(99)));
    calls.iter().for_each(|name| assert_eq!(setup.store.objects.get(name, WHOLE).unwrap(), object(name)));
}

#[test]
fn nothing_is_sent_to_a_server_that_has_lost_the_volume() {
    let setup = Setup::new();
    let spool = setup.spool(Access::Write);
    setup.live_for(Some(0));
    put(&spool, name(1)).unwrap();
    setup.live_for(None);
    setup.store.delete(&name(ROOT)).unwrap();
    fails(spool.send(), Errno::IO, "does not hold this volume");
    assert!(!setup.store.has(&name(1)) && !spool.is_drained());
    put(&*setup.store, name(ROOT)).unwrap();
    spool.send().unwrap();
    assert!(setup.store.has(&name(1)) && spool.is_drained());
}

#[test]
fn a_full_store_is_not_away() {
    let setup = Setup::new();
    let spool = setup.spool(Access::Write);
    *setup.store.is_full.lock() = true;
    fails(put(&spool, name(1)), Errno::NOSPC, "");
    spool.taking_all(|| put(&spool, name(1))).unwrap();
    fails(put(&spool, name(2)), Errno::NOSPC, "");
    assert!(spool.backlog().is_full && !spool.is_away());
    *setup.store.is_full.lock() = false;
    spool.send().unwrap();
    put(&spool, name(2)).unwrap();
    assert!(setup.store.has(&name(1)) && setup.store.has(&name(2)));
}

#[test]
fn a_rotten_pack_is_kept_and_holds_the_deletes_back() {
    let setup = Setup::new();
    put(&*setup.store, name(99)).unwrap();
    let spool = setup.spool(Access::Write);
    setup.live_for(Some(0));
    put(&spool, name(1)).unwrap();
    let file = fs::read_dir(setup.path()).unwrap().next().unwrap().unwrap().path();
    put(&spool, log_name(1)).and_then(|()| spool.delete(&name(99))).unwrap();
    fs::write(&file, [&[0; 8], &fs::read(&file).unwrap()[8..]].concat()).unwrap();
    setup.live_for(None);
    spool.send().unwrap();
    assert!(setup.store.has(&name(99)) && setup.store.has(&log_name(1)));
    assert_eq!(setup.store.get(&name(1), 8..SIZES[0]).unwrap(), object(&name(1))[8..]);
    assert!(spool.notices().concat().contains("the spool was damaged"));
}

#[test]
fn the_kept_history_stands_in_only_in_an_outage_and_always_holds_a_whole_state() {
    let setup = Setup::new();
    let kept = Kept::new(setup.store.clone(), Arc::new(ByArea), &setup.path(), Serving::First).unwrap();
    kept.get(&name(ROOT), WHOLE).unwrap();
    put(&kept, log_name(1)).and_then(|()| put(&kept, name(1))).unwrap();
    // Another device replaces the commit.
    put(&*setup.store, log_name(2)).and_then(|()| setup.store.delete(&log_name(1))).unwrap();
    for (may_fetch, left) in [(false, log_name(1)), (true, log_name(2))] {
        setup.live_for(None);
        assert_eq!(kept.list_log().unwrap(), [log_name(2)]);
        kept.tidy(may_fetch);
        setup.live_for(Some(0));
        assert_eq!(kept.list_log().unwrap(), [left]);
        assert_eq!(kept.get(&left, WHOLE).unwrap(), object(&left));
    }
    assert_eq!(kept.get(&name(ROOT), WHOLE).unwrap(), object(&name(ROOT)));
    fails(kept.get(&name(1), WHOLE), Errno::IO, "away");
    kept.serve(Serving::Never);
    fails(kept.get(&log_name(2), WHOLE), Errno::IO, "away");
}

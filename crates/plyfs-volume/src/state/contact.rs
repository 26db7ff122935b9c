//! When a store last answered, and why it does not now.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use plyfs_core::{Errno, Error, Result, Space};
use plyfs_objects::Store;
use plyfs_objects::store::{Name, Put, Reach, Room};

pub(super) struct Contact {
    store: Arc<dyn Store>,
    state: Mutex<(Option<u64>, Option<Error>)>,
}

impl Contact {
    /// `reached` is from an earlier time that the store was used, in seconds since 1970.
    pub(super) fn new(store: Arc<dyn Store>, reached: Option<u64>) -> Self {
        Self { store, state: Mutex::new((reached, None)) }
    }

    pub(super) fn last_reached(&self) -> Option<u64> {
        self.state.lock().0
    }

    pub(super) fn outage(&self) -> Option<Error> {
        self.state.lock().1.clone().filter(|_| self.store.is_away())
    }

    fn note<T>(&self, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Err(error) if error.is_outage() => self.state.lock().1 = Some(error.clone()),
            Err(error) if !error.is(Errno::NOENT) => {}
            _ => *self.state.lock() = (SystemTime::UNIX_EPOCH.elapsed().ok().map(|now| now.as_secs()), None),
        }
        outcome
    }
}

impl Store for Contact {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.note(self.store.put(name, bytes, how))
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        self.note(self.store.get(name, range))
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.note(self.store.delete(name))
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.note(self.store.list())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.note(self.store.list_log())
    }

    fn is_away(&self) -> bool {
        self.store.is_away()
    }

    fn space(&self) -> Option<Space> {
        self.store.space()
    }

    fn reach(&self) -> Reach {
        self.store.reach()
    }

    fn sizes(&self) -> plyfs_objects::Sizes {
        self.store.sizes()
    }

    fn room(&self) -> Option<Box<dyn Room>> {
        self.store.room()
    }
}

//! Tries a remote store's calls again, and looks out for a server that is away.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plyfs_core::tree::optional;
use plyfs_core::{Errno, Error, Result, Space};

use super::outage::Outage;
use super::patience::Patience;
use super::{Area, Name, Put, Reach, Store, WHOLE};

/// The pauses between looks for a server are a tenth of the outage so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Repeats the calls of a store that makes one attempt at each.
pub(super) struct Retrying<S> {
    store: Arc<S>,
    patience: Patience,
    lookout: Mutex<Option<JoinHandle<()>>>,
}

impl<S: Store + 'static> Retrying<S> {
    pub fn new(store: S, patience: Patience) -> Self {
        Self { store: Arc::new(store), patience, lookout: Mutex::default() }
    }

    /// Whoever has heard of an outage may make no more calls, and so would never hear of its end.
    fn post_lookout(&self) {
        let mut lookout = self.lookout.lock();
        if lookout.as_ref().is_none_or(JoinHandle::is_finished) {
            let (store, outage) = (Arc::downgrade(&self.store), self.patience.outage.clone());
            *lookout =
                thread::Builder::new().name("lookout".into()).spawn(move || look_out(&store, &outage)).ok();
        }
    }
}

/// Asks for an object that does not exist, until the server answers or the store is dropped.
fn look_out(store: &Weak<impl Store>, outage: &Outage) {
    let start = Instant::now();
    loop {
        thread::sleep((start.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        let Some(store) = store.upgrade().filter(|_| outage.is_away()) else { return };
        if store.get(&Name(rand::random(), Area::Flat), 0..1).is_err_and(|error| error.is_outage()) {
            outage.end_trial();
        }
    }
}

impl<S: Store + 'static> Store for Retrying<S> {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let mut may_have_landed = false;
        self.patience.persist(|| match self.store.put(name, bytes, how) {
            // These two promise that nothing was stored, which only the store can tell by now.
            Err(refusal) if may_have_landed && (refusal.is(Errno::EXIST) || refusal.is(Errno::NOSPC)) => {
                match optional(self.store.get(name, WHOLE))? {
                    Some(stored) if stored == bytes => Ok(()),
                    None if refusal.is(Errno::EXIST) => Err(Error::new(
                        Errno::AGAIN,
                        format!("the store both has and lacks the object {name}"),
                    )),
                    _ => Err(refusal),
                }
            }
            result => result.inspect_err(|_| may_have_landed = true),
        })
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        self.patience.persist(|| self.store.get(name, range.clone()))
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.patience.persist(|| self.store.delete(name))
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.patience.persist(|| self.store.list())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.patience.persist(|| self.store.list_log())
    }

    fn is_away(&self) -> bool {
        let is_away = self.patience.outage.is_away();
        if is_away {
            self.post_lookout();
        }
        is_away
    }

    fn space(&self) -> Option<Space> {
        self.store.space()
    }

    fn reach(&self) -> Reach {
        self.store.reach()
    }
}

//! Visits every node of a tree, on several threads.
//!
//! Entries wait on one stack, so the walk goes deep first and holds only the listings along a few paths. Nothing
//! recurses, and a node holds no descriptor, so a tree may be of any depth. Symlinks are not followed.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::{iter, thread};

use parking_lot::{Condvar, Mutex};
use plyfs_core::{Error, Found, Kind, Node, Result, background, pool};

/// What to do with each node.
pub trait Visitor: Sync {
    /// What a directory passes on to its entries.
    type State: Send + Sync;

    /// Handles one node. A directory is listed afterwards, if this gives it a state.
    fn visit(&self, place: &Place<Self::State>, found: &Found) -> Result<Option<Self::State>>;

    /// Follows the visits of all that is under a directory.
    fn leave(&self, _directory: &Directory<Self::State>) {}

    /// A node could not be found, visited or listed. The walk goes on.
    fn fail(&self, place: &Place<Self::State>, error: Error);
}

/// Where a node is. The top has no parent, and an empty name.
pub struct Place<S> {
    pub parent: Option<Arc<Directory<S>>>,
    pub name: OsString,
}

/// A directory that has been entered.
pub struct Directory<S> {
    pub place: Place<S>,
    pub found: Found,
    pub state: S,
}

impl<S> Place<S> {
    /// From the top, whose own path is empty.
    pub fn path(&self) -> PathBuf {
        let places = iter::successors(Some(self), |place| Some(&place.parent.as_ref()?.place));
        places.map(|place| &place.name).collect::<Vec<_>>().into_iter().rev().collect()
    }
}

struct Walk<'a, V: Visitor> {
    top: &'a Arc<dyn Node>,
    visitor: &'a V,
    /// The places that wait, and how many are being visited.
    work: Mutex<(Vec<Place<V::State>>, usize)>,
    changed: Condvar,
}

/// Visits `top` and all that is under it, each directory before its entries. In the [`background`] it does so on the
/// caller's thread alone, and only until that is stopped.
pub fn walk<V: Visitor>(top: &Arc<dyn Node>, visitor: &V) {
    let first = Place { parent: None, name: OsString::new() };
    let walk = Walk { top, visitor, work: Mutex::new((vec![first], 0)), changed: Condvar::new() };
    if background::is_on() {
        let waiting = iter::from_fn(|| background::pause().ok().and_then(|()| walk.work.lock().0.pop()));
        return waiting.for_each(|place| walk.step(place));
    }
    thread::scope(|scope| {
        for _ in 1..pool::waiting_threads() {
            // Fewer threads will do.
            let _ = thread::Builder::new().spawn_scoped(scope, || walk.work());
        }
        walk.work();
    });
}

impl<V: Visitor> Walk<'_, V> {
    fn work(&self) {
        while let Some(place) = self.next() {
            // The other threads would wait for this one for ever.
            if catch_unwind(AssertUnwindSafe(|| self.step(place))).is_err() {
                std::process::abort();
            }
            let (waiting, busy) = &mut *self.work.lock();
            *busy -= 1;
            if *busy == 0 && waiting.is_empty() {
                self.changed.notify_all();
            }
        }
    }

    fn next(&self) -> Option<Place<V::State>> {
        let mut work = self.work.lock();
        self.changed.wait_while(&mut work, |(waiting, busy)| waiting.is_empty() && *busy > 0);
        work.0.pop().inspect(|_| work.1 += 1)
    }

    fn step(&self, place: Place<V::State>) {
        let found = match &place.parent {
            Some(parent) => parent.found.node.lookup(&place.name),
            None => self.top.attr().map(|attr| Found { node: self.top.clone(), attr }),
        };
        let mut held = match found.and_then(|found| Ok((self.visitor.visit(&place, &found)?, found))) {
            Ok((Some(state), found)) if found.attr.kind == Kind::Directory => {
                Some(self.enter(Arc::new(Directory { place, found, state })))
            }
            Ok(_) => place.parent,
            Err(error) => {
                self.visitor.fail(&place, error);
                place.parent
            }
        };
        // Whoever lets go of a directory last leaves it.
        while let Some(directory) = held.and_then(Arc::into_inner) {
            self.visitor.leave(&directory);
            held = directory.place.parent;
        }
    }

    fn enter(&self, directory: Arc<Directory<V::State>>) -> Arc<Directory<V::State>> {
        match directory.found.node.list() {
            Ok(entries) => {
                let place = |name| Place { parent: Some(directory.clone()), name };
                self.work.lock().0.extend(entries.into_iter().rev().map(|entry| place(entry.name)));
                self.changed.notify_all();
            }
            Err(error) => self.visitor.fail(&directory.place, error),
        }
        directory
    }
}

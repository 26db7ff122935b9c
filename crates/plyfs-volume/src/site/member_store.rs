//! A member of a group that is in use: its store, measured if need be, and what is held for as long.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Result, Space};
use plyfs_objects::Store;
use plyfs_objects::store::{Hold, Name, Put, Reach, Room};
use plyfs_plies::trace::Probe;

use super::InUse;
use crate::home::Home;

pub(super) struct MemberStore {
    store: Arc<dyn Store>,
    probes: Probes,
    _in_use: Option<InUse>,
    _folder: Option<Arc<Home>>,
}

/// Those of the measured plies from the head of the group down to the member.
#[derive(Clone)]
struct Probes(Arc<[Probe]>);

impl Probes {
    fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        fn nested<T>(probes: &[Probe], call: impl FnOnce() -> T) -> T {
            match probes.split_first() {
                Some((first, rest)) => first.time(|| nested(rest, call)),
                None => call(),
            }
        }
        nested(&self.0, call)
    }

    fn put(&self, len: usize, put: impl FnOnce() -> Result<()>) -> Result<()> {
        self.time(put).inspect(|()| self.0.iter().for_each(|probe| probe.has_written(len)))
    }
}

impl MemberStore {
    pub(super) fn wrap(
        store: Arc<dyn Store>,
        probes: Vec<Probe>,
        in_use: Option<InUse>,
        folder: Option<Arc<Home>>,
    ) -> Arc<dyn Store> {
        Arc::new(Self { store, probes: Probes(probes.into()), _in_use: in_use, _folder: folder })
    }
}

impl Store for MemberStore {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.probes.put(bytes.len(), || self.store.put(name, bytes, how))
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let read = self.probes.time(|| self.store.get(name, range));
        read.inspect(|bytes| self.probes.0.iter().for_each(|probe| probe.has_read(bytes.len())))
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.probes.time(|| self.store.delete(name))
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.probes.time(|| self.store.list())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.probes.time(|| self.store.list_log())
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

    fn room(&self) -> Option<Box<dyn Room>> {
        let room = self.store.room()?;
        Some(if self.probes.0.is_empty() { room } else { Box::new(MeasuredRoom(room, self.probes.clone())) })
    }
}

struct MeasuredRoom(Box<dyn Room>, Probes);

impl Room for MeasuredRoom {
    fn hold(&mut self, size: usize) -> Result<Hold> {
        self.1.time(|| self.0.hold(size))
    }

    fn put(&mut self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.1.put(bytes.len(), || self.0.put(name, bytes, how))
    }
}

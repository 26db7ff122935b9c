//! The way past the cache, by which a tree writes and a check reads.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Result, Space};

use super::Cached;
use crate::store::{LONGEST, Name, Put, Reach, Role, Roles, Room, Store, WHOLE, clip};

/// The store under a cache. It is never read from the cache, but keeps that up to date.
pub struct Writing<S> {
    cache: Arc<Cached<S>>,
    roles: Arc<dyn Roles>,
}

impl<S> Writing<S> {
    /// The packs that are put through it stay in `cache`.
    pub fn new(cache: Arc<Cached<S>>, roles: Arc<dyn Roles>) -> Self {
        Self { cache, roles }
    }
}

impl<S: Store> Store for Writing<S> {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.cache.put(name, bytes, how)?;
        if self.roles.role(name) == Some(Role::Content) {
            let _ = self.cache.write(name, WHOLE, bytes, false);
        }
        Ok(())
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let bytes = self.cache.store.get(name, range.clone())?;
        // A tree comes this way when cached bytes do not authenticate. The store has been mended since, or has lied.
        if !plyfs_core::background::is_on()
            && self.cache.read(name, clip(range, LONGEST)).is_some_and(|cached| cached != bytes)
        {
            self.cache.forget(name);
        }
        Ok(bytes)
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.cache.delete(name)
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.cache.list()
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.cache.list_log()
    }

    fn is_away(&self) -> bool {
        self.cache.is_away()
    }

    fn space(&self) -> Option<Space> {
        self.cache.space()
    }

    fn reach(&self) -> Reach {
        self.cache.reach()
    }

    fn sizes(&self) -> crate::Sizes {
        self.cache.sizes()
    }

    fn room(&self) -> Option<Box<dyn Room>> {
        self.cache.store.room()
    }
}

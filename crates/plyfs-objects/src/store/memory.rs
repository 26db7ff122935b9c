//! The smallest store, for tests and as an example.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Errno, Result, Space};

use super::{Area, Name, Put, Reach, Store, clip};

/// Keeps objects in memory. It starts empty.
#[derive(Default)]
pub struct Memory(Mutex<BTreeMap<Name, Arc<[u8]>>>);

impl Memory {
    /// The bytes that it holds.
    pub fn used(&self) -> usize {
        self.0.lock().values().map(|object| object.len()).sum()
    }

    fn names_in(&self, area: Area) -> Vec<Name> {
        self.0.lock().keys().filter(|name| name.1 == area).copied().collect()
    }
}

/// A clone is another store with the same objects.
impl Clone for Memory {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }
}

impl Store for Memory {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let mut objects = self.0.lock();
        if how == Put::New && objects.contains_key(name) {
            return Err(Errno::EXIST.into());
        }
        objects.insert(*name, bytes.into());
        Ok(())
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let object = self.0.lock().get(name).cloned().ok_or(Errno::NOENT)?;
        Ok(object[clip(range, object.len())].to_vec())
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.0.lock().remove(name);
        Ok(())
    }

    fn list(&self) -> Result<Vec<Name>> {
        Ok(self.names_in(Area::Flat))
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        Ok(self.names_in(Area::Log))
    }

    fn space(&self) -> Option<Space> {
        None
    }

    fn reach(&self) -> Reach {
        Reach::Local
    }
}

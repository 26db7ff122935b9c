//! The log area of a store, as a store of its own, so that notes can be kept there.

use std::ops::Range;
use std::sync::Arc;

use plyfs_core::{Result, Space};
use plyfs_objects::Store;
use plyfs_objects::store::{Area, Name, Put, Reach};

pub(super) struct LogArea(pub(super) Arc<dyn Store>);

impl Store for LogArea {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.0.put(&Name(name.0, Area::Log), bytes, how)
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        self.0.get(&Name(name.0, Area::Log), range)
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.0.delete(&Name(name.0, Area::Log))
    }

    fn list(&self) -> Result<Vec<Name>> {
        Ok(self.0.list_log()?.into_iter().map(|name| Name(name.0, Area::Flat)).collect())
    }

    fn is_away(&self) -> bool {
        self.0.is_away()
    }

    fn space(&self) -> Option<Space> {
        self.0.space()
    }

    fn reach(&self) -> Reach {
        self.0.reach()
    }
}

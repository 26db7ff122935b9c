//! A member's store, seen through that member's names and mask.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use plyfs_core::{Errno, Result};
use plyfs_crypto::ObjectKeys;

use super::verify::Object;
use crate::store::{Area, Name, Put, Role, Room, Store};

pub struct Connection {
    pub store: Arc<dyn Store>,
    keys: Arc<ObjectKeys>,
    is_masked: bool,
    /// A store with no such area keeps the log among its other objects.
    has_log: OnceLock<bool>,
}

impl Connection {
    pub fn new(store: Arc<dyn Store>, keys: Arc<ObjectKeys>, is_masked: bool) -> Self {
        Self { store, keys, is_masked, has_log: OnceLock::new() }
    }

    /// `None` if it has no such area.
    fn list_log(&self) -> Result<Option<Vec<Name>>> {
        let names = match self.store.list_log() {
            Err(error) if error.is(Errno::OPNOTSUPP) => None,
            names => Some(names?),
        };
        self.has_log.get_or_init(|| names.is_some());
        Ok(names)
    }

    fn name(&self, object: Object) -> Result<Name> {
        let has_log =
            || self.has_log.get().map_or_else(|| self.list_log().map(|it| it.is_some()), |&it| Ok(it));
        let area = if object.area == Area::Log && has_log()? { Area::Log } else { Area::Flat };
        Ok(Name(self.keys.name(&object.label), area))
    }

    pub fn put(
        &self,
        object: Object,
        mut shard: Vec<u8>,
        how: Put,
        room: Option<&mut Box<dyn Room>>,
    ) -> Result<()> {
        let name = self.name(object)?;
        if self.is_masked {
            self.keys.mask(&name.0, 0, &mut shard);
        }
        match room {
            Some(room) => room.put(&name, &shard, how),
            None => self.store.put(&name, &shard, how),
        }
    }

    pub fn get(&self, object: Object, range: Range<usize>) -> Result<Vec<u8>> {
        let name = self.name(object)?;
        let mut bytes = self.store.get(&name, range.clone())?;
        if self.is_masked {
            self.keys.mask(&name.0, range.start, &mut bytes);
        }
        Ok(bytes)
    }

    pub fn delete(&self, object: Object) -> Result<()> {
        self.store.delete(&self.name(object)?)
    }

    pub fn list(&self, area: Area) -> Result<Vec<Object>> {
        let names = if area == Area::Log { self.list_log()? } else { None };
        let names = names.map_or_else(|| self.store.list(), Ok)?;
        let objects = names.iter().filter_map(|name| Some(Object { label: self.keys.label(&name.0)?, area }));
        Ok(objects.filter(|object| area == Area::Flat || object.role() == Some(Role::History)).collect())
    }
}

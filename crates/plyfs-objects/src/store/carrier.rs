//! Keeps objects as pictures in another store.

use std::ops::Range;

use plyfs_core::{Errno, Error, Result, Space};

use super::picture::{self, Layout};
use super::{Area, Hold, LONGEST, Name, Put, Reach, Room, Store, WHOLE, clip, keep};
use crate::SIZES;

/// Turns each object into a PNG file. The store beneath gets those files, whose lengths are not [`SIZES`].
pub struct Carrier<S>(S);

impl<S: Store> Carrier<S> {
    /// Wraps a store.
    pub fn new(store: S) -> Self {
        Self(store)
    }
}

fn layout(reach: Reach, size: usize) -> Result<Layout> {
    if !SIZES.contains(&size) {
        return Err(Error::new(Errno::INVAL, format!("no picture holds {size} bytes")));
    }
    Ok(if reach == Reach::Objects { Layout::square(size) } else { Layout::FIXED })
}

/// An album has no subfolders.
fn flat(name: &Name) -> Result<&Name> {
    if name.1 == Area::Flat { Ok(name) } else { Err(Errno::OPNOTSUPP.into()) }
}

impl<S: Store> Store for Carrier<S> {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.0.put(flat(name)?, &layout(self.reach(), bytes.len())?.encode(bytes), how)
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let (name, range) = (flat(name).map_err(|_| Errno::NOENT)?, clip(range, LONGEST));
        let bytes = if self.reach() == Reach::Objects {
            picture::decode(&self.0.get(name, WHOLE)?).map(|object| keep(object, range))
        } else {
            Layout::FIXED.strip(self.0.get(name, Layout::FIXED.span(&range))?, &range)
        };
        bytes.ok_or_else(|| Error::damage(format!("the picture {name} has been changed")))
    }

    fn delete(&self, name: &Name) -> Result<()> {
        flat(name).map_or(Ok(()), |name| self.0.delete(name))
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.0.list()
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

    fn room(&self) -> Option<Box<dyn Room>> {
        Some(Box::new(PictureRoom { room: self.0.room()?, reach: self.reach() }))
    }
}

struct PictureRoom {
    room: Box<dyn Room>,
    reach: Reach,
}

impl Room for PictureRoom {
    fn hold(&mut self, size: usize) -> Result<Hold> {
        self.room.hold(layout(self.reach, size)?.file_len(size))
    }

    fn put(&mut self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.room.put(flat(name)?, &layout(self.reach, bytes.len())?.encode(bytes), how)
    }
}

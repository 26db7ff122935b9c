//! One key's objects in a store: their names, their sizes, and the sealing of those that are read whole.

use std::sync::Arc;

use plyfs_core::tree::optional;
use plyfs_core::{Errno, Error, Result};
use plyfs_crypto::{Cipher, Key, ObjectKeys, TAG_LEN};
use rand::Rng;
use rand::rand_core::UnwrapErr;
use rand::rngs::SysRng;
use zeroize::Zeroizing;

use crate::crew::in_parallel;
use crate::sizes::{LARGEST, Sizes};
use crate::store::{Area, Name, Put, Reach, Role, Roles, Room, Store, WHOLE};

/// That of a tree's objects. Notes are still of version 1.
pub(crate) const VERSION: u8 = 2;
pub(crate) const STAMP_LEN: usize = 16;
/// The stamp, the version, the length and the tag.
const OVERHEAD: usize = STAMP_LEN + 1 + 4 + TAG_LEN;

/// Randomness for what must never repeat. A snapshot of a virtual machine would copy a generator in this process,
/// whereas the kernel reseeds its own.
pub(crate) fn fresh() -> impl Rng {
    UnwrapErr(SysRng)
}

pub(crate) fn random_bits() -> u64 {
    fresh().next_u64()
}

/// An id for a [`Label`].
pub(crate) fn random_id() -> u64 {
    random_bits() >> 8
}

/// One object of a commit or a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Entry {
    /// Of 56 bits.
    pub writer: u64,
    pub number: u32,
    /// 0 for the commit. 1 and 2 for the copies of the checkpoint that follows it.
    pub slot: u8,
    /// 0 for the object that is stored last, and that counts the others.
    pub part: u16,
}

/// What an object is. Its name is this, encrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Label {
    Note(u64),
    Root(u64),
    Reserve(u64),
    /// An id of 56 bits, and its number.
    Pack(u64, u64),
    Log(Area, Entry),
    /// Of format 1, like the next two.
    Lease,
    Commit(u64),
    /// A piece of a checkpoint or of a long commit: an id of 56 bits, and its index.
    Part(u64, u64),
}

impl Label {
    fn version(self) -> u8 {
        if matches!(self, Self::Note(_)) { 1 } else { VERSION }
    }

    pub(crate) fn role(self) -> Option<Role> {
        match self {
            Self::Pack(..) => Some(Role::Content),
            Self::Log(..) => Some(Role::History),
            Self::Root(_) => Some(Role::Root),
            Self::Reserve(_) => Some(Role::Reserve),
            _ => None,
        }
    }

    pub(crate) fn to_bytes(self) -> [u8; 16] {
        let (kind, id, number) = match self {
            Self::Note(number) => (0, 0, number),
            Self::Root(copy) => (1, 0, copy),
            Self::Lease => (2, 0, 0),
            Self::Reserve(number) => (3, 0, number),
            Self::Commit(number) => (4, 0, number),
            Self::Pack(id, number) => (5, id, number),
            Self::Part(id, index) => (6, id, index),
            Self::Log(_, Entry { writer, number, slot, part }) => {
                (7, writer, u64::from(number) << 32 | u64::from(slot) << 16 | u64::from(part))
            }
        };
        (kind << 120 | u128::from(id) << 64 | u128::from(number)).to_be_bytes()
    }

    /// All but notes.
    pub(crate) fn of_tree(bytes: [u8; 16], area: Area) -> Option<Self> {
        let label = u128::from_be_bytes(bytes);
        let (id, number) = ((label >> 64) as u64 & (u64::MAX >> 8), label as u64);
        let (slot, part) = ((number >> 16) as u8, number as u16);
        match label >> 120 {
            1 => Some(Self::Root(number)),
            2 => Some(Self::Lease),
            3 => Some(Self::Reserve(number)),
            4 => Some(Self::Commit(number)),
            5 => Some(Self::Pack(id, number)),
            6 => Some(Self::Part(id, number)),
            7 => Some(Self::Log(area, Entry { writer: id, number: (number >> 32) as u32, slot, part })),
            _ => None,
        }
    }
}

/// Decrypts any object but a pack in place, and returns its frame if it is authentic.
pub(crate) fn unseal<'a>(keys: &ObjectKeys, name: &Name, object: &'a mut [u8]) -> Option<&'a [u8]> {
    let (stamp, frame) = object.split_at_mut_checked(STAMP_LEN)?;
    keys.cipher(&[&name.0[..], stamp].concat()).open(0, frame).then_some(frame)
}

/// One key's view of a store. The objects of other keys, and chaff, all look alike to it.
///
/// Beside a tree, it can keep *notes*: small numbered objects, such as a key slot or a volume file.
pub struct Vault {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) keys: ObjectKeys,
    /// That of packs.
    pub(crate) cipher: &'static Cipher,
    pub(crate) sizes: Sizes,
}

impl Vault {
    /// The most that a note holds.
    pub const NOTE_MAX: usize = LARGEST - OVERHEAD;

    /// Reads nothing yet.
    pub fn new(store: Arc<dyn Store>, key: &Key) -> Self {
        Self { sizes: store.sizes(), store, keys: ObjectKeys::new(key), cipher: Cipher::standard() }
    }

    /// The note with this number, if there is one. One that has been tampered with is damage.
    pub fn note(&self, number: u64) -> Result<Option<Zeroizing<Vec<u8>>>> {
        self.get(Label::Note(number))
    }

    /// Makes a few requests that do not depend on each other: all at once, where each takes a round trip.
    pub fn at_once<T: Sync, R: Send>(
        &self,
        items: &[T],
        request: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        in_parallel(if self.store.reach() == Reach::Ranges { 4 } else { 1 }, items, request)
    }

    /// Stores a note.
    pub fn put_note(&self, number: u64, body: &[u8], how: Put) -> Result<()> {
        self.put(Label::Note(number), body, how)
    }

    /// The name of a note, by which it can be deleted without the key.
    pub fn note_name(&self, number: u64) -> Name {
        self.name(Label::Note(number))
    }

    pub(crate) fn name(&self, label: Label) -> Name {
        let area = if let Label::Log(area, _) = label { area } else { Area::Flat };
        Name(self.keys.name(&label.to_bytes()), area)
    }

    pub(crate) fn label(&self, name: &Name) -> Option<Label> {
        Label::of_tree(self.keys.label(&name.0)?, name.1)
    }

    /// This key's objects in an area, but for its notes.
    pub(crate) fn inventory(&self, area: Area) -> Result<Vec<Label>> {
        let names = match area {
            Area::Flat => self.store.list(),
            Area::Log => self.store.list_log(),
        };
        Ok(names?.iter().filter_map(|name| self.label(name)).collect())
    }

    pub(crate) fn missing(&self, label: Label) -> Error {
        Error::damage(format!("the object {} is missing", self.name(label)))
    }

    pub(crate) fn delete(&self, label: Label) -> Result<()> {
        self.store.delete(&self.name(label))
    }

    /// The size of the object for a body of `len` bytes.
    pub(crate) fn size_of(&self, len: usize) -> Result<usize> {
        Ok(self.sizes.fit(len + OVERHEAD).ok_or(Errno::FBIG)?)
    }

    /// The longest body that the store takes.
    pub(crate) fn longest_body(&self) -> usize {
        self.sizes.largest() - OVERHEAD
    }

    pub(crate) fn put(&self, label: Label, body: &[u8], how: Put) -> Result<()> {
        self.put_in(None, label, body, how)
    }

    /// Uses `room`, if there is one.
    pub(crate) fn put_in(
        &self,
        room: Option<&mut Box<dyn Room>>,
        label: Label,
        body: &[u8],
        how: Put,
    ) -> Result<()> {
        let (name, size) = (self.name(label), self.size_of(body.len())?);
        let mut object = vec![0; size];
        let (stamp, frame) = object.split_at_mut(STAMP_LEN);
        fresh().fill_bytes(stamp);
        frame[0] = label.version();
        frame[1..5].copy_from_slice(&(body.len() as u32).to_le_bytes());
        frame[5..][..body.len()].copy_from_slice(body);
        self.keys.cipher(&[&name.0[..], stamp].concat()).seal(0, frame);
        match room {
            Some(room) => room.put(&name, &object, how),
            None => self.store.put(&name, &object, how),
        }
    }

    pub(crate) fn get(&self, label: Label) -> Result<Option<Zeroizing<Vec<u8>>>> {
        Ok(self.get_versioned(label)?.map(|(_, body)| body))
    }

    /// Its version, which is not newer than this plyfs, and its body.
    pub(crate) fn get_versioned(&self, label: Label) -> Result<Option<(u8, Zeroizing<Vec<u8>>)>> {
        let name = self.name(label);
        let Some(object) = optional(self.store.get(&name, WHOLE))? else { return Ok(None) };
        let damaged = || Error::damage(format!("the object {name} has been changed"));
        let mut object = Zeroizing::new(object);
        let frame = unseal(&self.keys, &name, &mut object).ok_or_else(damaged)?;
        let (&[version, len @ ..], rest) = frame.split_first_chunk::<5>().ok_or_else(damaged)?;
        let newest = label.version();
        if version > newest {
            let message =
                format!("its objects have format {version}, and this plyfs reads only up to {newest}");
            return Err(Error::new(Errno::PROTO, message));
        }
        let body = rest.get(..u32::from_le_bytes(len) as usize).ok_or_else(damaged)?;
        Ok(Some((version, Zeroizing::new(body.to_vec()))))
    }

    /// Whether an object is there, whole or not.
    pub(crate) fn has(&self, label: Label) -> Result<bool> {
        Ok(optional(self.store.get(&self.name(label), 0..1))?.is_some())
    }
}

impl Roles for Vault {
    fn role(&self, name: &Name) -> Option<Role> {
        self.label(name)?.role()
    }

    fn roots(&self) -> Vec<Name> {
        (0..2).map(|copy| self.name(Label::Root(copy))).collect()
    }
}

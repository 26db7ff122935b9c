//! The notes that hold a ply's records: their numbers, and finding them.
//!
//! A record is two notes, whose numbers differ in the last bit. The first bits come from the ply's name and the rest
//! are random, so devices that write apart never take the same name, and a record is found only by a listing. That is
//! one of the log area, but for a volume that keeps flat names, whose tree needs the whole listing anyway.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Errno, Result};
use plyfs_crypto::Key;
use plyfs_objects::store::{Area, Name, Put, Url};
use plyfs_objects::{Store, Vault};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::log_area::LogArea;

const KEY: &str = "volume record";
const RANDOM_BITS: u32 = 40;
/// How often a store is listed while its records are being replaced.
const LISTINGS: usize = 3;
/// Where plyfs 0.1.0 finds no record, it advises `recover`. This in the record's place makes it advise an upgrade.
const SIGNPOST: &[u8] = b"file = \"format = 2\"\n";

/// Where one copy of a record is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) area: Area,
    number: u64,
}

impl Place {
    pub(crate) fn twin(self) -> Self {
        Self { number: self.number ^ 1, ..self }
    }

    pub(crate) fn is_copy_of(self, other: Self) -> bool {
        self == other || self == other.twin()
    }
}

/// A note, with its body unless it is damaged.
type Note = (Place, Option<Zeroizing<Vec<u8>>>);
type UrlAndPly = (String, String);

/// The notes that this process has last seen, by URL and ply. Whoever writes a record deletes those before it, so
/// while they are all there the store need not be listed again.
#[derive(Clone, Default)]
pub(crate) struct Listings(Arc<Mutex<BTreeMap<UrlAndPly, Vec<Place>>>>);

pub(crate) struct Notes {
    flat: Vault,
    log: Vault,
    /// The one place that format 1 had.
    pub(crate) first: Place,
    listings: Listings,
    listed_as: UrlAndPly,
}

impl Notes {
    pub(crate) fn new(ply: &str, url: &Url, store: &Arc<dyn Store>, key: &Key, listings: &Listings) -> Self {
        let (key, hash) = (Self::key(key), Sha256::digest(ply));
        let number = u64::from_be_bytes(std::array::from_fn(|index| hash[index]));
        Self {
            flat: Vault::new(store.clone(), &key),
            log: Vault::new(Arc::new(LogArea(store.clone())), &key),
            first: Place { area: Area::Flat, number },
            listings: listings.clone(),
            listed_as: (url.to_string(), ply.into()),
        }
    }

    /// That of the records of all of a volume's plies.
    pub(crate) fn key(stack_key: &Key) -> Key {
        stack_key.subkey(KEY)
    }

    fn vault(&self, area: Area) -> &Vault {
        if area == Area::Log { &self.log } else { &self.flat }
    }

    /// The notes of every ply of the volume that lie in `area`.
    fn list(&self, area: Area) -> Result<Vec<Place>> {
        match self.vault(area).note_numbers() {
            Err(error) if area == Area::Log && error.is(Errno::OPNOTSUPP) => Ok(Vec::new()),
            numbers => Ok(numbers?.into_iter().map(|number| Place { area, number }).collect()),
        }
    }

    fn list_own(&self, area: Area) -> Result<Vec<Place>> {
        let is_own = |place: &Place| (place.number ^ self.first.number) >> RANDOM_BITS == 0;
        Ok(self.list(area)?.into_iter().filter(is_own).collect())
    }

    /// Those of `places` that are there.
    fn fetch(&self, places: &[Place]) -> Result<Vec<Note>> {
        let fetch = |&place: &Place| match self.vault(place.area).note(place.number) {
            Err(error) if error.is_damage() => Ok(Some((place, None))),
            read => Ok(read?.filter(|body| **body != SIGNPOST).map(|body| (place, Some(body)))),
        };
        Ok(self.flat.at_once(places, fetch)?.into_iter().flatten().collect())
    }

    /// The notes of all the volume's plies, from a listing of the whole store.
    pub(crate) fn of_all_plies(&self) -> Result<Vec<Note>> {
        self.fetch(&[self.list(Area::Log)?, self.list(Area::Flat)?].concat())
    }

    /// The ply's notes. Unless it is to look `everywhere`, it stops at a record in the log area.
    pub(crate) fn read(&self, everywhere: bool) -> Result<Vec<Note>> {
        let has_record = |notes: &[Note]| notes.iter().any(|(_, body)| body.is_some());
        let known = self.listings.0.lock().get(&self.listed_as).filter(|_| !everywhere).cloned();
        let mut notes = self.fetch(known.as_deref().unwrap_or_default())?;
        if known.is_some_and(|known| known.len() == notes.len()) && has_record(&notes) {
            return Ok(notes);
        }
        for attempt in 0..LISTINGS {
            let mut listed = self.list_own(Area::Log)?;
            notes = self.fetch(&listed)?;
            let is_enough = has_record(&notes) && !everywhere;
            // A kill or a merge may have left the record of format 1, with its old slots.
            let flat =
                if is_enough { vec![self.first, self.first.twin()] } else { self.list_own(Area::Flat)? };
            notes.extend(self.fetch(&flat)?);
            listed.extend(flat.into_iter().filter(|place| !place.is_copy_of(self.first)));
            // A listing that ran while one record replaced another may show the old one, or neither.
            let is_steady = listed.iter().all(|place| notes.iter().any(|(found, _)| found == place));
            if is_steady && (attempt > 0 || !notes.is_empty()) {
                break;
            }
        }
        self.remember(notes.iter().map(|(place, _)| *place).collect());
        Ok(notes)
    }

    pub(crate) fn remember(&self, places: Vec<Place>) {
        self.listings.0.lock().insert(self.listed_as.clone(), places);
    }

    /// Stores both copies of a new record. They are flat in a store that has no log area.
    pub(crate) fn put(&self, area: Area, body: &[u8]) -> Result<Place> {
        let number =
            self.first.number >> RANDOM_BITS << RANDOM_BITS | rand::random::<u64>() >> (64 - RANDOM_BITS);
        let put = |number| self.vault(area).put_note(number, body, Put::New);
        match put(number) {
            Err(error) if area == Area::Log && error.is(Errno::OPNOTSUPP) => self.put(Area::Flat, body),
            first => first.and_then(|()| put(number ^ 1)).map(|()| Place { area, number }),
        }
    }

    pub(crate) fn put_signpost(&self) -> Result<()> {
        self.flat.put_note(self.first.number, SIGNPOST, Put::New)
    }

    pub(crate) fn delete(&self, store: &dyn Store, place: Place) -> Result<()> {
        store.delete(&Name(self.flat.note_name(place.number).0, place.area))
    }
}

#[cfg(test)]
mod tests {
    use plyfs_objects::store::Memory;

    use super::*;
    use crate::document::Document;
    use crate::record::Record;
    use crate::remote::Remote;
    use crate::{ErrorKind, Stack};

    #[test]
    fn a_reader_of_format_1_is_told_to_upgrade() {
        let (key, url) = (Key::filled(|key| key.fill(1)), Url::parse("packed:/store").unwrap().unwrap());
        let (store, listings): (Arc<dyn Store>, _) = (Arc::new(Memory::default()), Listings::default());
        let remote = Remote::new("store", &url, store.clone(), &key, &listings);
        let document = Document::new(&key, Stack::objects(&url));
        remote.write(&mut Record::new("store", "".as_ref(), &document)).unwrap();

        let notes = Notes::new("store", &url, &store, &key, &listings);
        let signpost = notes.flat.note(notes.first.number).unwrap().unwrap();
        let table: toml::Table = str::from_utf8(&signpost).unwrap().parse().unwrap();
        let file = Document::parse(table["file"].as_str().unwrap().as_bytes(), "".as_ref());
        assert_eq!(file.err().unwrap().kind(), ErrorKind::TooNew);
        assert!(remote.read_everywhere().unwrap().unwrap().is_current("".as_ref(), &document));
    }
}

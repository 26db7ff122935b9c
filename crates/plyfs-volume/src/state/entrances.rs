//! The way into a volume while its store is away: a copy of the salt, the pointers and the record.
//!
//! The copy is one file on the store's [`Shelf`], and an empty file beside it names each URL that has led there. It is
//! replaced whenever the record is seen to have changed, so a passphrase that is gone from the store goes here too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use data_encoding::HEXLOWER;
use parking_lot::Mutex;
use plyfs_core::{Errno, Result, Space};
use plyfs_crypto::Key;
use plyfs_objects::Store;
use plyfs_objects::store::{Area, Memory, Name, Put, Reach, Url, WHOLE};
use sha2::{Digest, Sha256};

use super::shelf::STORES;
use super::{Folders, Shelf};
use crate::paths::replace_durably;
use crate::places::Places;
use crate::record::{Listings, Record};
use crate::remote::Remote;

const FILE: &str = "entrance";
/// The revision of the volume file in the copy.
const COPIED: &str = "entrance-revision";
const TITLE: &[u8] = b"plyfs entrance 1\n";

/// The file: its title, the stamp, and then each object as its area, its name, its length and its bytes.
struct Copy {
    /// Changes with the record.
    stamp: [u8; 32],
    objects: BTreeMap<Name, Vec<u8>>,
}

impl Copy {
    fn read(path: &Path) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        let (&stamp, mut rest) = bytes.strip_prefix(TITLE)?.split_first_chunk()?;
        let mut objects = BTreeMap::new();
        while let Some((&[area, name @ ..], after)) = rest.split_first_chunk::<33>() {
            let (len, after) = after.split_first_chunk()?;
            let object;
            (object, rest) = after.split_at_checked(u32::from_le_bytes(*len) as usize)?;
            objects.insert(Name(name, if area == 0 { Area::Flat } else { Area::Log }), object.to_vec());
        }
        Some(Self { stamp, objects })
    }

    fn write(&self, path: &Path) -> std::io::Result<()> {
        let mut bytes = [TITLE, &self.stamp].concat();
        for (name, object) in &self.objects {
            let (area, len) = ([u8::from(name.1 == Area::Log)], (object.len() as u32).to_le_bytes());
            bytes.extend([&area[..], &name.0, &len, object].concat());
        }
        replace_durably(path, &bytes)
    }
}

fn sign_of(url: &Url) -> String {
    format!("url-{}", HEXLOWER.encode(&Sha256::digest(url.to_string())[..16]))
}

fn copies_at(folders: &Folders, url: &Url) -> Vec<(PathBuf, Copy)> {
    let shelves = folders.state.iter().flat_map(|state| fs::read_dir(state.path.join(STORES))).flatten();
    let shelves =
        shelves.flatten().map(|shelf| shelf.path()).filter(|shelf| shelf.join(sign_of(url)).exists());
    let mut files: Vec<_> = shelves.map(|shelf| shelf.join(FILE)).collect();
    // Of two volumes that have had one URL and one passphrase, the later is meant.
    let used =
        |file: &PathBuf| file.with_file_name(sign_of(url)).metadata().and_then(|it| it.modified()).ok();
    files.sort_by_cached_key(|file| std::cmp::Reverse(used(file)));
    files.into_iter().filter_map(|file| Copy::read(&file).map(|copy| (file, copy))).collect()
}

/// A store in memory for each volume that this device has entered by `url`.
pub(crate) fn stand_ins(folders: &Folders, url: &Url) -> Vec<Arc<dyn Store>> {
    let stand_in = |(_, copy): (_, Copy)| {
        let store = Memory::default();
        copy.objects.iter().try_for_each(|(name, object)| store.put(name, object, Put::New)).ok()?;
        Some(Arc::new(store) as Arc<dyn Store>)
    };
    copies_at(folders, url).into_iter().filter_map(stand_in).collect()
}

/// The shelf of the store or the tree `name`.
fn shelf_of(folders: &Folders, name: &str, stack_key: &Key) -> Option<Shelf> {
    Shelf::of(folders, Remote::tree_key(name, stack_key).fingerprint()).ok()
}

/// Follows a record that has just been read. It makes a shelf only beside that of the store's tree, and clears that of
/// a volume that is deniable.
pub(crate) fn follow(places: &Places, remote: &Remote, record: &Record, stack_key: &Key) {
    let (folders, document) = (places.remotes.folders(), record.versions(&remote.url).in_force(stack_key));
    let (stack, Some(shelf)) = (&document.stack, shelf_of(&folders, &remote.name, stack_key)) else { return };
    let tree = stack.tree_of(&remote.name).filter(|tree| stack.is_alone(*tree));
    let is_wanted = tree.is_some() && remote.url.local_path().is_none();
    let others = tree.iter().flat_map(|tree| tree.members()).filter(|member| member.name != remote.name);
    // The copy of a store that is away must not keep a passphrase that this device knows to be gone.
    let others = others.filter_map(|member| shelf_of(&folders, &member.name, stack_key));
    others
        .filter(|other| other.number(COPIED) < Some(document.revision.into()))
        .for_each(|other| remove(&other));

    let of_tree = tree.and_then(|tree| shelf_of(&folders, tree.name, stack_key));
    let is_due = is_wanted && !document.is_deniable(places) && of_tree.is_some_and(|shelf| shelf.exists());
    if !(shelf.exists() || is_due && shelf.make().is_ok()) {
        return;
    }
    if !document.is_deniable(places) {
        shelf.note(&document);
    } else if !shelf.has_seen_past(&document) && shelf.clear() {
        return;
    }
    let path = shelf.file(FILE);
    let stamp = stamp_of(record);
    if Copy::read(&path).is_none_or(|copy| copy.stamp != stamp) {
        // First, so that no failure leaves an old passphrase.
        remove(&shelf);
        let Some(copy) = is_wanted.then(|| fetch(remote, stack_key)).flatten() else { return };
        if let Err(error) = copy.write(&path) {
            log::warn!("the volume will not open while its store is away: {}: {error}", path.display());
        }
    }
    if is_wanted {
        shelf.raise(COPIED, document.revision.into());
        let _ = fs::write(shelf.file(&sign_of(&remote.url)), "");
    }
}

/// Removes the copy, durably.
pub(super) fn remove(shelf: &Shelf) {
    let _ = fs::remove_file(shelf.file(FILE)).and_then(|()| fs::File::open(shelf.file("."))?.sync_all());
}

/// Whether [`follow`] has yet to make the copy for that URL of the store `name`.
pub(crate) fn is_missing(folders: &Folders, name: &str, url: &Url, stack_key: &Key) -> bool {
    let lacks = |shelf: Shelf| !shelf.file(FILE).exists() || !shelf.file(&sign_of(url)).exists();
    shelf_of(folders, name, stack_key).is_some_and(lacks)
}

fn stamp_of(record: &Record) -> [u8; 32] {
    let mut hash = Sha256::new();
    [&record.document].into_iter().chain(&record.conflicts).for_each(|file| hash.update(file.digest()));
    record.pointers.iter().for_each(|(_, receipt)| hash.update(receipt.to_bytes()));
    hash.finalize().into()
}

fn fetch(remote: &Remote, stack_key: &Key) -> Option<Copy> {
    let recorder = Arc::new(Recorder::new(remote.store.clone()));
    let store: Arc<dyn Store> = recorder.clone();
    let again = Remote::new(&remote.name, &remote.url, store.clone(), stack_key, &Listings::default());
    let record = again.read().ok()??;
    // That reads every copy of the pointer and of its salt.
    let is_sound =
        record.pointers.iter().map(|(_, receipt)| receipt.is_sound(&store)).collect::<Result<Vec<_>>>();
    // A pointer that is mended later may have the same receipt.
    let stamp = if is_sound.ok()?.contains(&false) { [0; 32] } else { stamp_of(&record) };
    Some(Copy { stamp, objects: std::mem::take(&mut recorder.seen.lock().objects) })
}

/// A store that notes what is read from it, in memory.
pub(crate) struct Recorder {
    store: Arc<dyn Store>,
    seen: Mutex<Sightings>,
}

#[derive(Default)]
struct Sightings {
    objects: BTreeMap<Name, Vec<u8>>,
    absent: BTreeSet<Name>,
    flat: Option<Vec<Name>>,
}

impl Recorder {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, seen: Mutex::default() }
    }

    /// After a passphrase has opened nothing: drops from the copies what the store has shown to be gone. Only a store
    /// that still has their salt is believed, since a server that has lost its disk lacks everything.
    pub(crate) fn drop_absent(&self, folders: &Folders, url: &Url) {
        let Sightings { objects, absent, flat } = &*self.seen.lock();
        let is_unlisted =
            |name: &Name| name.1 == Area::Flat && flat.as_ref().is_some_and(|all| !all.contains(name));
        for (path, mut copy) in copies_at(folders, url) {
            let is_same_store = copy.objects.iter().any(|(name, object)| objects.get(name) == Some(object));
            let before = copy.objects.len();
            copy.objects.retain(|name, _| !absent.contains(name) && !is_unlisted(name));
            if is_same_store && copy.objects.len() < before {
                let _ = Copy { stamp: [0; 32], ..copy }.write(&path).or_else(|_| fs::remove_file(&path));
            }
        }
    }
}

impl Store for Recorder {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.store.put(name, bytes, how)
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let read = self.store.get(name, range.clone());
        match &read {
            Ok(object) if range == WHOLE => _ = self.seen.lock().objects.insert(*name, object.clone()),
            Err(error) if error.is(Errno::NOENT) => _ = self.seen.lock().absent.insert(*name),
            _ => {}
        }
        read
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.store.delete(name)
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.store.list().inspect(|names| self.seen.lock().flat = Some(names.clone()))
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.store.list_log()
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
}

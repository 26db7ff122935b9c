//! What a volume keeps in an object store beside its tree: a record with the volume file, and the pointers that lead
//! there from passphrases.

use std::path::Path;
use std::sync::Arc;

use plyfs_core::Errno;
use plyfs_core::tree::optional;
use plyfs_crypto::{Cost, Key};
use plyfs_objects::door::{Door, Pointer};
use plyfs_objects::store::{Area, Name, Put, Url, WHOLE};
use plyfs_objects::{Layout, Objects, SIZES, Store};
use rand::Rng;
use zeroize::Zeroizing;

use crate::copies::Versions;
use crate::document::Document;
use crate::record::{Listings, Notes, Record};
use crate::{Error, Result};

/// One `objects` ply, in its store.
pub(crate) struct Remote {
    pub(crate) name: String,
    pub(crate) url: Url,
    pub(crate) store: Arc<dyn Store>,
    /// That of its tree.
    pub(crate) key: Key,
    stack_key: Key,
    notes: Notes,
}

/// What a pointer holds: the key of its slot, the stack key, and the ply's name.
pub(crate) fn follow(pointer: &Pointer) -> Option<(Key, Key, &str)> {
    let (key, rest) = pointer.body.split_first_chunk::<{ Key::LEN }>()?;
    let (stack_key, name) = rest.split_first_chunk::<{ Key::LEN }>()?;
    let [key, stack_key] = [key, stack_key].map(|bytes| Key::filled(|out| out.copy_from_slice(bytes)));
    Some((key, stack_key, str::from_utf8(name).ok()?))
}

impl Remote {
    pub(crate) fn new(
        name: &str,
        url: &Url,
        store: Arc<dyn Store>,
        stack_key: &Key,
        listed: &Listings,
    ) -> Self {
        let (notes, key) =
            (Notes::new(name, url, &store, stack_key, listed), Self::tree_key(name, stack_key));
        Self { name: name.into(), url: url.clone(), store, key, stack_key: stack_key.clone(), notes }
    }

    pub(crate) fn tree_key(name: &str, stack_key: &Key) -> Key {
        stack_key.subkey(&format!("objects ply {name}"))
    }

    /// The names of the plies of a volume that have a record in a store. It takes a listing of the whole store.
    pub(crate) fn search(url: &Url, store: &Arc<dyn Store>, stack_key: &Key) -> Result<Vec<String>> {
        let notes = Notes::new("", url, store, stack_key, &Listings::default()).of_all_plies();
        let mut names = Vec::new();
        for (_, body) in notes.map_err(|error| Error::store("list", url, &error))? {
            let record = body.map(|body| Record::parse(&body, url)).transpose()?;
            names.extend(record.map(|record| record.name).filter(|name| !names.contains(name)));
        }
        Ok(names)
    }

    pub(crate) fn failed(&self, verb: &str, error: &plyfs_core::Error) -> Error {
        Error::store(verb, &self.url, error)
    }

    /// The record, if any copy of one is whole.
    pub(crate) fn read(&self) -> Result<Option<Record>> {
        self.gather(false)
    }

    /// The same, from a listing of the whole store. Devices that each wrote the first record after format 1 may have
    /// chosen different areas.
    pub(crate) fn read_everywhere(&self) -> Result<Option<Record>> {
        self.gather(true)
    }

    /// The record, which is looked for everywhere if it does not know `pointer`.
    pub(crate) fn read_for(&self, pointer: &Pointer) -> Result<Option<Record>> {
        match self.read()? {
            Some(record) if record.pointers.iter().all(|(_, known)| !known.is_for(pointer)) => {
                self.read_everywhere()
            }
            record => Ok(record),
        }
    }

    fn gather(&self, everywhere: bool) -> Result<Option<Record>> {
        let mut notes = Vec::new();
        for (place, body) in self.notes.read(everywhere).map_err(|error| self.failed("read", &error))? {
            let record = body.map(|body| Record::parse(&body, &self.url)).transpose()?;
            if record.as_ref().is_none_or(|record| record.name == self.name) {
                notes.push((place, record));
            }
        }
        Ok(Record::fold(notes, self.notes.first))
    }

    pub(crate) fn has_tree(&self) -> Result<bool> {
        match Objects::exists(self.store.clone(), &self.key) {
            Err(error) if error.is_damage() => Ok(true),
            exists => exists.map_err(|error| self.failed("read", &error)),
        }
    }

    pub(crate) fn create_tree(&self, layout: Layout) -> Result<()> {
        Objects::create(self.store.clone(), &self.key, layout)
            .map_err(|error| self.failed("write to", &error))
    }

    /// Makes `record` the only one in the store. If a stored one says the same, it only deletes the others.
    pub(crate) fn write(&self, record: &mut Record) -> Result<()> {
        let area = record.stored.area.unwrap_or(if record.is_deniable() { Area::Flat } else { Area::Log });
        let put = |text: &str| {
            self.notes.put(area, text.as_bytes()).map_err(|error| self.failed("write to", &error))
        };
        let notes = &record.stored.notes;
        let is_first = notes.is_empty() || notes.iter().any(|note| note.is_copy_of(self.notes.first));
        let kept = match record.stored_at().filter(|_| record.stored.area.is_some()) {
            Some(kept) => kept,
            None => record.store(put)?,
        };
        self.notes.remember(record.stored.notes.clone());
        let failed = |error| self.failed("delete from", &error);
        record.stored.dead.drain(..).try_for_each(|dead| dead.withdraw(&*self.store)).map_err(failed)?;
        let mut old = record.stored.notes.iter().filter(|note| !note.is_copy_of(kept));
        old.try_for_each(|&note| self.notes.delete(&*self.store, note)).map_err(failed)?;
        record.stored.notes.retain(|note| note.is_copy_of(kept));
        self.notes.remember(record.stored.notes.clone());
        if is_first {
            // Nothing depends on it, and it may be there already.
            let _ = self.notes.put_signpost();
        }
        Ok(())
    }

    /// Has the record [adopt](Record::adopt) `document`, and deletes the pointers of the slots that are gone.
    pub(crate) fn save(&self, origin: &Path, document: &Document, base: Option<&Versions>) -> Result<()> {
        let mut record = self.read()?.unwrap_or_else(|| Record::new(&self.name, origin, document));
        record.origin = origin.into();
        record.adopt(document, base);
        self.write(&mut record)
    }

    /// Takes away every way into the volume. The tree stays, as so much chaff.
    pub(crate) fn release(&self) -> Result<()> {
        let Some(Record { pointers, stored, .. }) = self.read_everywhere()? else { return Ok(()) };
        let mut receipts = pointers.iter().map(|(_, receipt)| receipt).chain(&stored.dead);
        (receipts.try_for_each(|receipt| receipt.withdraw(&*self.store)))
            .and_then(|()| stored.notes.iter().try_for_each(|&note| self.notes.delete(&*self.store, note)))
            .map_err(|error| self.failed("delete from", &error))
    }

    /// Whether an object that is put here fails to show in `other`, which is then another store.
    pub(crate) fn is_apart_from(&self, other: &Self) -> Result<bool> {
        let (name, mut probe) = (Name(rand::random(), Area::Flat), vec![0; SIZES[0]]);
        rand::rng().fill_bytes(&mut probe);
        self.store.put(&name, &probe, Put::New).map_err(|error| self.failed("write to", &error))?;
        let is_apart = optional(other.store.get(&name, WHOLE)).is_ok_and(|found| found.is_none());
        self.store.delete(&name).map(|()| is_apart).map_err(|error| self.failed("delete from", &error))
    }

    /// Whether the slot `id` has a pointer of which every copy is whole. A store that does not answer is believed.
    pub(crate) fn has_sound_pointer(&self, record: &Record, id: &str) -> bool {
        record.receipts(id).iter().any(|receipt| receipt.is_sound(&self.store).unwrap_or(true))
    }

    /// Fails if the passphrase leads to another volume. Says how its pointer is to be put.
    pub(crate) fn refuse_taken(&self, door: &mut Door<'_>) -> Result<Put> {
        let found = match door.find() {
            // Where the salt is lost, `point` either brings it back or refuses.
            Err(error) if error.is_damage() => return Ok(Put::New),
            found => found.map_err(|error| self.failed("read", &error))?,
        };
        match found.as_ref().map(follow) {
            None => Ok(Put::New),
            Some(Some((_, known, _))) if known.fingerprint() == self.stack_key.fingerprint() => {
                Ok(Put::Replace)
            }
            Some(_) => Err(self.taken()),
        }
    }

    fn taken(&self) -> Error {
        let message = format!("that passphrase already opens a volume in {}", self.url);
        Error::refused(message, "use `plyfs mount`, or choose another passphrase")
    }

    /// Leads the passphrase of the slot `id` to `key`, and notes that in `record`.
    pub(crate) fn point(
        &self,
        record: &mut Record,
        door: &mut Door<'_>,
        (id, cost): (&str, Cost),
        key: &Key,
    ) -> Result<()> {
        let earlier: Vec<_> = record.pointers.iter().map(|(_, receipt)| *receipt).collect();
        let failed = |error: plyfs_core::Error| match error.errno() {
            Errno::EXIST => self.taken(),
            _ => self.failed("write to", &error),
        };
        // First, since without the salt no other volume's pointer would be seen.
        earlier.last().map_or(Ok(()), |receipt| receipt.mend_salt(&self.store)).map_err(failed)?;
        let how = self
            .refuse_taken(door)
            .map(|how| if record.receipts(id).is_empty() { how } else { Put::Replace })?;
        let body = Zeroizing::new([key.expose(), self.stack_key.expose(), self.name.as_bytes()].concat());
        let receipt = door.point(cost, &body, how, &earlier).map_err(failed)?;
        record.set_pointer(id, receipt);
        self.write(record)
    }
}

//! The record: what an object store keeps of the volume file, with the receipts of its pointers.
//!
//! A record is written once, under a number of its own, and the ones that it was made from are then deleted. So a
//! store usually has one. It has several after a kill, or after copies of it were changed apart and merged. They are
//! read as one: a volume file that any of them has replaced is gone, and the others are conflict copies.

mod log_area;
mod notes;

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use plyfs_objects::door::Receipt;
use plyfs_objects::store::{Area, Url};
use toml::Value;

pub(crate) use self::notes::{Listings, Notes, Place};
use crate::copies::{Source, Versions};
use crate::document::{Digest, Document};
use crate::fields::{Fields, hex, parse_table, table, unhex};
use crate::{Error, Result};

/// A volume file from further back that returns is taken for a conflict copy.
const MAX_REPLACED: usize = 1024;

#[derive(Clone)]
pub(crate) struct Record {
    /// Greater than that of each record that it was made from.
    serial: u32,
    pub(crate) name: String,
    /// Where the volume's own folder was last seen. Empty if it has none.
    pub(crate) origin: PathBuf,
    pub(crate) document: Document,
    /// The versions of the volume file that were made apart from `document`, and are not settled yet.
    pub(crate) conflicts: Vec<Document>,
    /// The earlier versions, newest first.
    replaced: Vec<Digest>,
    /// The pointers in this store, by the ids of their slots. A slot has several if they were written apart.
    pub(crate) pointers: Vec<(String, Receipt)>,
    pub(crate) stored: Stored,
}

/// How a record lies in its store.
#[derive(Clone, Default)]
pub(crate) struct Stored {
    /// The notes that it was read from.
    pub(crate) notes: Vec<Place>,
    /// The newest record among them, and its text, if both its copies are whole.
    newest: Option<(Place, String)>,
    /// Where the next record goes, unless that is still open.
    pub(crate) area: Option<Area>,
    /// The pointers of slots that are gone. They are deleted before the notes that tell of them.
    pub(crate) dead: Vec<Receipt>,
}

impl Record {
    pub(crate) fn new(name: &str, origin: &Path, document: &Document) -> Self {
        let (name, origin, document) = (name.into(), origin.into(), document.clone());
        let (conflicts, replaced, pointers, stored) = Default::default();
        Self { serial: 0, name, origin, document, conflicts, replaced, pointers, stored }
    }

    /// Reads the notes of one ply as one record. A note with no record is damaged. `first` is the number that
    /// format 1 gave every record of the ply.
    pub(crate) fn fold(notes: Vec<(Place, Option<Self>)>, first: Place) -> Option<Self> {
        let places: Vec<_> = notes.iter().map(|(place, _)| *place).collect();
        let mut whole: Vec<_> = notes.into_iter().filter_map(|(place, read)| Some((place, read?))).collect();
        whole.sort_by_key(|(place, record)| Reverse((record.serial, *place)));
        let (place, newest) = whole.first()?;
        let mut all = newest.clone();
        let is_twin = |(other, twin): &(Place, Self)| *other == place.twin() && twin.serial == newest.serial;
        all.stored.newest = whole.iter().any(is_twin).then(|| (*place, newest.text()));
        // A record with no whole copy may still be on its way here, so it is left alone.
        let is_read = |note: &Place| whole.iter().any(|(place, _)| place.is_copy_of(*note));
        all.stored.notes = places.into_iter().filter(is_read).collect();
        let later = whole.iter().filter(|(place, _)| !place.is_copy_of(first)).map(|(place, _)| place.area);
        all.stored.area = later.max().or(newest.is_deniable().then_some(Area::Flat));

        let mut documents = Vec::new();
        for (place, record) in &whole {
            add_new(&mut all.replaced, record.replaced.iter().copied());
            add_new(&mut all.pointers, record.pointers.iter().cloned());
            // Format 1 replaced the two copies in turn.
            let twin = whole.iter().find(|(other, _)| *other == place.twin());
            if twin.is_some_and(|(_, twin)| twin.document.revision > record.document.revision) {
                add_new(&mut all.replaced, [record.document.digest()]);
            }
            documents.extend(record.documents().cloned());
        }
        all.choose(documents);
        Some(all)
    }

    fn documents(&self) -> impl Iterator<Item = &Document> {
        [&self.document].into_iter().chain(&self.conflicts)
    }

    pub(crate) fn versions(&self, url: &Url) -> Versions {
        let mut versions = Versions::alone(self.document.clone());
        self.conflicts.iter().for_each(|copy| versions.add(Source::Record(url.clone()), copy.clone()));
        versions
    }

    pub(crate) fn is_deniable(&self) -> bool {
        self.document.stack.is_deniable(&self.origin)
    }

    /// Takes in a volume file. If it was made from `base` just now, it replaces all the versions there. Otherwise it
    /// comes from another store, and counts by its revision.
    pub(crate) fn adopt(&mut self, document: &Document, base: Option<&Versions>) {
        let newest = self.document.revision;
        let is_behind = match base {
            Some(base) if self.conflicts.is_empty() => newest <= base.main.revision,
            Some(base) => newest < base.main.revision,
            None if self.knows(document) => return,
            None => newest < document.revision,
        };
        let mut replaced = Vec::new();
        add_new(&mut replaced, base.into_iter().flat_map(Versions::all).map(Document::digest));
        add_new(&mut replaced, self.documents().filter(|_| is_behind).map(Document::digest));
        add_new(&mut replaced, self.replaced.drain(..));
        self.replaced = replaced;
        self.choose(self.documents().chain([document]).cloned().collect());
        // A pointer comes before its slot, so a mere mount leaves one that never had any: a `passwd` may be under way.
        if base.is_some() {
            self.retire_pointers(|_| true);
        }
    }

    /// Keeps those of `documents` that have not been replaced, in an order that every device agrees on.
    fn choose(&mut self, mut documents: Vec<Document>) {
        let slots = documents.iter().flat_map(|document| &document.slots);
        let known: Vec<_> = slots.map(|slot| slot.id().to_owned()).collect();
        documents.retain(|document| !self.replaced.contains(&document.digest()));
        documents.sort_by_cached_key(|document| Reverse((document.revision, document.digest())));
        documents.dedup_by_key(|document| document.digest());
        let mut documents = documents.into_iter();
        if let Some(first) = documents.next() {
            (self.document, self.conflicts) = (first, documents.collect());
        }
        self.replaced.truncate(MAX_REPLACED);
        self.retire_pointers(|id| known.iter().any(|slot| slot == id));
    }

    /// Gives up the pointers that have no slot, if their slots' ids are `wanted`.
    fn retire_pointers(&mut self, wanted: impl Fn(&str) -> bool) {
        let has_slot = |id| self.documents().flat_map(|file| &file.slots).any(|slot| slot.is_called(id));
        let (gone, kept): (Vec<_>, Vec<_>) =
            self.pointers.iter().partition(|(id, _)| wanted(id) && !has_slot(id));
        let (mut pointers, mut dead): (Vec<_>, _) = (kept.into_iter().cloned().collect(), Vec::new());
        for (_, receipt) in gone {
            // Slots with one passphrase share a pointer, which must last as long as any of them.
            match pointers.iter().find(|(_, shared)| shared.has_name_of(receipt)).map(|(id, _)| id.clone()) {
                Some(heir) => add_new(&mut pointers, [(heir, *receipt)]),
                None => dead.push(*receipt),
            }
        }
        self.pointers = pointers;
        add_new(&mut self.stored.dead, dead);
    }

    /// Notes the new pointer of the slot `id`, in the place of any that it had.
    pub(crate) fn set_pointer(&mut self, id: &str, receipt: Receipt) {
        let old = std::mem::take(&mut self.pointers);
        for (slot, known) in old.into_iter().chain([(id.to_owned(), receipt)]) {
            if known.has_name_of(&receipt) {
                add_new(&mut self.pointers, [(slot, receipt)]);
            } else if slot == id {
                // It lay under another salt.
                self.stored.dead.push(known);
            } else {
                self.pointers.push((slot, known));
            }
        }
    }

    pub(crate) fn receipts(&self, id: &str) -> Vec<&Receipt> {
        self.pointers.iter().filter(|(slot, _)| slot == id).map(|(_, receipt)| receipt).collect()
    }

    fn knows(&self, document: &Document) -> bool {
        let digest = document.digest();
        document.revision < self.document.revision
            || self.replaced.contains(&digest)
            || self.documents().any(|known| known.digest() == digest)
    }

    /// One copy of the stored record that says all that this one does, if there is one.
    pub(crate) fn stored_at(&self) -> Option<Place> {
        self.stored.newest.as_ref().filter(|(_, text)| *text == self.text()).map(|(place, _)| *place)
    }

    /// Whether the store has this one record, whole, and it needs neither `origin` nor `document`.
    pub(crate) fn is_current(&self, origin: &Path, document: &Document) -> bool {
        let is_tidy = self.stored.notes.len() == 2 && self.stored.dead.is_empty();
        is_tidy && self.stored_at().is_some() && self.origin == origin && self.knows(document)
    }

    /// Has `put` store it as the next record.
    pub(crate) fn store(&mut self, put: impl FnOnce(&str) -> Result<Place>) -> Result<Place> {
        self.serial = self.serial.saturating_add(1);
        let text = self.text();
        let place = put(&text)?;
        (self.stored.newest, self.stored.area) = (Some((place, text)), Some(place.area));
        self.stored.notes.extend([place, place.twin()]);
        Ok(place)
    }

    pub(crate) fn parse(body: &[u8], url: &Url) -> Result<Self> {
        let malformed = || Error::damaged(format!("the volume's record in {url} is malformed"));
        let (_, table) = parse_table(body).map_err(|_| malformed())?;
        let fields = Fields::root(&table);
        let text = |key| fields.text(key).map_err(|_| malformed());
        let texts = |key| {
            let list = fields.optional(key, "", |list| list.as_array()?.iter().map(Value::as_str).collect());
            list.map(Option::<Vec<_>>::unwrap_or_default).map_err(|_| malformed())
        };
        let document = |text: &str| Document::parse(text.as_bytes(), url.to_string().as_ref());
        let pointer = |fields: &Fields<'_>| {
            let bytes = HEXLOWER.decode(fields.text("receipt").ok()?.as_bytes()).ok()?;
            Some((fields.text("slot").ok()?.to_owned(), Receipt::from_bytes(&bytes)?))
        };
        let pointers = fields.children("pointer", usize::MAX).map_err(|_| malformed())?;
        Ok(Self {
            serial: fields.number("serial").map_err(|_| malformed())?,
            conflicts: texts("conflicts")?.into_iter().map(document).collect::<Result<_>>()?,
            replaced: texts("replaced")?.into_iter().filter_map(unhex).collect(),
            pointers: pointers.iter().filter_map(pointer).collect(),
            ..Self::new(text("name")?, text("origin")?.as_ref(), &document(text("file")?)?)
        })
    }

    fn text(&self) -> String {
        let pointer = |(slot, receipt): &(String, Receipt)| {
            Value::from(table([("slot", slot.as_str().into()), ("receipt", hex(&receipt.to_bytes()))]))
        };
        let fields = table([
            ("serial", self.serial.into()),
            ("name", self.name.as_str().into()),
            ("origin", self.origin.to_string_lossy().as_ref().into()),
            ("file", self.document.text().into()),
            ("conflicts", Value::Array(self.conflicts.iter().map(|copy| copy.text().into()).collect())),
            ("replaced", Value::Array(self.replaced.iter().map(|digest| hex(digest)).collect())),
            ("pointer", Value::Array(self.pointers.iter().map(pointer).collect())),
        ]);
        fields.to_string()
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

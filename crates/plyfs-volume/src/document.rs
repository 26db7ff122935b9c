//! The text of a volume file, and of its spare. Anyone may have written it, until a key vouches for it.

use std::path::Path;

use plyfs_crypto::{Fingerprint, Key};
use sha2::{Digest as _, Sha256};
use toml::de::DeTable;
use toml::{Table, Value};

use crate::chain::MAX_LINKS;
use crate::fields::{Fault, Fields, encode, hex, parse_table, table, without_bom};
use crate::former;
use crate::keys::KeyEntry;
use crate::ops::rewrite::note;
use crate::slot::{Slot, SlotKind};

use crate::{Error, ErrorKind, Result, Stack};

pub(crate) const FORMAT: u32 = 1;
/// That of a file with the note of a rewrite, which keeps plyfs 0.1.0 from a volume that is half moved.
const FORMAT_IN_REWRITE: u32 = 2;
pub(crate) const MAX_SIZE: usize = 1 << 20;
pub(crate) const MAX_KEYS: usize = 256;
pub(crate) const MAX_SLOTS: usize = 64;
/// A wrong passphrase is tried on every slot, so their sum is limited too. In KiB.
pub(crate) const MAX_WORK: u64 = 128 << 20;

const SEAL: &str = "volume file seal";
const UNKNOWN_PLY_HINT: &str = "upgrade to a newer plyfs, or correct that line";

pub(crate) type VolumeId = [u8; 16];
/// The name of one version of a volume file.
pub(crate) type Digest = [u8; 16];

#[derive(Clone)]
pub(crate) struct Document {
    pub(crate) id: VolumeId,
    pub(crate) revision: u32,
    /// A MAC of all the rest, without which a copy in a store does not count.
    seal: Option<[u8; 32]>,
    pub(crate) stack: Stack,
    pub(crate) keys: Vec<KeyEntry>,
    pub(crate) slots: Vec<Slot>,
    /// As they were read.
    pub(crate) chain: Vec<Table>,
    /// Why a slot cannot be used, if one cannot.
    pub(crate) slot_damage: Option<Error>,
    /// The other fields at the top level: those of a rewrite, and what a later version added.
    unknown: Table,
}

impl Document {
    /// The id and the stack key come from the first key, so that recovery from it alone finds them again.
    pub(crate) fn new(key: &Key, stack: Stack) -> Self {
        let id = key.subkey("volume id").fingerprint().0;
        let keys = vec![KeyEntry::new(&id, &stack, key, &Self::first_stack_key(key))];
        Self {
            id,
            revision: 0,
            seal: None,
            stack,
            keys,
            slots: Vec::new(),
            chain: Vec::new(),
            slot_damage: None,
            unknown: Table::new(),
        }
    }

    /// The stack key of the volume whose first key is `key`.
    pub(crate) fn first_stack_key(key: &Key) -> Key {
        key.subkey("stack key")
    }

    /// `path` is for messages.
    pub(crate) fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        refuse_newer(bytes, path)?;
        let damaged = |what: String| Error::damaged(format!("{}, {what}", path.display()));
        let (text, table) = parse_table(bytes).map_err(damaged)?;
        let mut document =
            Self::read(&Fields::root(&table)).map_err(|fault| match damaged(fault.describe(text)) {
                error if fault.unknown_ply => {
                    Error::new(ErrorKind::UnknownPly, error.to_string(), UNKNOWN_PLY_HINT)
                }
                error => error,
            })?;
        document.slot_damage = document.slots.iter().find_map(|slot| match &slot.kind {
            SlotKind::Damaged(fault) => Some(damaged(fault.describe(text))),
            _ => None,
        });
        Ok(document)
    }

    fn read(fields: &Fields<'_>) -> Result<Self, Fault> {
        let newest = i64::from(newest_format(fields.table.contains_key(note::FIELD)));
        fields.get("format", "1", |format| {
            format.as_integer().filter(|format| (1..=newest).contains(format))
        })?;
        let mut unknown = fields.table.clone();
        unknown.retain(|key, _| {
            !["format", "id", "revision", "deniable", "seal", "stack", "key", "slot", "chain"].contains(&key)
        });
        let deniable = fields.optional("deniable", "true or false", Value::as_bool)?;
        let document = Self {
            id: fields.bytes("id")?,
            revision: fields.number("revision")?,
            seal: fields.bytes("seal").ok(),
            stack: Stack::read(&fields.child("stack")?)?.with_deniable(deniable),
            keys: fields.children("key", MAX_KEYS)?.iter().map(KeyEntry::read).collect::<Result<_, _>>()?,
            slots: fields.children("slot", MAX_SLOTS)?.iter().map(Slot::read).collect(),
            chain: fields.children("chain", MAX_LINKS)?.iter().map(|link| link.table.clone()).collect(),
            slot_damage: None,
            unknown,
        };
        if document.keys.is_empty() {
            return Err(fields.fault("key", "there is no [[key]]"));
        }
        if Slot::work(&document.slots) > MAX_WORK {
            return Err(
                fields.fault("slot", format!("the slots together cost more than {} GiB", MAX_WORK >> 20))
            );
        }
        Ok(document)
    }

    pub(crate) fn extra(&self, field: &str) -> Option<&Value> {
        self.unknown.get(field)
    }

    pub(crate) fn with_extra(mut self, field: &str, value: Option<Value>) -> Self {
        self.unknown.remove(field);
        self.unknown.extend(value.map(|value| (field.to_owned(), value)));
        self
    }

    pub(crate) fn has_key(&self, key: Fingerprint) -> bool {
        self.keys.iter().any(|entry| entry.fingerprint == key)
    }

    /// Whether a slot that this version can use opens `key`.
    pub(crate) fn has_slot_for(&self, key: Fingerprint) -> bool {
        self.slots.iter().any(|slot| slot.key() == Some(key))
    }

    /// The stack key, if `key` is one of the volume's and vouches for the stack.
    pub(crate) fn vouch(&self, key: &Key) -> Option<Key> {
        self.keys.iter().find_map(|entry| entry.vouch(&self.id, &self.stack, key))
    }

    /// Fails unless `key` vouches for the stack. The stack key does so too, since a mount keeps no other.
    pub(crate) fn stack_key(&self, key: &Key) -> Result<Key> {
        let is_it = || self.keys.iter().any(|entry| entry.is_under(&self.id, &self.stack, key));
        let stack_key = self.vouch(key).or_else(|| is_it().then(|| key.clone()));
        stack_key.ok_or_else(|| Error::damaged("the volume file's stack does not match its MAC".into()))
    }

    pub(crate) fn is_authentic(&self, key: &Key) -> bool {
        self.stack_key(key).is_ok()
    }

    /// Whether a holder of one of the volume's keys wrote all of it.
    pub(crate) fn is_sealed(&self, key: &Key) -> bool {
        let sealed = |(stack_key, seal): (Key, _)| stack_key.verifies(SEAL, &self.canonical(), &seal);
        self.stack_key(key).ok().zip(self.seal).is_some_and(sealed)
    }

    /// With another stack. An entry that the stack key did not vouch for stays as it is.
    pub(crate) fn restacked(mut self, stack: &Stack, stack_key: &Key) -> Self {
        for entry in self.keys.iter_mut().filter(|entry| entry.is_under(&self.id, &self.stack, stack_key)) {
            entry.renew(&self.id, stack, stack_key);
        }
        Self { stack: stack.clone(), ..self }
    }

    /// Takes over the further keys and the chain of a file whose stack was spoilt.
    pub(crate) fn inherit(&mut self, other: &Self, key: &Key) -> Result<()> {
        let stack_key = self.stack_key(key)?;
        for mut entry in other.keys.iter().cloned() {
            if self.keys.len() < MAX_KEYS && !self.has_key(entry.fingerprint) {
                entry.renew(&self.id, &self.stack, &stack_key);
                self.keys.push(entry);
            }
        }
        if self.chain.is_empty() {
            self.chain.clone_from(&other.chain);
        }
        Ok(())
    }

    /// The next revision, sealed. `path` is for messages.
    pub(crate) fn next(mut self, key: &Key, path: &Path) -> Result<Self> {
        self.revision = self.revision.saturating_add(1);
        self.seal = Some(self.stack_key(key)?.mac(SEAL, &self.canonical()));
        let text = self.text();
        if text.len() > MAX_SIZE || Self::parse(text.as_bytes(), path).is_err() {
            let message = format!("{} has no room for another slot", path.display());
            return Err(Error::refused(message, "remove one with `plyfs slot remove`"));
        }
        Ok(self)
    }

    pub(crate) fn digest(&self) -> Digest {
        let hash = Sha256::digest(self.canonical());
        std::array::from_fn(|index| hash[index])
    }

    fn canonical(&self) -> Vec<u8> {
        let (mut all, mut bytes) = (self.head(), Vec::new());
        all.extend(self.unknown.clone());
        all.extend(table([("stack", self.stack.table.clone().into()), self.key_list(), self.slot_list()]));
        all.extend(self.chain_list());
        encode(&all.into(), &mut bytes);
        bytes
    }

    pub(crate) fn text(&self) -> String {
        let mut head = self.head();
        head.extend(self.seal.map(|seal| ("seal".to_owned(), hex(&seal))));
        head.extend(self.unknown.clone());
        // An empty list would be written as a field of the last ply.
        let mut lists = table([self.key_list()]);
        lists.extend(table([self.slot_list()]).into_iter().filter(|_| !self.slots.is_empty()));
        lists.extend(self.chain_list());
        let stack = self.stack.text();
        format!(
            "# A plyfs volume. Without this file, only the recovery key opens it.\n{head}{stack}\n{lists}"
        )
    }

    /// With no slots, a spare never keeps an old passphrase alive.
    pub(crate) fn spare_text(&self) -> String {
        let (mut head, stack, mut keys) = (self.head(), self.stack.text(), table([self.key_list()]));
        head.extend(
            [note::FIELD, former::FIELD].iter().filter_map(|&it| Some((it.into(), self.extra(it)?.clone()))),
        );
        keys.extend(self.chain_list());
        format!("# The volume file without its slots, for `plyfs recover`.\n{head}{stack}\n{keys}")
    }

    fn head(&self) -> Table {
        let format = newest_format(self.extra(note::FIELD).is_some());
        let mut head =
            table([("format", format.into()), ("id", hex(&self.id)), ("revision", self.revision.into())]);
        head.extend(self.stack.deniable.map(|deniable| ("deniable".to_owned(), deniable.into())));
        head
    }

    fn key_list(&self) -> (&'static str, Value) {
        ("key", list(self.keys.iter().map(|key| &key.table)))
    }

    fn chain_list(&self) -> Option<(String, Value)> {
        (!self.chain.is_empty()).then(|| ("chain".to_owned(), list(self.chain.iter())))
    }

    fn slot_list(&self) -> (&'static str, Value) {
        ("slot", list(self.slots.iter().map(|slot| &slot.table)))
    }
}

fn newest_format(has_note: bool) -> u32 {
    if has_note { FORMAT_IN_REWRITE } else { FORMAT }
}

fn list<'a>(tables: impl Iterator<Item = &'a Table>) -> Value {
    Value::Array(tables.cloned().map(Value::Table).collect())
}

/// Looks at `format` alone: the rest of a newer file need not even be TOML.
pub(crate) fn refuse_newer(bytes: &[u8], path: &Path) -> Result<()> {
    let text = String::from_utf8_lossy(without_bom(bytes));
    let table = DeTable::parse_recoverable(&text).0.into_inner();
    let format = table.get("format").and_then(|format| format.get_ref().as_integer());
    match format.and_then(|format| u64::from_str_radix(format.as_str(), format.radix()).ok()) {
        Some(format) if format > u64::from(newest_format(table.get(note::FIELD).is_some())) => {
            Err(Error::too_new(path, format))
        }
        _ => Ok(()),
    }
}

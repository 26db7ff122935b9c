//! The `[[former]]` tables: the keys that a volume had before each `rekey`, wrapped under those that it has now.
//!
//! They let an interrupted `rekey` go on, and a device hand in what it has written under the old keys.

use plyfs_crypto::{Key, Wrapped};
use toml::Value;

use crate::document::{Document, VolumeId};
use crate::fields::{Fields, hex, table, unhex};

pub(crate) const FIELD: &str = "former";
const STACK_KEY: &str = "former stack key";
const KEY: &str = "former key";
/// A device that has missed more changes of key cannot hand in its work.
const MOST: usize = 16;

pub(crate) struct Former {
    pub(crate) id: VolumeId,
    pub(crate) stack_key: Key,
    /// The name of the tree, if that was the whole stack, so that a device may have a spool for it.
    pub(crate) tree: Option<String>,
    /// Each old key that is at hand, with the key that stands for it now.
    pub(crate) keys: Vec<(Key, Key)>,
}

impl Document {
    fn former_tables(&self) -> impl Iterator<Item = Fields<'_>> {
        let list = self.extra(FIELD).and_then(Value::as_array).into_iter().flatten();
        list.filter_map(Value::as_table).map(Fields::root)
    }

    /// Whether it says that the volume had this id before a `rekey`. No key vouches for that.
    pub(crate) fn had_id(&self, id: &VolumeId) -> bool {
        self.former_tables().any(|fields| fields.bytes("id").is_ok_and(|former| former == *id))
    }

    /// Those that are authentic, the latest first.
    pub(crate) fn formers(&self, stack_key: &Key, keys: &[Key]) -> Vec<Former> {
        let read = |fields: Fields<'_>| {
            let wrapped = fields.table.get("keys")?.as_array()?.iter();
            let wrapped: Vec<Wrapped> = wrapped.filter_map(|key| unhex(key.as_str()?)).collect();
            let pair = |key: &Key| {
                wrapped.iter().find_map(|it| key.unwrap(KEY, &self.id, it)).map(|old| (old, key.clone()))
            };
            Some(Former {
                id: fields.bytes("id").ok()?,
                stack_key: stack_key.unwrap(STACK_KEY, &self.id, &fields.bytes("stack_key").ok()?)?,
                tree: fields.text("tree").ok().map(Into::into),
                keys: keys.iter().filter_map(pair).collect(),
            })
        };
        self.former_tables().filter_map(read).collect()
    }

    pub(crate) fn with_formers(self, formers: &[Former], stack_key: &Key) -> Self {
        let write = |former: &Former| {
            let keys = former.keys.iter().map(|(old, key)| hex(&key.wrap(KEY, &self.id, old)));
            let mut fields = table([
                ("id", hex(&former.id)),
                ("stack_key", hex(&stack_key.wrap(STACK_KEY, &self.id, &former.stack_key))),
                ("keys", Value::Array(keys.collect())),
            ]);
            fields.extend(former.tree.as_deref().map(|tree| ("tree".to_owned(), tree.into())));
            Value::from(fields)
        };
        let list = formers.iter().take(MOST).map(write).collect();
        self.with_extra(FIELD, Some(Value::Array(list)))
    }
}

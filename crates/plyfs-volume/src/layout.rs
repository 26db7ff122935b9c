//! How a new tree is laid out in an object store: its cipher, and where its commits lie.

use plyfs_crypto::Cipher;
use plyfs_objects::Layout;
use plyfs_objects::store::Area;
use toml::Table;

use crate::{Assembly, LayerKind, Stack};

impl Stack {
    /// The cipher of the objects ply `name`.
    pub fn objects_cipher(&self, name: &str) -> Option<&'static Cipher> {
        self.urls().find(|(ply, _)| *ply == name)?;
        let named = self.table[name].get("cipher").and_then(|cipher| Cipher::named(cipher.as_str()?));
        Some(named.unwrap_or(Cipher::standard()))
    }

    /// For the tree of the objects ply `name`.
    pub(crate) fn layout(&self, name: &str, is_deniable: bool) -> Layout {
        let area = if is_deniable { Area::Flat } else { Area::Log };
        Layout { area, cipher: self.objects_cipher(name).unwrap_or(Cipher::standard()) }
    }

    /// The cipher for a new store that stands in for `model`, or beside it.
    pub(crate) fn cipher_like(&self, model: &str) -> &'static Cipher {
        let above = || {
            self.above(model).into_iter().find_map(|(layer, _)| match layer.kind {
                LayerKind::Encrypt { cipher, .. } => Some(cipher),
                _ => None,
            })
        };
        self.objects_cipher(model).or_else(above).unwrap_or(Cipher::standard())
    }
}

impl Assembly {
    /// Whether opening it has moved an object store from format 1 to format 2.
    pub fn has_migrated(&self) -> bool {
        let (stack, lagging) = (self.stack(), self.lagging());
        let has_migrated = |name| self.site.trees.get(name).is_some_and(|tree| tree.status().has_migrated);
        stack.urls().any(|(name, _)| !lagging.contains_key(name) && has_migrated(name))
    }
}

/// Gives the table of a store that cipher, if it is an objects ply and can have it.
pub(crate) fn with_cipher(mut store: Table, cipher: &Cipher) -> Table {
    if store.contains_key("url") && !cipher.deterministic && cipher != Cipher::standard() {
        store.insert("cipher".into(), cipher.name.into());
    }
    store
}

//! How a new tree is laid out in an object store: its cipher, and where its commits lie.

use plyfs_crypto::Cipher;
use plyfs_objects::Layout;
use plyfs_objects::store::Area;
use toml::Table;

use crate::grouping::Tree;
use crate::{Assembly, LayerKind, Stack};

impl Stack {
    /// The cipher of the objects ply that keeps its objects in the URL `name`, or is on top of the mirror or code `name`.
    pub fn objects_cipher(&self, name: &str) -> Option<&'static Cipher> {
        let (tree, kind) = (self.tree_of(name)?, &self.layer(name).ok()?.kind);
        let has_one = matches!(kind, LayerKind::Objects { .. }) || kind.is_group() && tree.head.name == name;
        has_one.then(|| self.tree_cipher(tree))
    }

    fn tree_cipher(&self, tree: Tree<'_>) -> &'static Cipher {
        let named =
            self.table[&tree.head.name].get("cipher").and_then(|cipher| Cipher::named(cipher.as_str()?));
        named.filter(|cipher| !cipher.deterministic).unwrap_or(Cipher::standard())
    }

    pub(crate) fn layout(&self, tree: Tree<'_>, is_deniable: bool) -> Layout {
        Layout { area: if is_deniable { Area::Flat } else { Area::Log }, cipher: self.tree_cipher(tree) }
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
        stack.trees().iter().any(|tree| !lagging.contains_key(&tree.head.name) && has_migrated(tree.name))
    }
}

/// Gives the table of a URL, or of the head of a group, that cipher if packs can have it.
pub(crate) fn with_cipher(mut store: Table, cipher: &Cipher) -> Table {
    if !store.contains_key("path") && !cipher.deterministic && cipher != Cipher::standard() {
        store.insert("cipher".into(), cipher.name.into());
    }
    store
}

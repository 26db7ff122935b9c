//! What each store of a stack can see, by the plies on the way to it.

use std::path::PathBuf;

use crate::{Layer, LayerKind, Stack};

/// What one store learns, beyond the tree's shape and each entry's size, times and mode, which all do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exposure {
    /// The name of its ply.
    pub store: String,
    /// Its path, as the stack gives it.
    pub path: PathBuf,
    /// What files hold, or under an erasure code a part of it.
    pub contents: bool,
    /// The names of files and folders.
    pub names: bool,
    /// Symlink targets and extended attributes.
    pub values: bool,
    /// Which files and blocks are equal.
    pub equality: bool,
}

impl Stack {
    /// What each folder sees by itself, in the order of the stack. A store under an objects ply sees none of this.
    pub fn exposure(&self) -> Vec<Exposure> {
        let (store, path) = Default::default();
        under(self.top(), Exposure { store, path, contents: true, names: true, values: true, equality: true })
    }
}

fn under(layer: &Layer, mut seen: Exposure) -> Vec<Exposure> {
    match &layer.kind {
        _ if layer.tree.is_some() => return Vec::new(),
        LayerKind::Folder { path } => {
            return vec![Exposure { store: layer.name.clone(), path: path.clone(), ..seen }];
        }
        LayerKind::Encrypt { cipher, names, .. } => {
            (seen.contents, seen.values) = (false, false);
            seen.names &= !names;
            seen.equality &= cipher.deterministic;
        }
        LayerKind::Split => (seen.contents, seen.equality) = (false, false),
        LayerKind::Objects { .. }
        | LayerKind::Mirror
        | LayerKind::Erasure { .. }
        | LayerKind::Trace
        | LayerKind::Fscrypt => {}
    }
    layer.over.iter().flat_map(|child| under(child, seen.clone())).collect()
}

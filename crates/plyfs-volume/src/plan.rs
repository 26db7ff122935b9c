//! Turns a stack into the plan of a tower.

use std::sync::Arc;

use plyfs_core::Errno;
use plyfs_plies::tower::{Plan, Shape};
use plyfs_plies::v1;

use crate::grouping::Tree;
use crate::{Layer, LayerKind, Stack};

/// `store` gives the shape of each store that holds files, and `tree` that of each objects ply.
pub(crate) fn plan(
    layer: &Layer,
    store: &impl Fn(&Layer) -> Shape,
    tree: &impl Fn(Tree<'_>) -> Shape,
) -> Plan {
    let Some(own) = Tree::at(layer) else { return on_files(layer, store, tree) };
    let over = match layer.kind {
        LayerKind::Encrypt { .. } => vec![on_files(layer, store, tree)],
        _ => layer.over.iter().map(|child| in_group(child, store, tree)).collect(),
    };
    Plan { name: layer.name.clone(), shape: tree(own), over }
}

fn in_group(layer: &Layer, store: &impl Fn(&Layer) -> Shape, tree: &impl Fn(Tree<'_>) -> Shape) -> Plan {
    let shape = match layer.kind {
        LayerKind::Encrypt { .. } => return on_files(layer, store, tree),
        LayerKind::Trace => Shape::Trace,
        _ => Shape::Grouped,
    };
    let over = layer.over.iter().map(|child| in_group(child, store, tree)).collect();
    Plan { name: layer.name.clone(), shape, over }
}

fn on_files(layer: &Layer, store: &impl Fn(&Layer) -> Shape, tree: &impl Fn(Tree<'_>) -> Shape) -> Plan {
    let shape = match &layer.kind {
        LayerKind::Folder { .. } | LayerKind::Objects { .. } => store(layer),
        LayerKind::Encrypt { .. } => Shape::Encrypt(layer.kind.encrypt_options()),
        LayerKind::Fscrypt => Shape::Store(Arc::new(|_| Err(Errno::NODEV.into()))),
        LayerKind::Mirror => Shape::Mirror,
        LayerKind::Erasure { parity } => Shape::Released(v1::Code::Erasure { parity: *parity }),
        LayerKind::Split => Shape::Released(v1::Code::Split),
        LayerKind::Trace => Shape::Trace,
    };
    let over = layer.over.iter().map(|child| plan(child, store, tree)).collect();
    Plan { name: layer.name.clone(), shape, over }
}

impl Stack {
    /// Whether it may have further keys, or be transparent. With no objects ply, it may be mounted locked too.
    pub fn has_keyring(&self) -> bool {
        self.is_kernel() || plan(self.top(), &|_| Shape::Grouped, &|_| Shape::Grouped).has_keyring()
    }
}

//! Turns a stack into the plan of a tower.

use std::sync::Arc;

use plyfs_core::Errno;
use plyfs_plies::tower::{Plan, Shape};
use plyfs_plies::v1;

use crate::{Layer, LayerKind, Stack};

/// `store` gives the shape of each store.
pub(crate) fn plan(layer: &Layer, store: &impl Fn(&Layer) -> Shape) -> Plan {
    let shape = match &layer.kind {
        LayerKind::Folder { .. } | LayerKind::Objects { .. } => store(layer),
        LayerKind::Encrypt { .. } => Shape::Encrypt(layer.kind.encrypt_options()),
        LayerKind::Fscrypt => Shape::Store(Arc::new(|_| Err(Errno::NODEV.into()))),
        LayerKind::Mirror => Shape::Mirror,
        LayerKind::Erasure { parity } => Shape::Released(v1::Code::Erasure { parity: *parity }),
        LayerKind::Split => Shape::Released(v1::Code::Split),
        LayerKind::Trace => Shape::Trace,
    };
    let over = layer.over.iter().map(|child| plan(child, store)).collect();
    Plan { name: layer.name.clone(), shape, over }
}

impl Stack {
    /// Whether it may have further keys, be mounted locked, or be transparent.
    pub fn has_keyring(&self) -> bool {
        self.is_kernel()
            || plan(self.top(), &|_| Shape::Store(Arc::new(|_| Err(Errno::NODEV.into())))).has_keyring()
    }
}

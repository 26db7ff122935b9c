//! What one process of a [`Machine`](super::Machine) holds: its ways to the stores, and its device's memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Ply, Result};

use super::MemoryStore;
use super::faults::{Faults, Life};

/// Opens the stores for one process.
#[derive(Clone, Default)]
pub struct Ports(Arc<Mutex<Vec<Port>>>);

struct Port {
    store: MemoryStore,
    /// The process still holds the store as it was before it lost power.
    severed: bool,
    opened: bool,
}

impl Ports {
    pub(super) fn new(stores: &[MemoryStore]) -> Self {
        let port = |store: &MemoryStore| Port { store: store.clone(), severed: false, opened: false };
        Self(Arc::new(Mutex::new(stores.iter().map(port).collect())))
    }

    /// The store at `index`. While it is away, every call to it fails.
    pub fn open(&self, index: usize) -> Arc<dyn Ply> {
        let port = &mut self.0.lock()[index];
        (port.opened, port.severed) = (true, false);
        Arc::new(port.store.clone())
    }

    pub(super) fn replace(&self, index: usize, store: MemoryStore) {
        let port = &mut self.0.lock()[index];
        (port.store, port.severed) = (store, port.opened);
    }

    pub(crate) fn is_severed(&self, index: usize) -> bool {
        self.0.lock()[index].severed
    }
}

/// By device and name.
pub(super) type Memories = Arc<Mutex<BTreeMap<(usize, String), Vec<u8>>>>;

/// What a device remembers. It survives every crash, and a dead process cannot change it.
#[derive(Clone)]
pub struct Device {
    index: usize,
    memories: Memories,
    life: Arc<Life>,
}

impl Device {
    pub(super) fn new(index: usize, memories: Memories, life: Arc<Life>) -> Self {
        Self { index, memories, life }
    }

    /// What was last saved under this name.
    pub fn load(&self, name: &str) -> Option<Vec<u8>> {
        self.memories.lock().get(&(self.index, name.into())).cloned()
    }

    /// Replaces that durably, in one step.
    pub fn save(&self, name: &str, bytes: &[u8]) -> Result<()> {
        Faults { life: self.life.clone(), ..Faults::default() }.step()?;
        self.memories.lock().insert((self.index, name.into()), bytes.into());
        Ok(())
    }
}

//! Several stores in memory, with the one process that uses them and the power that feeds them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use plyfs_core::Ply;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::faults::{Faults, Life};
use super::process::{Device, Memories, Ports};
use super::{MemoryStore, State};

/// Stores that fail on demand. Each is named by its index.
///
/// A *step* is a call that changes or syncs something, or one page of a write.
pub struct Machine {
    stores: Vec<MemoryStore>,
    ports: Ports,
    memories: Memories,
    life: Arc<Life>,
    rng: StdRng,
}

impl Machine {
    /// `count` empty stores. `seed` decides what power cuts keep.
    pub fn new(count: usize, seed: u64) -> Self {
        let stores = (0..count).map(|_| MemoryStore::default()).collect();
        let (ports, memories, life) = Default::default();
        let mut machine = Self { stores, ports, memories, life, rng: StdRng::seed_from_u64(seed) };
        for store in 0..count {
            let state = &mut *machine.state(store);
            state.disk.start(&mut state.tree);
        }
        machine.restart();
        machine
    }

    pub(super) fn state(&self, store: usize) -> MutexGuard<'_, State> {
        self.stores[store].0.lock()
    }

    /// The stores as the present process sees them. Once it is dead, every call to these fails for ever.
    pub fn stores(&self) -> Vec<Arc<dyn Ply>> {
        self.stores.iter().map(|store| Arc::new(store.clone()) as _).collect()
    }

    /// The same, for a process that opens a store again after it has [lost power](Self::power_cycle).
    pub fn ports(&self) -> Ports {
        self.ports.clone()
    }

    /// The memory of one device, as the present process sees it.
    pub fn device(&self, index: usize) -> Device {
        Device::new(index, self.memories.clone(), self.life.clone())
    }

    /// Decides anew what power cuts keep.
    pub fn reseed(&mut self, seed: u64) {
        self.rng = StdRng::seed_from_u64(seed);
    }

    /// Kills the process now.
    pub fn kill(&self) {
        self.life.shorten(-1);
    }

    /// Kills the process after so many more steps, in all stores together.
    pub fn kill_after(&self, steps: u32) {
        self.life.shorten(steps.into());
    }

    /// Calls off a kill that has not struck yet.
    pub(crate) fn spare(&self) {
        self.life.prolong();
    }

    /// Whether the process has been killed.
    pub fn is_dead(&self) -> bool {
        self.life.is_over()
    }

    /// Kills the process, and starts another. What is unsynced stays so, and a store that is away stays away.
    /// All other faults end.
    pub fn restart(&mut self) {
        self.kill();
        self.life = Arc::default();
        (0..self.stores.len()).for_each(|store| self.reconnect(store));
        self.ports = Ports::new(&self.stores);
    }

    /// Moves what a store holds out of the reach of all that is open in it.
    fn reconnect(&mut self, store: usize) {
        let mut old = self.state(store);
        let mut tree = old.tree.clone();
        tree.ids().into_iter().for_each(|id| tree.release(id));
        let faults = Faults { life: self.life.clone(), away: old.faults.away, ..Faults::default() };
        let (root, private, disk) = (old.root, old.private, std::mem::take(&mut old.disk));
        old.faults.away = true;
        drop(old);
        let state = State { tree, root, private, held: HashMap::new(), faults, disk };
        self.stores[store] = MemoryStore(Arc::new(Mutex::new(state)));
    }

    /// Like [`restart`](Self::restart), but each of `stores` loses its own part of what is unsynced.
    pub fn cut_power(&mut self, stores: impl IntoIterator<Item = usize>) {
        self.restart();
        stores.into_iter().for_each(|store| self.power_cycle(store));
    }

    /// Cuts the power of one store, while the process lives on. All that is open in the store fails for ever, and
    /// [`ports`](Self::ports) opens it anew.
    pub fn power_cycle(&mut self, store: usize) {
        let refusals = self.refusals_of(store);
        self.reconnect(store);
        {
            let state = &mut *self.stores[store].0.lock();
            state.disk.cut_power(&mut state.tree, &mut self.rng);
        }
        self.reconnect(store);
        self.state(store).faults.refusals = refusals;
        self.ports.replace(store, self.stores[store].clone());
    }

    /// Makes one call fail with `EIO`, after so many calls and steps. A write may have been done in part.
    pub fn fail_after(&self, store: usize, calls: u64) {
        self.state(store).faults.fails_after = Some(calls);
    }

    /// Makes every read of a file's content fail with `EIO`, as bad sectors would.
    pub fn spoil_sectors(&self, store: usize) {
        self.state(store).faults.unreadable = true;
    }

    /// The same for one page of every file, until it is written.
    pub fn spoil_page(&self, store: usize, index: u64) {
        self.state(store).faults.bad_page = Some(index);
    }

    /// Leaves room for so many more pages and nodes. Overwriting needs none, and deleting makes some.
    pub fn fill(&self, store: usize, room: u64) {
        let mut state = self.state(store);
        state.faults.capacity = Some(state.used() + room);
    }

    /// Undoes [`fill`](Self::fill).
    pub fn make_room(&self, store: usize) {
        self.state(store).faults.capacity = None;
    }

    /// How many calls [`fail_after`](Self::fail_after) and [`fill`](Self::fill) have failed in this process.
    pub fn refusals(&self) -> u64 {
        (0..self.stores.len()).map(|store| self.refusals_of(store)).sum()
    }

    pub(crate) fn refusals_of(&self, store: usize) -> u64 {
        self.state(store).faults.refusals
    }

    pub(crate) fn is_filled(&self, store: usize) -> bool {
        self.state(store).faults.capacity.is_some()
    }

    /// Makes every call fail with `EIO`, from now on.
    pub fn unplug(&self, store: usize) {
        self.state(store).faults.away = true;
    }

    /// The same, after so many more steps of this store.
    pub fn unplug_after(&self, store: usize, steps: u64) {
        self.state(store).faults.leaves_after = Some(steps);
    }

    /// Brings a store back with all its data. To lose what was unsynced, [cut its power](Self::cut_power) too.
    pub fn plug(&self, store: usize) {
        let faults = &mut self.state(store).faults;
        (faults.away, faults.leaves_after) = (false, None);
    }

    /// Whether the store is unplugged.
    pub fn is_away(&self, store: usize) -> bool {
        self.state(store).faults.away
    }

    /// Lets a power cut mix a file's pages from before and after it was emptied, as on a disk with no journal.
    pub fn tear_emptying(&self, store: usize) {
        self.state(store).disk.tears_emptying = true;
    }

    /// Makes the syncs of files and directories do nothing, as on a disk that lies.
    pub fn ignore_syncs(&self, store: usize) {
        self.state(store).disk.ignores_syncs = true;
    }
}

//! The commits and checkpoints that a store shows.

use std::collections::BTreeSet;

use plyfs_core::Result;

use crate::store::Area;
use crate::vault::{Entry, Label, Vault};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Listing(pub BTreeSet<Entry>);

impl Listing {
    pub fn read(vault: &Vault, area: Area) -> Result<Self> {
        let entry = |label| if let Label::Log(_, entry) = label { Some(entry) } else { None };
        Ok(Self(vault.inventory(area)?.into_iter().filter_map(entry).collect()))
    }

    pub fn has(&self, (writer, number): (u64, u32), slot: u8) -> bool {
        self.0.contains(&Entry { writer, number, slot, part: 0 })
    }

    /// A part alone is none: its writer may have died before the rest.
    pub fn fronts(&self) -> impl Iterator<Item = Entry> {
        self.0.iter().copied().filter(|entry| entry.part == 0)
    }

    /// Writers and numbers.
    pub fn commits(&self) -> impl Iterator<Item = (u64, u32)> {
        self.fronts().filter(|entry| entry.slot == 0).map(|entry| (entry.writer, entry.number))
    }

    pub fn checkpoints(&self) -> BTreeSet<(u64, u32)> {
        self.fronts().filter(|entry| entry.slot > 0).map(|entry| (entry.writer, entry.number)).collect()
    }

    /// Whether some checkpoint has both of its copies.
    pub fn has_sound_checkpoint(&self) -> bool {
        self.checkpoints().into_iter().any(|checkpoint| self.has(checkpoint, 1) && self.has(checkpoint, 2))
    }
}

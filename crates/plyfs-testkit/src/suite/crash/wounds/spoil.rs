//! The step that damages one copy of a file.

use plyfs_core::{Kind, PAGE};

use super::{Wound, mark};
use crate::memory::Harm;
use crate::suite::crash::Run;
use crate::suite::crash::promises::Id;
use crate::suite::script::{broken, mix};

impl Run<'_> {
    /// Damages a copy of a file that was the same in all stores when they were last equal, and has not changed since.
    pub(in crate::suite::crash) fn spoil(&mut self) {
        let copies = self.trial.layout.copies();
        let (store, rot_shows) = copies[self.cue.salt as usize % copies.len()];
        let files = self.entries(&[Kind::File]);
        let is_fit = |id: &Id| {
            self.promises.node(*id).is_replicated
                && !self.wounds.has(*id)
                && self.open.iter().all(|open| open.id != *id)
        };
        let fit = files.iter().map(|(_, id)| *id).filter(is_fit);
        let Some(id) = fit.min_by_key(|&id| mix(self.cue.salt, id as u64)) else { return };
        let Some(stored) = self.machine.stored(store, mark(id)) else {
            broken("a store lacks a file that was settled", format!("store {store}, node {id}"))
        };
        let (node, pages, dice) = (self.promises.node(id), stored.len() / PAGE as u64, &mut self.cue.dice);
        let len = if rot_shows { pages * PAGE as u64 } else { stored.len() };
        let (at, has_bytes) = (dice.below(len.max(1)), !node.present().is_empty());
        let harms = [
            (4, has_bytes && rot_shows, Harm::Rot(at)),
            // In a file with holes, a zeroed page is one more. A file of only zero pages is empty.
            (2, rot_shows && pages > 1 && node.is_dense, Harm::Zero(at / PAGE as u64)),
            (2, has_bytes, Harm::Cut(if dice.percent(50) { at } else { at / PAGE as u64 * PAGE as u64 })),
            (1, has_bytes, Harm::Cut(0)),
            (2, files.iter().filter(|(_, named)| *named == id).count() == 1, Harm::Delete),
        ];
        let harms: Vec<_> = harms.iter().filter(|harm| harm.1).map(|harm| (harm.0, harm.2)).collect();
        if harms.is_empty() {
            return;
        }
        let harm = dice.weighted(&harms);
        self.note(format!("spoil {id} in store {store}: {harm:?} of {} stored bytes", stored.len()));
        let others = self.stores().filter(|&other| other != store);
        let good = others.filter_map(|other| self.machine.stored(other, mark(id))).collect();
        let shown = match harm {
            Harm::Cut(len) if len == 0 || !rot_shows => Some(len as usize),
            _ => None,
        };
        self.machine.harm(store, mark(id), harm);
        self.wounds.wounds.insert(id, Wound { store, harm, shown, good, is_changed: false, exposure: None });
        self.tally.spoilt += 1;
    }
}

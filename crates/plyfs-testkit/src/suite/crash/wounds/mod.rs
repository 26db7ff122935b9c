//! Damage to one copy of a file, and what it may cost.
//!
//! While a good copy is known to be at hand and current, it costs nothing. Otherwise the wound is *exposed*, until
//! every store has been resynced: the file may give `EIO`, or be as short or as absent as its damaged copy. After
//! that resync it must read right again, with two exceptions.
//!
//! * A damaged page may be lost if the user wrote to it while it was exposed, or had cut it off before a power cut.
//! * The good copy of a file that was cut or deleted may lie in the quarantine instead, if the user changed it or took
//!   its name while it was exposed, or if the mirror's log is *blurred* there. That takes a power cut, a full disk or
//!   a store that drops out, in the same period as a change to the file or to its directory's name. In a period with
//!   covers, any change will do. So may that of a file with a damaged page, if the user has changed the file and the
//!   log is blurred: nothing then says that the page is not out of date.

mod judge;
mod spoil;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use plyfs_core::PAGE;

use super::Run;
use super::layout::Set;
use super::promises::{FILE_MODE, Id, Place};
use crate::memory::{Harm, Machine, Mark};
use crate::reference::Content;
use crate::suite::block_start;

/// What a call has tried to do.
#[derive(PartialEq)]
pub(super) enum Effect {
    Used(Id),
    /// These bytes or, with none, an attribute.
    Changed(Id, Range<u64>),
    Named(Id, Place),
    Removed(Id),
    /// Something that no ply can acknowledge without storing it.
    Stored,
    /// Reading all of the tree.
    Surveyed,
    Inspected,
    Settled,
}

impl Effect {
    fn node(&self) -> Option<Id> {
        match *self {
            Self::Used(id) | Self::Changed(id, _) | Self::Named(id, _) => Some(id),
            Self::Removed(id) => Some(id),
            Self::Stored | Self::Surveyed | Self::Inspected | Self::Settled => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Wounds {
    wounds: BTreeMap<Id, Wound>,
    has_covers: bool,
    /// What has changed since the stack was last settled, and whether a fault has struck since.
    period: (BTreeSet<Id>, bool),
    blurred: BTreeSet<Id>,
    /// A log that has met a full disk may have a gap, and then says nothing of any file.
    has_gap: bool,
}

struct Wound {
    store: usize,
    harm: Harm,
    /// How much of the file the damaged copy shows with no error, if nothing above it can tell.
    shown: Option<usize>,
    /// What the other stores held and, if the file has changed since, all that they have held.
    good: Vec<Content>,
    is_changed: bool,
    exposure: Option<Exposure>,
}

#[derive(Default)]
struct Exposure {
    /// The damaged page has been written to.
    forfeit: bool,
    /// The good copy may be in the quarantine.
    excused: bool,
    /// The file is gone from the tree, and not because the user gave up its good bytes.
    owed: bool,
    /// Where it may come back.
    places: BTreeSet<Place>,
}

impl Wound {
    /// For a failure's report.
    fn describe(&self, machine: &Machine, stores: Range<usize>, id: Id) -> String {
        let is_good = |copy: Content| self.good.contains(&copy);
        let intact: Vec<_> =
            stores.filter(|&store| machine.stored(store, mark(id)).is_some_and(is_good)).collect();
        format!(
            "node {id} after {:?}, whose good copy is unchanged in the trees of stores {intact:?},",
            self.harm
        )
    }

    /// The bytes of the damaged page.
    fn block(&self) -> Option<Range<u64>> {
        let page = match self.harm {
            Harm::Rot(offset) => offset / PAGE as u64,
            Harm::Zero(page) => page,
            Harm::Cut(_) | Harm::Delete => return None,
        };
        Some(block_start(page)..block_start(page + 1))
    }
}

fn mark(id: Id) -> Mark {
    Mark { uid: id as u32, mode: FILE_MODE }
}

impl Wounds {
    pub fn new(has_covers: bool) -> Self {
        Self { has_covers, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.wounds.is_empty()
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.wounds.keys().copied()
    }

    pub fn has(&self, id: Id) -> bool {
        self.wounds.contains_key(&id)
    }

    pub fn is_exposed(&self, id: Id) -> bool {
        self.wounds.get(&id).is_some_and(|wound| wound.exposure.is_some())
    }

    pub fn any_exposed(&self) -> bool {
        self.ids().any(|id| self.is_exposed(id))
    }

    pub fn shown(&self, id: Id) -> Option<usize> {
        self.wounds.get(&id)?.shown
    }

    /// Whether a call has met an exposed wound.
    pub fn explain(&self, effects: &[Effect]) -> bool {
        effects.iter().filter_map(Effect::node).any(|id| self.is_exposed(id))
    }

    /// Notes a power cut, a full disk or a store that drops out.
    pub fn disturbed(&mut self) {
        self.period.1 = true;
        self.blurred.extend(&self.period.0);
    }

    pub fn all_equal(&mut self) {
        self.blurred.clear();
        self.has_gap = false;
    }

    pub fn clear(&mut self) {
        self.wounds.clear();
    }
}

impl Run<'_> {
    /// The stores that may have dropped out over a change to their damaged copy: because another store has failed, so
    /// that it could not be restored first, or because an encrypt ply under the mirror refuses to change it.
    pub(super) fn hampered(&self, effects: &[Effect], reachable: Set) -> Set {
        let changes = effects.iter().filter(|effect| !matches!(effect, Effect::Used(_)));
        let stores = changes.filter_map(|effect| Some(self.wounds.wounds.get(&effect.node()?)?.store));
        stores
            .filter(|&store| self.life.troubled != 0 || self.trial.layout.encodes_under_mirror(store))
            .filter(|store| self.standing.may_serve(reachable & !(1 << store)))
            .fold(0, |all, store| all | 1 << store)
    }

    /// Follows a call, throughout which the `steady` stores have answered.
    pub(super) fn account_for(&mut self, effects: &[Effect], steady: Set) {
        let stores = self.stores();
        self.wounds.has_gap |= self.those(|store| self.machine.is_filled(store)) != 0;
        let Wounds { wounds, has_covers, period, blurred, has_gap } = &mut self.wounds;
        for id in effects.iter().filter(|effect| !matches!(effect, Effect::Used(_))).filter_map(Effect::node)
        {
            period.0.insert(id);
            self.promises.touched(id);
        }
        if period.1 {
            blurred.extend(&period.0);
        }
        if effects.contains(&Effect::Settled) {
            *period = Default::default();
        }
        for (&id, wound) in wounds {
            let (block, mut places) = (wound.block(), self.promises.places(id));
            places.extend(wound.exposure.iter().flat_map(|exposure| exposure.places.clone()));
            let is_blurred = ((*has_covers || *has_gap) && !blurred.is_empty())
                || blurred.contains(&id)
                || places.iter().any(|place| blurred.contains(&place.0));
            let is_alone = self.life.stumbled || !self.standing.must_serve(steady & !(1 << wound.store));
            if is_alone || (is_blurred && block.is_none()) {
                wound.exposure.get_or_insert_default();
            }
            let is_given_up = effects.contains(&Effect::Removed(id)) && !self.promises.is_named(id);
            let node = self.promises.node_mut(id);
            if self.lost_power && block.as_ref().is_some_and(|block| node.is_discarding(block)) {
                wound.exposure.get_or_insert_default().forfeit = true;
            }
            // Once a file may have holes, nothing tells a zeroed page from one. And if a crash brings back a file that
            // the user has removed, it may be the damaged copy.
            if (matches!(wound.harm, Harm::Zero(_)) && !node.is_dense) || is_given_up {
                node.is_written_off = true;
                wound.exposure.get_or_insert_default();
                self.open.retain(|open| open.id != id);
            }
            wound.is_changed |= effects.iter().any(|effect| matches!(effect, Effect::Changed(changed, bytes) if *changed == id && !bytes.is_empty()));
            for other in stores.clone().filter(|&other| wound.is_changed && other != wound.store) {
                let copy = self.machine.stored(other, mark(id));
                wound.good.extend(copy.filter(|copy| copy.len() > 0 && !wound.good.contains(copy)));
            }
            let Some(exposure) = &mut wound.exposure else {
                self.promises.node_mut(id).on_short_copy = None;
                continue;
            };
            exposure.excused |= is_blurred && (block.is_none() || wound.is_changed);
            for effect in effects {
                match effect {
                    Effect::Changed(changed, bytes) if *changed == id && !bytes.is_empty() => {
                        let meets = |block: &Range<u64>| bytes.start < block.end && block.start < bytes.end;
                        exposure.excused |= matches!(wound.harm, Harm::Cut(_));
                        exposure.forfeit |= block.as_ref().is_some_and(meets);
                    }
                    Effect::Named(other, place) => {
                        exposure.excused |= *other != id && exposure.places.contains(place)
                    }
                    Effect::Removed(removed) if *removed == id => exposure.owed = false,
                    Effect::Removed(other) => {
                        exposure.excused |= exposure.places.iter().any(|place| place.0 == *other)
                    }
                    _ => {}
                }
            }
        }
    }
}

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

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use plyfs_core::{Kind, PAGE};

use super::Run;
use super::layout::Set;
use super::promises::{FILE_MODE, Id, Names, Place, Reading, show};
use crate::memory::{Harm, Machine, Mark};
use crate::reference::Content;
use crate::suite::block_start;
use crate::suite::script::{broken, mix};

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
    /// Damages a copy of a file that was the same in all stores when they were last equal, and has not changed since.
    pub(super) fn spoil(&mut self) {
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

    /// Holds the names of the files that damage may hide to the promise, and returns those files.
    pub(super) fn judge_elusive(&mut self, found: &Names) -> BTreeSet<Id> {
        // A store cannot be given a file that an encrypt ply under the mirror does not read, so it goes without.
        let drops_unreadable = self.stores().any(|store| self.trial.layout.encodes_under_mirror(store));
        let is_lost = |&id: &Id| self.promises.node(id).is_written_off;
        let mut elusive: BTreeSet<_> = self.wounds.ids().filter(is_lost).collect();
        for (&id, wound) in &mut self.wounds.wounds {
            let Some(exposure) = &mut wound.exposure else { continue };
            let is_found = found.values().any(|&named| named == id);
            exposure.owed &= !is_found;
            exposure.excused |= drops_unreadable && exposure.forfeit;
            let may_lack_name = wound.harm == Harm::Delete || (drops_unreadable && exposure.excused);
            if !may_lack_name || !elusive.insert(id) {
                continue;
            }
            let places = self.promises.places(id);
            if !is_found {
                exposure.owed |= self.promises.is_surely_named(id);
                exposure.places.extend(places.iter().cloned());
            }
            let is_astray = |place: &Place| !places.contains(place) && !exposure.places.contains(place);
            if let Some((place, _)) = found.iter().find(|(place, named)| **named == id && is_astray(place)) {
                broken("the names are wrong", format!("node {id} is at {}", show(place)));
            }
        }
        elusive
    }

    /// Holds what was read to the promise, if an exposed wound changes that. If the stores are `equal` again, the
    /// damage may no longer show.
    pub(super) fn judge_wounded(&mut self, id: Id, found: Reading, equal: bool) -> Option<Reading> {
        let stores = self.stores();
        let Some(wound) = self.wounds.wounds.get_mut(&id) else { return Some(found) };
        let described = wound.describe(&self.machine, stores, id);
        let (block, node) = (wound.block(), self.promises.node_mut(id));
        let Some(exposure) = wound.exposure.as_mut().filter(|_| !node.is_written_off) else {
            return Some(found);
        };
        let right = node.admits(&found);
        if found.damage.is_none() && right.is_ok() {
            self.tally.rescued += u64::from(equal);
            return (equal || node.on_short_copy.is_none()).then_some(found);
        }
        if let Err(wrong) = right
            && !wound.shown.is_some_and(|len| node.admits_short(len, &found))
        {
            broken("a damaged file reads wrongly", format!("node {id}: {wrong}"));
        }
        if !equal {
            return None;
        }
        let lost = format!("{described} has {} bytes; {}", found.len, found.damage.as_deref().unwrap_or(""));
        if !exposure.excused && !exposure.forfeit {
            broken("a good copy was destroyed", lost);
        }
        match block {
            Some(block) if node.lacks_more_than(block.clone(), &found) => {
                broken("more than a page was lost", lost)
            }
            _ if exposure.forfeit => self.tally.forfeited += 1,
            _ => exposure.owed = true,
        }
        node.is_written_off = true;
        None
    }

    /// Once the stores are equal again, looks in the quarantine for each good copy that the tree lacks.
    pub(super) fn settle_accounts(&mut self) {
        let stores = self.stores();
        for (&id, wound) in &mut self.wounds.wounds {
            self.promises.node_mut(id).on_short_copy = None;
            let Some(exposure) = wound.exposure.take().filter(|exposure| exposure.owed) else { continue };
            let lost = wound.describe(&self.machine, stores.clone(), id);
            if !exposure.excused {
                broken("a good copy was destroyed", lost + " has no name");
            }
            let is_kept = |store: usize| {
                let is_encoded = self.trial.layout.encodes_under_mirror(store);
                let is_like =
                    |good: &Content, copy: &Content| good == copy || (is_encoded && good.len() == copy.len());
                self.machine
                    .private_files(store)
                    .iter()
                    .any(|copy| wound.good.iter().any(|good| is_like(good, copy)))
            };
            if !self.promises.node(id).present().is_empty() && !stores.clone().any(is_kept) {
                broken(
                    "a good copy is neither in the tree nor in the quarantine",
                    lost + " does not read right",
                );
            }
            self.tally.quarantined += 1;
        }
    }
}

//! Holds what is found of damaged files to the promise.

use std::collections::BTreeSet;

use crate::memory::Harm;
use crate::reference::Content;
use crate::suite::crash::Run;
use crate::suite::crash::promises::{Id, Names, Place, Reading, show};
use crate::suite::script::broken;

impl Run<'_> {
    /// Holds the names of the files that damage may hide to the promise, and returns those files.
    pub(in crate::suite::crash) fn judge_elusive(&mut self, found: &Names) -> BTreeSet<Id> {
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
    pub(in crate::suite::crash) fn judge_wounded(
        &mut self,
        id: Id,
        found: Reading,
        equal: bool,
    ) -> Option<Reading> {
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
    pub(in crate::suite::crash) fn settle_accounts(&mut self) {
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

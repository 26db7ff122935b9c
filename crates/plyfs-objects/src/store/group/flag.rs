//! The object by which a stale member says so. It may have all of the history long before it has all packs.

use super::members::{Members, Wait};
use super::set::Set;
use super::verify::Object;
use super::write::{remove, send};
use crate::SIZES;
use crate::chaff::noise;
use crate::store::{Area, Put};
use crate::vault::{Entry, Label};

/// It lies with the history, which every device lists.
pub fn flag(history: Area) -> Object {
    let label = Label::Log(history, Entry { writer: 0, number: 0, slot: 3, part: 1 });
    Object { label: label.to_bytes(), area: history }
}

impl Members {
    /// To be called before any history is stored. A member that refuses the flag is likely to refuse that too.
    pub fn flag_stale(&self, history: Area) {
        let stale = self
            .those(|link| link.standing(|it| it.missed != it.resynced && !it.is_flagged) && link.is_there());
        let shards =
            (0..self.links.len()).map(|member| stale.has(member).then(|| noise(SIZES[0]).ok()).flatten());
        let answers =
            send(self, (flag(history), Put::Replace), shards.collect(), None, (self.all(), Wait::Briefly));
        answers.reached().iter().for_each(|member| self.links[member].standing(|it| it.is_flagged = true));
    }

    /// Takes it from the members that are `level`. Those that are `listed` with it may have it from another writer.
    pub fn unflag(&self, history: Area, level: Set, listed: Set) {
        let take = |member: &usize| {
            self.links[*member].standing(|it| std::mem::take(&mut it.is_flagged)) || listed.has(*member)
        };
        let flagged: Set = level.iter().filter(take).collect();
        if !flagged.is_empty() {
            remove(self, flag(history), flagged, Wait::Patiently);
        }
    }
}

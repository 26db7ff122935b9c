//! A listing of all that the members hold, and what the tree says of each object.

use std::collections::BTreeMap;
use std::sync::Arc;

use plyfs_core::Result;

use super::Shared;
use super::listing::Listed;
use super::members::Wait;
use super::verify::Object;
use crate::store::{Area, Role};
use crate::vault::{Entry, Label};

/// What the tree says of one object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Every member should have it. It has about so many bytes.
    Keep(usize),
    /// It has been deleted, or its writer has ended without using it.
    Delete,
    /// It may be on its way in or out.
    Leave,
}

pub(crate) struct Survey {
    pub(super) shared: Arc<Shared>,
    pub(super) listed: Listed,
    /// The area in which the tree keeps its history.
    pub(super) history: Area,
    /// How much each member had missed when it began.
    pub(super) missed: Vec<u64>,
    pub(super) verdicts: BTreeMap<Object, Verdict>,
}

impl Shared {
    pub(super) fn survey(self: &Arc<Self>, history: Area) -> Result<Survey> {
        let members = self.members();
        let missed = members.links.iter().map(|link| link.standing(|it| it.missed)).collect();
        let mut listed = self.list_area(&members, Area::Flat, Wait::Patiently)?;
        if history == Area::Log {
            let mut log = self.list_area(&members, Area::Log, Wait::Patiently)?;
            listed.holders.retain(|object, _| object.role() != Some(Role::History));
            listed.holders.append(&mut log.holders);
            (listed.there, listed.flagged) = (listed.there & log.there, log.flagged);
            listed.holders.values_mut().for_each(|holders| *holders = *holders & listed.there);
        }
        Ok(Survey { shared: self.clone(), listed, history, missed, verdicts: BTreeMap::new() })
    }
}

impl Survey {
    /// Whether every member has been listed.
    pub(crate) fn is_whole(&self) -> bool {
        self.listed.there == self.listed.members.all()
    }

    /// Whether the members that have been listed all hold the same.
    pub(crate) fn is_level(&self) -> bool {
        self.listed.holders.values().all(|holders| *holders == self.listed.there)
    }

    /// The objects of which the members have too few shards.
    pub(crate) fn partial(&self) -> impl Iterator<Item = Label> {
        self.listed.objects().filter(|it| !self.listed.members.shape.is_enough(it.2)).map(|it| it.1)
    }

    /// Adds packs that the tree needs, which perhaps only a member that is away has.
    pub(crate) fn expect(&mut self, packs: impl Iterator<Item = Label>) {
        for pack in packs {
            self.listed.holders.entry(Object { label: pack.to_bytes(), area: Area::Flat }).or_default();
        }
    }

    pub(crate) fn judge(&mut self, verdict: impl Fn(Label) -> Verdict) {
        self.verdicts = self.listed.objects().map(|(object, label, _)| (object, verdict(label))).collect();
    }

    /// The commits and checkpoints that can be read, or could be with the members that are away.
    pub(crate) fn fronts(&self) -> impl Iterator<Item = Entry> {
        let Listed { members, there, .. } = &self.listed;
        let shown =
            self.listed.objects().filter(|it| members.shape.is_enough(it.2 | (members.all() - *there)));
        shown.filter_map(|it| {
            if let Label::Log(_, entry @ Entry { part: 0, .. }) = it.1 { Some(entry) } else { None }
        })
    }
}

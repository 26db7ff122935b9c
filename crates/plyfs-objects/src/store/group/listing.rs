//! Listing the members, and seeing from the history alone which of them are behind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use plyfs_core::Result;

use super::Shared;
use super::connection::Connection;
use super::flag::flag;
use super::link::{Call, Kind};
use super::members::{Answers, Members, Wait};
use super::set::Set;
use super::verify::Object;
use crate::store::{Area, Name, Role};
use crate::vault::Label;

/// Which members hold which objects.
#[derive(Clone)]
pub(crate) struct Listed {
    pub(super) members: Arc<Members>,
    pub(super) there: Set,
    pub(super) holders: BTreeMap<Object, Set>,
    /// The members that hold the [`flag`].
    pub(super) flagged: Set,
}

impl Listed {
    pub(super) fn objects(&self) -> impl Iterator<Item = (Object, Label, Set)> {
        self.holders.iter().filter_map(|(object, holders)| Some((*object, object.parse()?, *holders)))
    }

    /// The members that lack an object which `is_needed` and can be read.
    fn lacking(&self, is_needed: impl Fn(Object, Label) -> bool) -> Set {
        let whole = self.objects().filter(|it| it.2 != self.there && self.members.shape.is_enough(it.2));
        whole.filter(|it| is_needed(it.0, it.1)).fold(Set::default(), |set, it| set | (self.there - it.2))
    }
}

impl Shared {
    pub(super) fn list_area(&self, members: &Arc<Members>, area: Area, wait: Wait) -> Result<Listed> {
        let list = |_| Some(Box::new(move |it: &Arc<Connection>| it.list(area)) as Call<_>);
        let suffices = |answers: &Answers<_>| members.shape.is_enough(answers.good());
        let answers = members.ask((|_| Kind::List, wait), list, suffices);
        let (there, mut holders) = (answers.good(), BTreeMap::<_, Set>::new());
        if !members.shape.is_enough(there) {
            return Err(members.too_few(there, &answers));
        }
        for (member, objects) in answers.0.into_iter().enumerate() {
            objects.into_iter().flatten().flatten().for_each(|it| holders.entry(it).or_default().add(member));
        }
        let flagged = holders.remove(&flag(area)).unwrap_or_default();
        Ok(Listed { members: members.clone(), there, holders, flagged })
    }

    /// An object shows if it can be read, or could be with the members that are away. So the tree waits for a commit
    /// that only those can complete, and deletes nothing that the commit may need.
    pub(super) fn list(&self, members: &Arc<Members>, area: Area) -> Result<Vec<Name>> {
        let wait = if self.patient.load(Relaxed) > 0 { Wait::Patiently } else { Wait::Briefly };
        let mut listed = self.list_area(members, area, wait)?;
        let absent = members.all() - listed.there;
        let shown = listed.holders.iter().filter(|(_, holders)| members.shape.is_enough(**holders | absent));
        let names = shown.map(|(object, _)| self.verifier.name(*object)).collect();
        listed.holders.retain(|object, _| object.role() == Some(Role::History));
        if !listed.holders.is_empty() {
            let mut recent = self.listings.lock();
            *recent = [Some(listed), recent[0].take()];
        }
        Ok(names)
    }

    /// Whether the last listing has shown a member that lacks this part of the history.
    pub(super) fn is_uneven(&self, object: Object) -> bool {
        let last = &self.listings.lock()[0];
        last.as_ref()
            .is_some_and(|last| last.holders.get(&object).is_some_and(|holders| *holders != last.there))
    }

    /// Marks as stale the members that have lacked a needed part of the history in two listings in a row, since it may
    /// be on its way in one. Says whether the last listing alone gives a reason to look again.
    pub(super) fn note_lag(&self, is_needed: &dyn Fn(Label) -> bool) -> bool {
        let recent = self.listings.lock();
        let [Some(last), before] = &*recent else { return false };
        let before = before.as_ref().filter(|before| Arc::ptr_eq(&before.members, &last.members));
        let was_lacking = |object| {
            before.is_some_and(|it| it.holders.get(&object).is_some_and(|holders| *holders != it.there))
        };
        let (lacking, lasting) = (
            last.lacking(|_, it| is_needed(it)),
            last.lacking(|object, it| is_needed(it) && was_lacking(object)),
        );
        for (member, link) in last.members.links.iter().enumerate().filter(|it| last.there.has(it.0)) {
            link.standing(|it| match lasting.has(member) || last.flagged.has(member) && !it.is_surveyed {
                true => it.missed = it.missed.max(it.resynced + 1),
                // A reader learns of a writer's resync in no other way.
                false if !self.is_writer && !it.lacks_packs => it.resynced = it.missed,
                false => {}
            });
        }
        lacking != lasting
    }
}

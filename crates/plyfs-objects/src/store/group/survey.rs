//! Listing the members, and bringing them level: what a resync and a scrub do to the stores.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use plyfs_core::health::Progress;
use plyfs_core::{Errno, Finding, Inspect, Result, background};

use super::Shared;
use super::connection::Connection;
use super::link::{Call, Kind};
use super::members::{Answers, Members, Wait};
use super::set::Set;
use super::verify::Object;
use super::write::remove;
use crate::crew::in_parallel;
use crate::store::{Area, Name, Reach, Role};
use crate::vault::Label;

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

/// Which members hold which objects.
#[derive(Clone)]
pub(crate) struct Listed {
    members: Arc<Members>,
    there: Set,
    holders: BTreeMap<Object, Set>,
}

impl Listed {
    fn objects(&self) -> impl Iterator<Item = (Object, Label, Set)> {
        self.holders.iter().filter_map(|(object, holders)| Some((*object, object.parse()?, *holders)))
    }

    /// The members that lack an object which `is_needed` and can be read.
    fn lacking(&self, is_needed: impl Fn(Object, Label) -> bool) -> Set {
        let whole = self.objects().filter(|it| it.2 != self.there && self.members.shape.is_enough(it.2));
        whole.filter(|it| is_needed(it.0, it.1)).fold(Set::default(), |set, it| set | (self.there - it.2))
    }
}

/// A listing of all that the members hold, and what is to become of it.
pub(crate) struct Survey {
    shared: Arc<Shared>,
    listed: Listed,
    /// How much each member had missed when it began.
    missed: Vec<u64>,
    verdicts: BTreeMap<Object, Verdict>,
}

impl Shared {
    fn list_area(&self, members: &Arc<Members>, area: Area, wait: Wait) -> Result<Listed> {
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
        Ok(Listed { members: members.clone(), there, holders })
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
            link.standing(|it| match lasting.has(member) {
                true => it.missed = it.missed.max(it.resynced + 1),
                // A reader learns of a writer's resync in no other way.
                false if !self.is_writer && !it.is_surveyed => it.resynced = it.missed,
                false => {}
            });
        }
        lacking != lasting
    }

    /// `history` is the area in which the tree keeps that.
    pub(super) fn survey(self: &Arc<Self>, history: Area) -> Result<Survey> {
        let members = self.members();
        let missed = members.links.iter().map(|link| link.standing(|it| it.missed)).collect();
        let mut listed = self.list_area(&members, Area::Flat, Wait::Patiently)?;
        if history == Area::Log {
            let mut log = self.list_area(&members, Area::Log, Wait::Patiently)?;
            listed.holders.retain(|object, _| object.role() != Some(Role::History));
            listed.holders.append(&mut log.holders);
            listed.there = listed.there & log.there;
            listed.holders.values_mut().for_each(|holders| *holders = *holders & listed.there);
        }
        Ok(Survey { shared: self.clone(), listed, missed, verdicts: BTreeMap::new() })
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

    pub(crate) fn judge(&mut self, verdict: impl Fn(Label) -> Verdict) {
        self.verdicts = self.listed.objects().map(|(object, label, _)| (object, verdict(label))).collect();
    }

    /// The objects of a role that only some members hold, and those members.
    fn uneven(&self, role: Role) -> impl Iterator<Item = (Object, Verdict, Set)> {
        let all = self.verdicts.iter().filter(move |(object, _)| object.role() == Some(role));
        let all = all.map(|(object, verdict)| (*object, *verdict, self.listed.holders[object]));
        all.filter(|it| it.2 != self.listed.there)
    }

    fn threads(&self) -> usize {
        match self.listed.members.reach() {
            _ if !self.shared.setup.lock().background => 1,
            Reach::Local => 2,
            _ => 4,
        }
    }

    /// Deletes the dead packs, copies what each member lacks, and deletes the history that this has replaced.
    /// Stops once `go_on` fails. Goes on past a member that fails, and returns the first error.
    pub(crate) fn resync(&self, go_on: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        let Listed { members, there, .. } = &self.listed;
        let roles = [Role::Root, Role::History, Role::Content, Role::Reserve];
        let copies = roles.into_iter().flat_map(|role| self.uneven(role)).filter_map(|it| match it {
            (object, Verdict::Keep(len), holders) => Some((object, len, *there - holders)),
            _ => None,
        });
        let copies: Vec<_> = copies.collect();
        let share = |member, len| members.shape.shard_len(member, len) as u64;
        for member in there.iter() {
            let total = copies.iter().filter(|it| it.2.has(member)).map(|it| share(member, it.1)).sum();
            members.links[member].standing(|it| {
                it.progress = (total > 0 && it.missed != it.resynced).then_some(Progress { done: 0, total });
            });
        }
        let failures = Mutex::new(vec![None; members.links.len()]);
        let note = |wanted: Set, answers: Answers<()>| {
            for member in (wanted - answers.good()).iter() {
                let error = answers.0[member].clone().and_then(Result::err);
                failures.lock()[member]
                    .get_or_insert_with(|| error.unwrap_or_else(|| members.links[member].absence()));
            }
        };
        let working = || there.iter().filter(|&member| failures.lock()[member].is_none()).collect::<Set>();
        let delete = |role| {
            let dead: Vec<_> = self.uneven(role).filter(|it| it.1 == Verdict::Delete).collect();
            in_parallel(self.threads(), &dead, |&(object, _, holders)| {
                let from = holders & working();
                go_on().map(|()| note(from, remove(members, object, from, Wait::Patiently)))
            })
        };
        let copy = |&(object, len, lacking): &(Object, usize, Set)| {
            go_on()?;
            if !(lacking & working()).is_empty() {
                let mended = self
                    .shared
                    .examine(members, object)
                    .and_then(|it| self.shared.mend(members, object, &it, Wait::Patiently));
                match mended {
                    Ok(_) | Err(_) if object.role() == Some(Role::Reserve) => {}
                    Ok((faults, answers)) => note(faults.lacking, answers),
                    // It has just been deleted, or nothing can bring it back.
                    Err(error) if error.is(Errno::NOENT) || error.is_damage() => {}
                    Err(error) => lacking
                        .iter()
                        .for_each(|member| _ = failures.lock()[member].get_or_insert(error.clone())),
                }
            }
            for member in lacking.iter() {
                members.links[member].standing(|it| {
                    it.copied += share(member, len);
                    it.progress.iter_mut().for_each(|progress| progress.done += share(member, len));
                });
            }
            Ok(())
        };
        let mut batches = copies.chunks(4 * self.threads());
        let ended = delete(Role::Content)
            .and_then(|_| batches.try_for_each(|batch| in_parallel(self.threads(), batch, copy).map(drop)))
            // Old history goes only if what replaces it has reached all who were to get it.
            .and_then(|()| if working() == *there { delete(Role::History).map(drop) } else { Ok(()) });
        let failures = failures.into_inner();
        for member in there.iter() {
            members.links[member].standing(|it| {
                it.progress = None;
                match &failures[member] {
                    Some(error) => (it.missed, it.is_full) = (it.missed + 1, error.is(Errno::NOSPC)),
                    None if ended.is_ok() => {
                        (it.resynced, it.is_full, it.is_surveyed) = (self.missed[member], false, true)
                    }
                    None => {}
                }
            });
        }
        ended.and(failures.into_iter().flatten().next().map_or(Ok(()), Err))
    }

    /// Reads every shard of every object that is to be kept. What no member can give is the tree's to report.
    pub(crate) fn scrub(&self, how: Inspect) -> Result<Vec<Finding>> {
        let members = &self.listed.members;
        let is_kept = |(object, verdict): &(&Object, &Verdict)| {
            matches!(verdict, Verdict::Keep(_)) && object.role() != Some(Role::Reserve)
        };
        let (mut counts, mut lacking) = (vec![(0, 0); members.links.len()], Vec::new());
        for (&object, _) in self.verdicts.iter().filter(is_kept) {
            background::pause()?;
            let Ok(found) = self.shared.examine(members, object) else { continue };
            let (faults, mended) = match how {
                Inspect::Repair => self
                    .shared
                    .mend(members, object, &found, Wait::Patiently)
                    .map(|(faults, it)| (faults, it.good())),
                _ => self.shared.repairs(members, object, &found).map(|(_, faults)| (faults, Set::default())),
            }
            .unwrap_or_default();
            for member in faults.damaged.iter() {
                counts[member] = (counts[member].0 + 1, counts[member].1 + usize::from(mended.has(member)));
            }
            lacking.extend((!(faults.lacking - mended).is_empty()).then_some(object));
        }
        // Another writer may have been storing or deleting them just then.
        let lacks = |object| self.shared.repairs(members, object, &self.shared.examine(members, object)?);
        let lacking = lacking
            .into_iter()
            .filter_map(|object| lacks(object).ok())
            .fold(Set::default(), |set, it| set | it.1.lacking);
        for link in lacking.iter().map(|member| &members.links[member]) {
            link.standing(|it| {
                (it.missed, it.is_surveyed) = (it.missed + 1, it.is_surveyed || !self.shared.is_writer)
            });
        }
        let finding = |(link, &(damaged, mended)): (&Arc<super::link::Link>, &(usize, usize))| {
            let objects = if damaged == 1 { "an object".into() } else { format!("{damaged} objects") };
            let mut finding =
                Finding::damage(format!("{objects} in the store `{}` had been changed", link.name));
            finding.repair = (mended == damaged).then(|| "wrote each again from the other stores".into());
            (damaged > 0).then_some(finding)
        };
        Ok(members.links.iter().zip(&counts).filter_map(finding).collect())
    }
}

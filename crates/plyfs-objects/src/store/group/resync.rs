//! Bringing the members level, by a survey.

use parking_lot::Mutex;
use plyfs_core::health::Progress;
use plyfs_core::{Errno, Error, Result};

use super::members::{Answers, Members, Wait};
use super::set::Set;
use super::survey::{Survey, Verdict};
use super::verify::Object;
use super::write::remove;
use crate::crew::in_parallel;
use crate::store::{Reach, Role};

/// An object that is to be copied, about how long it is, and the members that lack it.
type Copy = (Object, usize, Set);

/// One pass.
struct Resync<'a> {
    survey: &'a Survey,
    members: &'a Members,
    go_on: &'a (dyn Fn() -> Result<()> + Sync),
    setbacks: Mutex<Setbacks>,
}

struct Setbacks {
    /// Why each member stays behind, if it does.
    errors: Vec<Option<Error>>,
    /// Those that have refused a change, and are asked for no more.
    failed: Set,
    /// Whether some of the history has not reached a member that lacks it.
    lacks_history: bool,
}

impl Survey {
    /// Deletes the dead packs, copies what each member lacks, and deletes the history that this has replaced.
    /// Stops once `go_on` fails. Goes on past a member that fails, and returns the first error.
    pub(crate) fn resync(&self, go_on: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        let members = &*self.listed.members;
        let setbacks = Setbacks {
            errors: vec![None; members.links.len()],
            failed: Set::default(),
            lacks_history: false,
        };
        Resync { survey: self, members, go_on, setbacks: Mutex::new(setbacks) }.run()
    }

    /// The objects of a role that only some members hold, and those members.
    fn uneven(&self, role: Role) -> impl Iterator<Item = (Object, Verdict, Set)> {
        let all = self.verdicts.iter().filter(move |(object, _)| object.role() == Some(role));
        let all = all.map(|(object, verdict)| (*object, *verdict, self.listed.holders[object]));
        all.filter(|it| it.2 != self.listed.there)
    }
}

impl Resync<'_> {
    fn run(self) -> Result<()> {
        let (Survey { listed, missed, .. }, members) = (self.survey, self.members);
        let roles = [Role::Root, Role::History, Role::Content, Role::Reserve];
        let copies = roles.into_iter().flat_map(|role| self.survey.uneven(role)).filter_map(|it| match it {
            (object, Verdict::Keep(len), holders) => Some((object, len, listed.there - holders)),
            _ => None,
        });
        let copies: Vec<Copy> = copies.collect();
        self.begin(&copies);
        let mut batches = copies.chunks(4 * self.threads());
        let ended = (self.delete(Role::Content))
            .and_then(|()| {
                batches.try_for_each(|it| in_parallel(self.threads(), it, |it| self.copy(it)).map(drop))
            })
            .and_then(
                |()| if self.setbacks.lock().lacks_history { Ok(()) } else { self.delete(Role::History) },
            );
        let errors = self.setbacks.into_inner().errors;
        for member in listed.there.iter() {
            members.links[member].standing(|it| {
                it.progress = None;
                match &errors[member] {
                    Some(error) => (it.missed, it.is_full) = (it.missed + 1, error.is(Errno::NOSPC)),
                    None if ended.is_ok() => {
                        (it.resynced, it.is_full) = (missed[member], false);
                        (it.is_surveyed, it.lacks_packs) = (true, false);
                    }
                    None => {}
                }
            });
        }
        let is_level = members.those(|link| link.standing(|it| it.missed == it.resynced && it.is_surveyed));
        members.unflag(self.survey.history, is_level & listed.there, listed.flagged);
        ended.and(errors.into_iter().flatten().next().map_or(Ok(()), Err))
    }

    /// Shows progress for the members that are known to be behind.
    fn begin(&self, copies: &[Copy]) {
        for member in self.survey.listed.there.iter() {
            let total = copies.iter().filter(|it| it.2.has(member)).map(|it| self.share(member, it.1)).sum();
            self.members.links[member].standing(|it| {
                it.progress = (total > 0 && it.missed != it.resynced).then_some(Progress { done: 0, total });
            });
        }
        if !copies.is_empty() {
            self.members.flag_stale(self.survey.history);
        }
    }

    fn share(&self, member: usize, len: usize) -> u64 {
        self.members.shape.shard_len(member, len) as u64
    }

    fn threads(&self) -> usize {
        match self.members.reach() {
            _ if !self.survey.shared.setup.lock().background => 1,
            Reach::Local => 2,
            _ => 4,
        }
    }

    fn working(&self) -> Set {
        self.survey.listed.there - self.setbacks.lock().failed
    }

    /// Gives up on those of the members `asked` that have not made a change.
    fn note(&self, asked: Set, answers: &Answers<()>) {
        let mut setbacks = self.setbacks.lock();
        for member in (asked - answers.good()).iter() {
            let error = answers.0[member].clone().and_then(Result::err);
            setbacks.errors[member] = Some(error.unwrap_or_else(|| self.members.links[member].absence()));
            setbacks.failed.add(member);
        }
    }

    fn delete(&self, role: Role) -> Result<()> {
        let dead: Vec<_> = self.survey.uneven(role).filter(|it| it.1 == Verdict::Delete).collect();
        let delete = |&(object, _, holders): &(Object, Verdict, Set)| {
            let from = holders & self.working();
            (self.go_on)().map(|()| self.note(from, &remove(self.members, object, from, Wait::Patiently)))
        };
        in_parallel(self.threads(), &dead, delete).map(drop)
    }

    fn copy(&self, &(object, len, lacking): &Copy) -> Result<()> {
        (self.go_on)()?;
        let (Survey { shared, listed, .. }, members) = (self.survey, self.members);
        let mend = || {
            let found = shared.examine(members, object)?;
            shared.mend(members, object, &found, Wait::Patiently).map(|mended| (found.there, mended))
        };
        let was_whole = members.shape.is_enough(listed.holders[&object]);
        let is_copied = match (!(lacking & self.working()).is_empty()).then(mend) {
            None => false,
            Some(_) if object.role() == Some(Role::Reserve) => true,
            Some(Ok((there, (faults, answers)))) => {
                self.note(faults.lacking | faults.damaged | (lacking - there), &answers);
                (lacking - self.working()).is_empty()
            }
            // It has just been deleted, or its writer has not finished it.
            Some(Err(error)) if error.is(Errno::NOENT) || error.is(Errno::NODATA) && !was_whole => true,
            // Nothing can bring it back.
            Some(Err(error)) if error.is_damage() => false,
            Some(Err(error)) => {
                let errors = &mut self.setbacks.lock().errors;
                lacking.iter().for_each(|member| _ = errors[member].get_or_insert_with(|| error.clone()));
                false
            }
        };
        self.setbacks.lock().lacks_history |= !is_copied && object.role() == Some(Role::History);
        for member in lacking.iter() {
            members.links[member].standing(|it| {
                it.copied += self.share(member, len);
                it.progress.iter_mut().for_each(|progress| progress.done += self.share(member, len));
            });
        }
        Ok(())
    }
}

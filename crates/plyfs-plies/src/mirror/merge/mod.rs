//! Brings in the changes of a member that was changed apart from the current ones.
//!
//! They are made again on the current members, as changes like any other, while the user's are held back. Then the
//! member has nothing that the others lack, and is resynced. The unit of conflict is a whole file. An edit beats a
//! deletion and follows a rename, and two new directories of one name become one.

mod apply;
mod branch;
mod names;
mod plan;
mod stage;

use plyfs_core::{Errno, Error, Result, Verifier};

use self::apply::Merge;
use self::branch::Branch;
use self::plan::Planner;
use self::stage::Stage;
use super::changelog::{Author, Point, Record};
use super::members::{Link, State};
use super::resync::Fork;
use super::{Nesting, Tops};
use crate::health::Condition;

impl Tops {
    /// Merges a member when the mirror is opened.
    pub(super) fn merge_member(&self, name: &str, merged: &mut Option<usize>) -> Result<()> {
        let Some((link, state)) = self.reconnect(name)? else { return Ok(()) };
        self.merge(&link, &state, self.shared.setup.nesting != Nesting::UnderCode, merged)
    }

    /// Makes the current members have all that this one has. If that takes a merge and it `may` not, gives `EUCLEAN`.
    pub(super) fn merge(
        &self,
        link: &Link,
        state: &State,
        may: bool,
        merged: &mut Option<usize>,
    ) -> Result<()> {
        let members = &self.shared.members;
        self.shared.log.amend(|history| history.hear(&state.history));
        let is_within = || state.is_within(&self.shared.log.history(), members.current()[0].tag);
        if may && state.resyncing.is_some() && !is_within() {
            // No log says what a half copied member holds, but the one that it was copied from has all its changes.
            for other in members.health().into_iter().filter(|other| other.name != link.name) {
                if let Some((other, state)) = self.reconnect(&other.name)?
                    && state.resyncing.is_none()
                {
                    self.merge(&other, &state, may, merged)?;
                }
            }
        }
        if is_within() {
            return Ok(());
        }
        match self.take_changes(link, state, may) {
            Ok(conflicts) => {
                members.set_condition(&link.name, Condition::Stale, "it has missed changes");
                conflicts.into_iter().for_each(|conflicts| *merged.get_or_insert(0) += conflicts);
                Ok(())
            }
            Err(error) => {
                members.set_condition(&link.name, Condition::Diverged, &error);
                Err(error)
            }
        }
    }

    /// Gives how many conflict copies it made, or `None` if the member had changed nothing.
    fn take_changes(&self, link: &Link, state: &State, may: bool) -> Result<Option<usize>> {
        let shared = &*self.shared;
        shared.members.probe_all()?;
        let verifier = shared.verifier().map(Verifier::with_notes).transpose()?;
        let (_logs, _names, _frozen) = (shared.log.hold(), shared.gate.hold_names(), shared.gate.freeze());
        let history = shared.log.history();
        // Of a member that is half copied, no log says what it holds.
        let fork = Fork::find(&history, &state.history)
            .filter(|_| state.resyncing.is_none() && state.forks.is_empty());
        fork.inspect(|fork| shared.log.amend(|history| history.hear_of_fork(&state.history, fork.theirs)));
        // By an author that neither side has.
        let unknown =
            || Ok(vec![Author::of(Point { era: rand::random(), generation: u64::MAX }), Record::gap()]);
        let theirs: Vec<_> = fork.map_or_else(unknown, |fork| fork.their_changes(link, &state.history))?;
        let (mut conflicts, mut is_merged) = (None, true);
        if !theirs.is_empty() && !may {
            if shared.setup.preferred.is_none() || shared.setup.nesting != Nesting::UnderCode {
                let lead = &shared.members.current()[0].name;
                return Err(Error::new(
                    Errno::UCLEAN,
                    format!("`{lead}` and `{}` were changed apart from each other", link.name),
                ));
            }
            (conflicts, is_merged) = (Some(0), false);
        } else if !theirs.is_empty() {
            let (ours, stage) =
                (fork.map_or_else(unknown, |fork| fork.our_changes(shared, &history))?, stage::path(self));
            let (ours, theirs) =
                (Branch::new(ours, &state.history, &stage), Branch::new(theirs, &history, &stage));
            let plan = Planner::new(self, link, ours, theirs).plan()?;
            link.probe()?;
            let stage = Stage::new(self, verifier.as_deref())?;
            let mut merge = Merge::new(self, &plan, &stage);
            (conflicts, is_merged) = (Some(merge.run()?), !merge.has_skipped);
            stage.remove()?;
            log::warn!(
                "merged the changes of store `{}`, with {} conflict copies",
                link.name,
                conflicts.unwrap_or(0)
            );
        }
        shared.settle()?;
        link.probe()?;
        shared.log.advance(|history| {
            history.absorb(&state.history);
            // Then the resync keeps, in the quarantine, whatever it takes out of the member.
            if !is_merged {
                history.cut_loose();
            }
        })?;
        shared.settle().map(|()| conflicts)
    }
}

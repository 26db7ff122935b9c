//! Moves a volume that is one tree, by sealing each of its objects under the new key.

use std::path::PathBuf;

use plyfs_core::{Errno, Error, Finding, Result};
use plyfs_objects::rekey::{self, Late, Move, Pace};
use plyfs_objects::store::group::Group;
use plyfs_plies::tower::Beneath;

use super::{Observer, Rewrite, Role, Step, flush_everywhere};
use crate::remote::Remote;

struct Watch<'a> {
    groups: [&'a Group; 2],
    salvages: bool,
    observer: &'a dyn Observer,
}

impl rekey::Observer for Watch<'_> {
    fn planned(&self, count: u64) {
        self.observer.step(Step::Objects { count });
    }

    fn moved(&self, bytes: u64) {
        self.observer.advanced(1, bytes);
    }

    fn damaged(&self, why: &Error) -> bool {
        self.observer.found(PathBuf::new(), Finding::damage(why.to_string()));
        self.salvages
    }

    fn confirm(&self) -> Result<()> {
        self.groups.into_iter().try_for_each(flush_everywhere)
    }
}

impl Rewrite {
    pub(super) fn move_objects(&self, observer: &dyn Observer) -> crate::Result<()> {
        let outcome = match self.move_at(Pace::Full, observer)? {
            // A member that has filled up is behind for as long as its group is open.
            Err(error) if error.is(Errno::NODEV) => self.move_at(Pace::OneByOne, observer)?,
            outcome => outcome,
        };
        outcome.map_err(|error| self.stopped(&error))
    }

    /// What has come under the old key since the move.
    pub(super) fn late_objects(&self) -> crate::Result<Late> {
        let tree = self.note.old.stack.bare_tree().expect("only then are objects moved");
        let site = self.site(Role::New)?;
        let (new, key) = (site.open_group(tree, &Beneath::default(), true)?, site.tree_key(tree)?);
        let old_key = Remote::tree_key(tree.name, &self.old.stack_key);
        let late = flush_everywhere(&new)
            .and_then(|()| Move::new((new.under(&old_key)?, &old_key), (new.clone(), &key)))
            .and_then(|all| all.late(!self.salvages));
        late.map_err(|error| self.stopped(&error))
    }

    /// The outer error is that of opening the groups.
    fn move_at(&self, pace: Pace, observer: &dyn Observer) -> crate::Result<Result<()>> {
        let tree = self.note.old.stack.bare_tree().expect("only then are objects moved");
        let sites = [self.site(Role::Old)?, self.site(Role::New)?];
        let [old, new] = sites.each_ref().map(|site| site.open_group(tree, &Beneath::default(), true));
        let (old, new, keys) = (old?, new?, [sites[0].tree_key(tree)?, sites[1].tree_key(tree)?]);
        let watch = Watch { groups: [&old, &new], salvages: self.salvages, observer };
        // An object would pass for lost if a member that has a part of it were away.
        let moved = rekey::Observer::confirm(&watch)
            .and_then(|()| Move::new((old.clone(), &keys[0]), (new.clone(), &keys[1])))
            .and_then(|all| all.run(pace, &watch));
        Ok(match moved {
            Ok(0) => flush_everywhere(&old),
            Ok(_) => {
                Err(Error::damage("all objects have been moved but the damaged ones, which are listed above"))
            }
            Err(error) => Err(error),
        })
    }
}

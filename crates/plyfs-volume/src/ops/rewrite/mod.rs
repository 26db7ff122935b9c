//! `upgrade` and `rekey`: moving all that a volume holds to another stack or other keys, in the same stores.
//!
//! The old stack and the new one stand side by side. Nothing is deleted from the old one until its copy is durable in every
//! store and has been read back. A [note](note) in the volume file says how far that has got, and each stage can be
//! repeated. `docs/volume-file.md` gives the order of writes.

mod begin;
mod files;
pub(crate) mod note;
mod objects;
mod staging;
mod stores;
mod successor;
mod switch;

use std::path::PathBuf;
use std::sync::Arc;

use plyfs_core::{Errno, Finding, Ply};
use plyfs_crypto::{Cost, Key};

use plyfs_objects::store::group::Group;

use self::files::Mover;
pub use self::note::Purpose;
use self::note::{Note, Stage};
use crate::document::Document;
use crate::places::Places;
use crate::site::{CHOOSE_HINT, Site};
use crate::{
    Assembly, Claim, Condition, Error, ErrorKind, MemberHealth, ObjectOptions, RecoveryKey, Result, Secret,
};

/// What a rewrite is at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It reads everything, to see that it can be moved.
    Reading,
    /// It waits until no other device writes.
    Waiting,
    /// It moves files that have so many bytes.
    Files { bytes: u64 },
    /// It moves so many objects.
    Objects { count: u64 },
    /// It deletes what the old stack has left.
    Finishing,
}

/// Hears how a rewrite goes.
pub trait Observer: Sync {
    /// A step begins.
    fn step(&self, step: Step);

    /// That step has done so many more entries or objects, and bytes.
    fn advanced(&self, entries: u64, bytes: u64);

    /// Something is damaged at `path`, which is empty for the volume as a whole.
    fn found(&self, path: PathBuf, finding: Finding);
}

/// Which of a rewrite's two stacks a site is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Old,
    New,
}

/// The volume before or after.
struct Side {
    places: Arc<Places>,
    stack_key: Key,
    keys: Vec<Key>,
}

/// A rewrite that is about to begin, or to go on. It keeps the volume locked.
pub struct Rewrite {
    claim: Claim,
    note: Note,
    /// The volume file that it started from, and whether that has the note.
    found: (Document, bool),
    old: Side,
    new: Side,
    /// The new passphrase, if it is at hand.
    way_in: Option<(Secret, Cost)>,
    /// Whether to go on without what is damaged.
    salvages: bool,
}

/// What the user has yet to see to.
#[derive(Default)]
pub struct Outcome {
    /// The folders that now hold what was in a store, but was no entry of the volume.
    pub left_behind: Vec<PathBuf>,
}

impl Rewrite {
    pub fn purpose(&self) -> Purpose {
        self.note.purpose()
    }

    /// The recovery keys that the volume will have, first that of the new passphrase.
    pub fn recovery_keys(&self) -> Vec<RecoveryKey> {
        self.new.keys.iter().cloned().map(RecoveryKey).collect()
    }

    /// Does it all, or all that is left.
    pub fn run(mut self, observer: &dyn Observer) -> Result<Outcome> {
        self.check_stores()?;
        if !self.found.1 {
            self.announce()?;
        }
        if self.note.stage == Stage::Begun {
            self.make_new_stack()?;
            observer.step(Step::Waiting);
            self.shut_out_writers()?;
            if !self.moves_objects() {
                self.with_both(|old, new| files::prepare(old, new).map_err(|error| self.stopped(&error)))?;
            }
            self.advance(Stage::Moving)?;
        }
        if self.note.stage == Stage::Moving {
            if self.moves_objects() { self.move_objects(observer) } else { self.move_files(observer) }?;
            self.advance(Stage::Moved)?;
        }
        observer.step(Step::Finishing);
        self.switch(observer)
    }

    /// Whether the tree stays as it is, and only its objects are sealed anew.
    fn moves_objects(&self) -> bool {
        self.purpose() == Purpose::Rekey && self.note.old.stack.bare_tree().is_some()
    }

    fn side(&self, role: Role) -> (&Side, &Document) {
        match role {
            Role::Old => (&self.old, &self.note.old),
            Role::New => (&self.new, &self.note.new),
        }
    }

    /// One of the two stacks. This device keeps nothing of it, so what is settled is in the stores.
    fn site(&self, role: Role) -> Result<Arc<Site>> {
        let (side, document) = self.side(role);
        // With no revision it would be taken for a volume that is being made, whose stores need show nothing.
        let mut document = document.clone();
        document.revision = document.revision.max(1);
        Site::new(&self.claim.lend(&side.places, Some(role)), &document, Some(&side.stack_key))
    }

    /// Runs `work` on a stack, and closes that.
    fn with<T>(&self, site: Arc<Site>, side: &Side, work: impl FnOnce(&Assembly) -> Result<T>) -> Result<T> {
        let ply = Assembly::open(site, side.keys.clone(), side.keys.iter().map(Key::fingerprint).collect())?;
        let (outcome, closed) = (work(&ply), ply.close());
        outcome.and_then(|outcome| closed.map(|()| outcome).map_err(|error| self.stopped(&error)))
    }

    /// The same for the volume as `check` would open it, where no copy on this device hides damage in a store.
    fn with_usual<T>(
        &self,
        side: &Side,
        file: &Document,
        work: impl FnOnce(&Assembly) -> Result<T>,
    ) -> Result<T> {
        let mut claim = self.claim.lend(&side.places, None);
        claim.use_objects(&ObjectOptions { checks: true, ..ObjectOptions::default() })?;
        self.with(Site::new(&claim, file, Some(&side.stack_key))?, side, work)
    }

    fn with_both(&self, work: impl FnOnce(&Assembly, &Assembly) -> Result<()>) -> Result<()> {
        self.with(self.site(Role::Old)?, &self.old, |old| {
            self.with(self.site(Role::New)?, &self.new, |new| {
                self.bring_up_to_date(old)?;
                self.bring_up_to_date(new)?;
                work(old, new)
            })
        })
    }

    /// A released group is read as it is, from whichever of its stores are current.
    fn bring_up_to_date(&self, ply: &Assembly) -> Result<()> {
        let is_released = ply.stack().needs_upgrade();
        let (caught_up, lagging) = (if is_released { Ok(()) } else { ply.catch_up() }, ply.lagging());
        if let Some(health) = lagging.values().find(|health| health.condition == Condition::Diverged) {
            let message = format!("`{}` was changed apart from the other stores", health.name);
            return Err(Error::new(ErrorKind::Diverged, message, CHOOSE_HINT));
        }
        if is_released {
            return Ok(());
        }
        // The old mirror needs no copy on a store that is being replaced.
        let is_old = ply.stack().table == self.note.old.stack.table;
        let is_replaced = |(name, health): (&String, &MemberHealth)| {
            health.condition == Condition::Missing && self.is_replaced(name)
        };
        if is_old && !lagging.is_empty() && lagging.iter().all(is_replaced) {
            return ply.settle().map_err(|error| self.stopped(&error));
        }
        settle_everywhere(ply).map_err(|error| self.stopped(&error)).and(caught_up)
    }

    fn move_files(&self, observer: &dyn Observer) -> Result<()> {
        let pairs: Vec<_> = self.old.keys.iter().cloned().zip(self.new.keys.iter().cloned()).collect();
        self.open_up_pieces()?;
        self.with_both(|old, new| {
            // Or the old trees would keep their packs for those.
            for device in
                old.devices().into_iter().flatten().filter(|device| device.is_counted && !device.is_this)
            {
                old.forget_device(&device.id)?;
            }
            Mover::run([old, new], &pairs, self.salvages, observer).map_err(|(path, error)| {
                match path.file_name() {
                    Some(_) => self.stopped_by(&format!("cannot move {}: {error}", path.display()), &error),
                    None => self.stopped(&error),
                }
            })?;
            self.bring_up_to_date(old)
        })
    }

    fn stopped(&self, cause: &plyfs_core::Error) -> Error {
        self.stopped_by(&cause.to_string(), cause)
    }

    fn stopped_by(&self, why: &str, cause: &plyfs_core::Error) -> Error {
        let step = match cause.errno() {
            _ if cause.is_damage() => {
                "put the damaged part back from a backup, or add --salvage to do without it"
            }
            Errno::NOSPC | Errno::DQUOT => "make some room in the stores",
            Errno::PERM | Errno::ACCESS => "check the permissions, or become root",
            _ => "check the stores",
        };
        let message = format!("cannot {} {}: {why}", self.purpose().name(), self.old.places.name.display());
        Error::new(
            ErrorKind::System,
            message,
            format!("{step}; then run it again, and it goes on where it stopped"),
        )
    }
}

/// Fails unless all that has been written is durable in every store.
fn settle_everywhere(ply: &Assembly) -> plyfs_core::Result<()> {
    ply.settle()?;
    match (ply.lagging().into_iter().next(), ply.backlog()) {
        (Some((name, health)), _) => Err(not_current(&name, &health.reason)),
        (_, Some(_)) => Err(plyfs_core::Error::new(Errno::IO, "some changes wait on this device")),
        _ => Ok(()),
    }
}

/// The same for a group that has no tree on it.
fn flush_everywhere(group: &Group) -> plyfs_core::Result<()> {
    group.flush();
    let lagging = group.health().into_iter().find(|health| health.condition != Condition::Current);
    lagging.map_or(Ok(()), |health| Err(not_current(&health.name, &health.reason)))
}

fn not_current(name: &str, reason: &str) -> plyfs_core::Error {
    plyfs_core::Error::new(Errno::NODEV, format!("the store `{name}` is not current: {reason}"))
}

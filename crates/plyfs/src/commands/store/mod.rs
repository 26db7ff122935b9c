//! `plyfs store`.

mod mounted;
mod outcome;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use plyfs_volume::{Access, Sharing, Volume, parse_url};

use self::mounted::{Daemon, changes_ways_in, refuse_inside};
use self::outcome::{tell_outcome, warn_after};
use crate::control::StoreChange;
use crate::failure::{Context, Result};
use crate::folders::{Made, local};
use crate::mounts;
use crate::offline::stored;
use crate::opening::{self, OpenArgs, Opening, mend_pointers, unlock, warn_of_stores};
use crate::output::{count, note, tell};
use crate::progress::copying;
use crate::report::PlyReport;

#[derive(clap::Subcommand)]
pub enum Store {
    /// Make another copy of a store; a volume of one folder becomes a mirror
    Add {
        #[command(flatten)]
        on: Target,
        /// An empty folder, made if it is missing, or a URL
        new: PathBuf,
        /// The store to copy, by name, path or URL, if the stores are not all alike
        #[arg(long, value_name = "STORE")]
        beside: Option<OsString>,
    },
    /// Move a store elsewhere, or rebuild a lost one there
    Replace {
        #[command(flatten)]
        on: Target,
        /// The store, by name, path or URL
        old: OsString,
        /// An empty folder, made if it is missing, or a URL
        new: PathBuf,
    },
    /// Drop one copy of a mirror, and leave its files where they are
    Remove {
        #[command(flatten)]
        on: Target,
        /// The copy, by name, path or URL
        old: OsString,
    },
    /// Bring a store of a mirror or an erasure code up to date, and let go of it so that its disk can be unplugged
    Eject {
        #[command(flatten)]
        on: Target,
        /// The store, by name, path or URL
        store: OsString,
    },
    /// Record that a store is now found at another path; nothing is copied
    Move {
        #[command(flatten)]
        on: Target,
        /// The store, by name or by its former path or URL
        store: OsString,
        /// Where it is now
        path: PathBuf,
    },
    /// Accept a stale store for good, or say which of several that have diverged wins
    Prefer {
        #[command(flatten)]
        on: Target,
        /// The store whose files keep their names, by name, path or URL
        store: OsString,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The folder that holds plyfs.toml, the URL of a store, or where the volume is mounted; for `prefer` it must not be
    volume: PathBuf,
    #[command(flatten)]
    secret: OpenArgs,
}

impl Store {
    pub fn run(mut self) -> Result {
        if let Some(mut daemon) = mounts::at(&self.target().volume)?.and_then(Daemon::of) {
            match self.describe(&|word| daemon.live.ply_called(word)) {
                Ok(Some(change)) if !changes_ways_in(&change, &daemon.live.stack)? => {
                    refuse_inside(&daemon.mounted, &change)?;
                    let _made = make_folder(&change)?;
                    tell_outcome(&change, &daemon.ask(&change)?);
                    return Ok(());
                }
                // Mounted over itself, the volume has that path already, and the mount table has it only as text.
                _ if daemon.mounted.volume == Path::new(&*daemon.mounted.mountpoint.to_string_lossy()) => {}
                _ => self.target().volume = daemon.mounted.volume,
            }
        }
        match &self {
            Self::Prefer { on, store } => on.prefer(store),
            Self::Remove { on, old } if on.release_former(old)? => Ok(()),
            Self::Add { on, .. }
            | Self::Replace { on, .. }
            | Self::Remove { on, .. }
            | Self::Eject { on, .. }
            | Self::Move { on, .. } => on.change(|volume| self.describe_in(volume)),
        }
    }

    fn target(&mut self) -> &mut Target {
        let (Self::Add { on, .. }
        | Self::Replace { on, .. }
        | Self::Remove { on, .. }
        | Self::Eject { on, .. }
        | Self::Move { on, .. }
        | Self::Prefer { on, .. }) = self;
        on
    }

    /// `None` for `prefer`, which is no change of a stack in use.
    fn describe(
        &self,
        called: &dyn Fn(&OsStr) -> plyfs_volume::Result<String>,
    ) -> Result<Option<StoreChange>> {
        Ok(Some(match self {
            Self::Add { new, beside, .. } => {
                StoreChange::Add { beside: beside.as_deref().map(called).transpose()?, new: absolute(new)? }
            }
            Self::Replace { old, new, .. } => StoreChange::Replace { new: absolute(new)?, old: called(old)? },
            Self::Remove { old, .. } => StoreChange::Remove { old: called(old)? },
            Self::Eject { store, .. } => StoreChange::Eject { store: called(store)? },
            Self::Move { store, path, .. } => {
                StoreChange::Move { store: called(store)?, to: absolute(path)? }
            }
            Self::Prefer { .. } => return Ok(None),
        }))
    }

    fn describe_in(&self, volume: &Volume) -> Result<StoreChange> {
        let failure = match self.describe(&|word| volume.ply_called(word)) {
            Ok(change) => return Ok(change.expect("`prefer` does not come here")),
            Err(failure) => failure,
        };
        // An interrupted run may have taken OLD out of the stack, and have left NEW to be filled.
        let Self::Replace { new, .. } = self else { return Err(failure) };
        let rest = StoreChange::Add { new: absolute(new)?, beside: None };
        if !volume.check_change(&rest.clone().into()).is_ok_and(|resumes| resumes) {
            return Err(failure);
        }
        note(failure.message);
        Ok(rest)
    }
}

fn absolute(path: &Path) -> Result<PathBuf> {
    if let Some(url) = parse_url(path)? {
        return Ok(url.to_string().into());
    }
    std::path::absolute(path).or_fail(format_args!("cannot find {}", path.display()), "give an absolute path")
}

impl Target {
    /// Finishes dropping `old`, if the stack no longer has it. Says whether that was so.
    fn release_former(&self, old: &OsStr) -> Result<bool> {
        let volume = opening::reach(&self.volume, &self.secret)?;
        if volume.ply_called(old).is_ok() || !volume.is_former_store(old.as_ref()) {
            return Ok(false);
        }
        let unlocked = unlock(&volume, &self.secret)?;
        mend_pointers(&unlocked);
        unlocked.release(old.as_ref())?;
        note(format!("{} is no longer a store", old.display()));
        Ok(true)
    }

    fn change(&self, describe: impl FnOnce(&Volume) -> Result<StoreChange>) -> Result {
        let (volume, worker) =
            match Opening::try_begin(&self.volume, &self.secret, Access::Write, Sharing::Alone)? {
                Ok(Opening { volume, claim, .. }) => (volume, Ok(claim)),
                Err(mounted) => (opening::reach(&self.volume, &self.secret)?, Err(mounted)),
            };
        let change = describe(&volume)?;
        worker.as_ref().err().map_or(Ok(()), |mounted| refuse_inside(mounted, &change))?;
        let _made = prepare(&volume, &change)?;
        let unlocked = unlock(&volume, &self.secret)?;
        let dropped = match (worker, &change) {
            (Ok(claim), StoreChange::Move { store, to }) => {
                claim.move_store(&unlocked, store, to)?;
                Vec::new()
            }
            (Ok(claim), _) => {
                let ply = claim.assemble(&unlocked)?;
                opening::tell_of_migration(&volume, &ply);
                let dropped = copying(|| ply.copied(), || ply.change(&change.clone().into()))?;
                warn_after(&change, PlyReport::of(&ply));
                stored(ply.close())?;
                dropped
            }
            (Err(mounted), _) => {
                let daemon = Daemon::of(mounted.clone()).filter(|daemon| daemon.live.id == volume.id());
                daemon.ok_or_else(|| mounted.in_the_way("change the stores"))?.ask(&change)?
            }
        };
        tell_outcome(&change, &dropped);
        // An ejected store must not be visited again.
        if matches!(change, StoreChange::Eject { .. }) {
            return Ok(());
        }
        mend_pointers(&unlocked);
        for path in dropped {
            if parse_url(&path)?.is_some()
                && let Err(error) = unlocked.release(&path)
            {
                tell("warning", &format!("its passphrases may live on there: {error}"));
                tell("hint", error.hint());
            }
        }
        volume.url_notices().iter().for_each(note);
        Ok(())
    }

    fn prefer(&self, store: &OsString) -> Result {
        let Opening { volume, claim, .. } =
            Opening::begin(&self.volume, &self.secret, Access::Write, Sharing::Alone, "settle it")?;
        let (name, is_old) = (volume.ply_called(store)?, volume.stack().needs_upgrade());
        let unlocked = unlock(&volume, &self.secret)?;
        match claim.prefer(&unlocked, &name)? {
            Some(_) if is_old => {
                note(format!("`{name}` stands; what only the others have is lost at `plyfs upgrade`"))
            }
            Some(aside) => note(format!(
                "`{name}` stands; {} of the others now lie beside its own, as conflict copies",
                count(aside as u64, "entry", "entries")
            )),
            None => note("the stores that are there have not diverged, so there is nothing to choose"),
        }
        if is_old {
            return Ok(());
        }
        let ply = claim.assemble(&unlocked)?;
        opening::tell_of_migration(&volume, &ply);
        let caught_up = copying(|| ply.copied(), || ply.catch_up());
        warn_of_stores(&ply);
        stored(ply.close())?;
        Ok(caught_up?)
    }
}

/// Makes the new folder if need be. It goes again if it stays empty.
fn prepare(volume: &Volume, change: &StoreChange) -> Result<Option<Made>> {
    let resumes = volume.check_change(&change.clone().into())?;
    let Some(new) = change.new_store() else { return Ok(None) };
    if resumes {
        note(format!("{} is a store of this volume already, and will be brought up to date", new.display()));
        return Ok(None);
    }
    make_folder(change)
}

fn make_folder(change: &StoreChange) -> Result<Option<Made>> {
    change.new_store().map(local).transpose()?.flatten().map(|folder| Made::ensure(&folder)).transpose()
}

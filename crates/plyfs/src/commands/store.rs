//! `plyfs store`. On a mounted volume the daemon does the work, and goes on if this command is interrupted.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use plyfs_volume::{Access, Sharing, Volume, parse_url};

use crate::control::{PATIENCE, Reply, Request, StoreChange};
use crate::failure::{Context, Failure, Result};
use crate::folders::{Made, local, resolve_partly};
use crate::mounts::{self, Mounted};
use crate::offline::stored;
use crate::opening::{self, OpenArgs, Opening, mend_pointers, unlock};
use crate::output::{count, note, tell};
use crate::progress::{copied_line, copying};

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
    /// Settle stores that were changed apart, and keep both versions
    Prefer {
        #[command(flatten)]
        on: Target,
        /// The store whose files keep their names, by name, path or URL
        store: OsString,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The folder that holds plyfs.toml, or the URL of a store; it may be mounted, except for `prefer`
    volume: PathBuf,
    #[command(flatten)]
    secret: OpenArgs,
}

impl Store {
    pub fn run(self) -> Result {
        match self {
            Self::Add { on, new, beside } => on.change(|volume| {
                let beside = beside.map(|store| volume.ply_called(&store)).transpose()?;
                Ok(StoreChange::Add { new: absolute(&new)?, beside })
            }),
            Self::Replace { on, old, new } => on.change(|volume| {
                let new = absolute(&new)?;
                match volume.ply_called(&old) {
                    Ok(old) => Ok(StoreChange::Replace { old, new }),
                    // An interrupted run may have taken OLD out of the stack, and have left NEW to be filled.
                    Err(error) => {
                        let rest = StoreChange::Add { new, beside: None };
                        if !volume.check_change(&rest.clone().into()).is_ok_and(|resumes| resumes) {
                            return Err(error.into());
                        }
                        note(error.to_string());
                        Ok(rest)
                    }
                }
            }),
            Self::Remove { on, old } => {
                let volume = opening::reach(&on.volume, &on.secret)?;
                if volume.ply_called(&old).is_err() && volume.is_former_store(old.as_ref()) {
                    let unlocked = unlock(&volume, &on.secret)?;
                    mend_pointers(&unlocked);
                    unlocked.release(old.as_ref())?;
                    note(format!("{} is no longer a store", old.display()));
                    return Ok(());
                }
                on.change(|volume| Ok(StoreChange::Remove { old: volume.ply_called(&old)? }))
            }
            Self::Prefer { on, store } => on.prefer(&store),
        }
    }
}

fn absolute(path: &Path) -> Result<PathBuf> {
    if let Some(url) = parse_url(path)? {
        return Ok(url.to_string().into());
    }
    std::path::absolute(path).or_fail(format_args!("cannot find {}", path.display()), "give an absolute path")
}

impl Target {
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
        let new = change.new_store().map(Path::to_owned);
        let dropped = match worker {
            Ok(claim) => {
                let ply = claim.assemble(&unlocked)?;
                let dropped = copying(|| ply.copied(), || ply.change(&change.into()))?;
                stored(ply.close())?;
                dropped
            }
            Err(mounted) => ask(&mounted, &volume, change)?,
        };
        mend_pointers(&unlocked);
        if let Some(new) = new {
            note(format!("{} is now a store of the volume, and up to date", new.display()));
        }
        for path in dropped {
            note(format!("{} is no longer a store; what it holds is left for you to delete", path.display()));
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
        let name = volume.ply_called(store)?;
        let unlocked = unlock(&volume, &self.secret)?;
        match claim.prefer(&unlocked, &name)? {
            Some(aside) => note(format!(
                "`{name}` stands; {} of the others now lie beside its own, as conflict copies",
                count(aside as u64, "entry", "entries")
            )),
            None => note("the stores that are there have not diverged, so there is nothing to choose"),
        }
        let ply = claim.assemble(&unlocked)?;
        let caught_up = copying(|| ply.copied(), || ply.catch_up());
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
    local(new)?.map(|folder| Made::ensure(&folder)).transpose()
}

/// The daemon would be serving its own store, and wait for itself.
fn refuse_inside(mounted: &Mounted, change: &StoreChange) -> Result {
    let Some(new) = change.new_store().map(local).transpose()?.flatten() else { return Ok(()) };
    let real = resolve_partly(&new);
    let overlaps = |place: &Mounted| {
        real.as_ref()
            .is_some_and(|new| new.starts_with(&place.mountpoint) || place.mountpoint.starts_with(new))
    };
    match mounts::all()?.into_iter().filter(|place| place.device == mounted.device).find(overlaps) {
        Some(place) => Err(Failure::new(
            format!("{} overlaps the volume's own mount, {}", new.display(), place.mountpoint.display()),
            "choose a folder elsewhere",
        )),
        None => Ok(()),
    }
}

fn ask(mounted: &Mounted, volume: &Volume, change: StoreChange) -> Result<Vec<PathBuf>> {
    let in_the_way = || mounted.in_the_way("change the stores");
    let mut client = mounted.client().ok_or_else(in_the_way)?;
    if !matches!(client.ask(&Request::Status, Some(PATIENCE)), Ok(Reply::Status(live)) if live.id == volume.id())
    {
        return Err(in_the_way());
    }
    let is_remote = change.new_store().map(local).transpose()?.is_some_and(|folder| folder.is_none());
    match client
        .follow(&Request::Store(change), copied_line)
        .or_fail("the change of stores was interrupted", "run this again: it goes on where it stopped")?
    {
        Reply::Changed { dropped } => Ok(dropped.into_iter().map(Into::into).collect()),
        Reply::Refused { message, hint } if is_remote => {
            let hint = format!(
                "{hint}. A mount has only the variables that it started with: to give others, unmount first"
            );
            Err(Failure::new(message, hint))
        }
        Reply::Refused { message, hint } => Err(Failure::new(message, hint)),
        _ => Err(in_the_way()),
    }
}

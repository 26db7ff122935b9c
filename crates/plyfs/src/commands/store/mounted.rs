//! A change of stores on a mounted volume. The daemon does the work, and goes on if the command is interrupted.

use std::path::PathBuf;

use plyfs_volume::parse_url;

use super::outcome::warn_after;
use crate::control::{Client, PATIENCE, Reply, Request, StoreChange};
use crate::failure::{Context, Failure, Result};
use crate::folders::{local, resolve_partly};
use crate::mounts::{self, Mounted};
use crate::progress::copied_line;
use crate::report::{Live, PlyReport};

/// The daemon would be serving its own store, and wait for itself.
pub fn refuse_inside(mounted: &Mounted, change: &StoreChange) -> Result {
    let place = if let StoreChange::Move { to, .. } = change { Some(&**to) } else { change.new_store() };
    let Some(new) = place.map(local).transpose()?.flatten() else { return Ok(()) };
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

/// A mount whose daemon answers.
pub struct Daemon {
    pub mounted: Mounted,
    client: Client,
    pub live: Box<Live>,
}

impl Daemon {
    pub fn of(mounted: Mounted) -> Option<Self> {
        let mut client = mounted.client()?;
        let Ok(Reply::Status(live)) = client.ask(&Request::Status, Some(PATIENCE)) else { return None };
        Some(Self { mounted, client, live })
    }

    /// Gives the paths and URLs that are no longer stores.
    pub fn ask(&mut self, change: &StoreChange) -> Result<Vec<PathBuf>> {
        let is_remote = change.new_store().map(local).transpose()?.is_some_and(|folder| folder.is_none());
        let reply = self.client.follow(&Request::Store(change.clone()), copied_line);
        match reply
            .or_fail("the change of stores was interrupted", "run this again: it goes on where it stopped")?
        {
            Reply::Changed { dropped } => {
                if let Ok(Reply::Status(live)) = self.client.ask(&Request::Status, Some(PATIENCE)) {
                    warn_after(change, live.stack);
                }
                Ok(dropped.into_iter().map(Into::into).collect())
            }
            Reply::Refused { message, hint } if is_remote => {
                let hint = format!(
                    "{hint}. A mount has only the variables that it started with: to give others, unmount first"
                );
                Err(Failure::new(message, hint))
            }
            Reply::Refused { message, hint } => Err(Failure::new(message, hint)),
            _ => Err(self.mounted.in_the_way("change the stores")),
        }
    }
}

/// Whether an object store comes or goes. Its pointers take the secret, which a daemon does not keep.
pub fn changes_ways_in(change: &StoreChange, stack: &PlyReport) -> Result<bool> {
    let drops_objects = match change {
        StoreChange::Replace { old, .. } | StoreChange::Remove { old } => {
            let dropped = stack.all().into_iter().filter(|ply| ply.name == *old);
            dropped.flat_map(PlyReport::all).any(|ply| ply.kind == "objects")
        }
        _ => false,
    };
    Ok(drops_objects || change.new_store().map(parse_url).transpose()?.flatten().is_some())
}

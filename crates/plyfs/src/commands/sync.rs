//! `plyfs sync`. If the volume is mounted, its daemon does the work.

use std::path::PathBuf;

use plyfs_volume::{Access, Sharing};

use crate::control::{Reply, Request};
use crate::failure::{Context, Failure, Result};
use crate::mounts::{self, Mounted};
use crate::offline::stored;
use crate::opening::{OpenArgs, Opening, reach, unlock};
use crate::progress::{showing, syncing_line};
use crate::report::Waiting;

#[derive(clap::Args)]
pub struct Sync {
    /// The URL of a store, the folder that holds plyfs.toml, or a mount point, which needs no secret
    volume: PathBuf,
    #[command(flatten)]
    secret: OpenArgs,
}

impl Sync {
    pub fn run(self) -> Result {
        if let Some(mounted) = mounts::clear_dead(&self.volume)? {
            return by_daemon(&mounted);
        }
        let opening = match Opening::try_begin(&self.volume, &self.secret, Access::Write, Sharing::Alone)? {
            Ok(opening) => opening,
            Err(mounted) => {
                unlock(&reach(&self.volume, &self.secret)?, &self.secret)?;
                return by_daemon(&mounted);
            }
        };
        let (volume, ply) = opening.unlock(&self.secret)?;
        let line = || syncing_line(ply.unsent(), ply.unfetched());
        let (synced, closed) = showing(line, || (ply.sync(), ply.close()));
        stored(closed)?;
        Waiting::of(&ply).map_or(Ok(()), |waiting| Err(waiting.failure(volume.path())))?;
        Ok(synced?)
    }
}

fn by_daemon(mounted: &Mounted) -> Result {
    let mut client = mounted.client().ok_or_else(|| mounted.in_the_way("sync"))?;
    let what = format!("cannot sync {}", mounted.mountpoint.display());
    match client
        .follow(&Request::Sync, syncing_line)
        .or_fail(what, "`plyfs status` shows how the mount is doing")?
    {
        Reply::Refused { message, hint } => Err(Failure::new(message, hint)),
        Reply::Waiting(waiting) => Err(waiting.failure(&mounted.volume)),
        _ => Ok(()),
    }
}

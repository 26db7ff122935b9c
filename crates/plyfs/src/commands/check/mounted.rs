//! Has a mount's daemon do the check.

use std::io;

use parking_lot::Mutex;
use plyfs_core::{Errno, Error};
use plyfs_volume::Volume;

use super::Checked;
use super::tally::Tally;
use crate::checking::{Scope, refuse_repair};
use crate::control::check::Event;
use crate::control::{Client, PATIENCE, Reply, Request};
use crate::failure::{Failure, Result};
use crate::mounts::{self, Mounted};
use crate::offline::stored;
use crate::output::tell;
use crate::progress::showing;

/// Whether a mount's daemon answers, and serves this very volume. A store may hold several.
pub fn serves(mounted: &Mounted, volume: &Volume) -> bool {
    let status = mounted.client().and_then(|mut client| client.ask(&Request::Status, Some(PATIENCE)).ok());
    matches!(status, Some(Reply::Status(live)) if live.id == volume.id())
}

/// The mount of this device that writes to a volume whose stores let readers in beside it.
pub fn writer_of(volume: &Volume) -> Result<Option<Mounted>> {
    let mounts = if volume.stack().has_objects() { mounts::all()? } else { Vec::new() };
    Ok(mounts.into_iter().find(|mounted| !mounted.read_only && serves(mounted, volume)))
}

pub fn check(mounted: &Mounted, scope: Scope, tally: &Tally) -> Result<Checked> {
    if scope.repair && mounted.read_only {
        return Err(refuse_repair());
    }
    let mut client = mounted.client().ok_or_else(|| {
        let message = format!(
            "cannot check {}: its daemon is another user's, or does not answer",
            mounted.mountpoint.display()
        );
        Failure::new(message, "run this as the user who mounted it, or as root")
    })?;
    let line = Mutex::new(String::from("checking"));
    match showing(|| line.lock().clone(), || follow(&mut client, scope, tally, &line)) {
        Ok(Reply::Check(Event::Ended { outcome, unstored })) => {
            for key in &outcome.missing_keys {
                tell(
                    "warning",
                    &format!("the mount lacks the key {key}, so the files under it are left out"),
                );
            }
            let stored = stored(unstored.map_or(Ok(()), |why| Err(Error::new(Errno::IO, why))));
            Ok(Checked { outcome: *outcome, stored })
        }
        Ok(Reply::Refused { message, hint }) => Err(Failure::new(message, hint)),
        Err(error) if error.kind() == io::ErrorKind::Other => Err(Failure::new(
            format!("cannot check a mounted volume: {error}"),
            "or unmount it, and run this again",
        )),
        _ => Err(Failure::new(
            "the check was stopped before its end: the volume was unmounted, or its daemon died",
            "run it again",
        )),
    }
}

/// Returns the last reply.
fn follow(client: &mut Client, scope: Scope, tally: &Tally, latest: &Mutex<String>) -> io::Result<Reply> {
    let mut reply = client.ask(&Request::Check(scope), None)?;
    loop {
        match reply {
            Reply::Check(Event::Progress { line }) => *latest.lock() = line,
            Reply::Check(Event::Found(found)) => tally.add(found.into()),
            last => return Ok(last),
        }
        reply = client.reply(None)?;
    }
}

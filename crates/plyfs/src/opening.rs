//! The two steps to a volume's files: locking it, which needs no secret, and then unlocking it.
//! At a URL the secret comes first, since it says which volume is meant.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plyfs_volume::{
    Access, Assembly, Claim, Entrance, ErrorKind, Sharing, Store, Unlocked, Volume, parse_url,
};

use crate::commands::deniable;
use crate::failure::{Context, Failure, Result};
use crate::mounts::{self, Mounted, State};
use crate::output::{note, quoted, tell};
use crate::report::PlyReport;
use crate::secrets::SecretArgs;

/// How long to wait for a daemon that was unmounted by other means, and is storing the last of its files.
const LINGER: Duration = Duration::from_secs(3);

// The flags of a command that opens a volume's files. A doc comment would become the help of its commands.
#[derive(clap::Args)]
pub struct OpenArgs {
    /// Accept stores that this device knows to be stale or rolled back
    #[arg(long)]
    degraded: bool,
    #[command(flatten)]
    secret: SecretArgs,
}

impl OpenArgs {
    pub fn accepts_stale(&self) -> bool {
        self.degraded
    }
}

impl Deref for OpenArgs {
    type Target = SecretArgs;

    fn deref(&self) -> &SecretArgs {
        &self.secret
    }
}

/// A volume that is locked against others.
pub struct Opening {
    pub volume: Volume,
    pub claim: Claim,
    access: Access,
}

impl Opening {
    /// Locks the volume at `path`. If a mount is in the way, the error says that it cannot `verb`.
    pub fn begin(
        path: &Path,
        secret: &OpenArgs,
        access: Access,
        sharing: Sharing,
        verb: &str,
    ) -> Result<Self> {
        Self::try_begin(path, secret, access, sharing)?.map_err(|mounted| mounted.in_the_way(verb))
    }

    /// The same, for work on files, which a mount that is in the way allows too.
    pub fn for_files(path: &Path, secret: &OpenArgs, access: Access, verb: &str) -> Result<Self> {
        let sharing = if access == Access::Read { Sharing::WithReaders } else { Sharing::Alone };
        Self::try_begin(path, secret, access, sharing)?.map_err(|mounted| {
            let failure = mounted.in_the_way(verb);
            Failure { hint: format!("use the files there, or {}", failure.hint), ..failure }
        })
    }

    /// Locks the volume at `path`, or gives the mount that is in the way.
    pub fn try_begin(
        path: &Path,
        secret: &OpenArgs,
        access: Access,
        sharing: Sharing,
    ) -> Result<Result<Self, Mounted>> {
        if let Some(mounted) = mounts::over_itself(path)? {
            return Ok(Err(mounted));
        }
        let (volume, start) = (reach(path, secret)?, Instant::now());
        loop {
            let error = match volume.claim(access, sharing) {
                Ok(mut claim) => {
                    claim.accept_stale(secret.degraded);
                    return Ok(Ok(Self { volume, claim, access }));
                }
                Err(error) => error,
            };
            let ErrorKind::InUse { process, .. } = error.kind() else { return Err(error.into()) };
            // /proc/locks does not name the holder on every file system, so the volume's path counts too.
            let holds = |mounted: &Mounted| match process {
                Some(process) => mounted.client().is_some_and(|client| client.process() == process),
                None => mounted.volume == volume.path() && !matches!(mounted.state(), State::Dead),
            };
            if let Some(first) = mounts::all()?.into_iter().find(holds) {
                return Ok(Err(first));
            }
            if start.elapsed() > LINGER {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// The volume's own folder, and those of its stores, as far as they are on this machine.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        let own = self.volume.url().is_none().then(|| self.volume.path());
        self.claim.stores().iter().filter_map(Store::local_path).chain(own)
    }

    /// Asks for the secret, and builds the stack.
    pub fn unlock(self, secret: &SecretArgs) -> Result<(Volume, Arc<Assembly>)> {
        let Self { volume, claim, access } = self;
        if access == Access::Write {
            volume.stack().need_writable(volume.path())?;
        }
        let unlocked = unlock(&volume, secret)?;
        let ply = claim.assemble(&unlocked)?;
        if access == Access::Write {
            mend_pointers(&unlocked);
        }
        drop(unlocked);
        for key in ply.missing_keys() {
            tell("warning", &format!("the key {key} is missing, so the files under it are left out"));
        }
        warn_of_stores(&ply);
        tell_of_migration(&volume, &ply);
        Ok((volume, ply))
    }
}

/// Says if the volume is degraded, and what else is amiss with its stores.
pub fn warn_of_stores(ply: &Assembly) {
    PlyReport::of(ply).warn();
}

/// Says which kind the volume is, if opening it has changed its format.
pub fn tell_of_migration(volume: &Volume, ply: &Assembly) {
    if ply.has_migrated() {
        note(
            "the volume now has format 2, which several devices can use at once, and plyfs 0.1.0 cannot open",
        );
        note(format!("it is {}", deniable::describe(ply.is_deniable(), "", volume.path())));
    }
}

/// The volume can be used without them.
pub fn mend_pointers(unlocked: &Unlocked<'_>) {
    if let Err(error) = unlocked.mend_pointers() {
        tell("warning", &format!("this passphrase may not open the volume by every URL: {error}"));
    }
}

/// Reads the volume file at a path or a URL, with no lock. Only a URL needs the secret for that.
pub fn reach(path: &Path, secret: &SecretArgs) -> Result<Volume> {
    match parse_url(path)? {
        Some(url) => Ok(Entrance::new(&url)?.enter(&secret.peek("Passphrase")?)?),
        None => reach_folder(path),
    }
}

/// Says what is amiss with the copies of the volume file after a change to it.
pub fn review(volume: &Volume) {
    let notices = volume.notices();
    notices.iter().chain(volume.url_notices().iter().filter(|it| !notices.contains(it))).for_each(note);
}

/// The same as [`reach`], for a folder alone. A mount on that very folder hides it, but its daemon can hand the
/// folder over.
pub fn reach_folder(path: &Path) -> Result<Volume> {
    let Some(mounted) = mounts::over_itself(path)? else { return open(path) };
    let Some(mut client) = mounted.client() else {
        return Err(mounted.in_the_way("reach the volume file"));
    };
    let folder = client.folder().or_fail("cannot reach the volume file", "unmount the volume first")?;
    Ok(Volume::open_covered(folder, mounted.mountpoint)?)
}

/// A mount point is easily named in the place of its volume, and `init` or `recover` would be bad advice there.
fn open(path: &Path) -> Result<Volume> {
    let error = match Volume::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => error,
        opened => return Ok(opened?),
    };
    let Some(mounted) = mounts::at(path)? else { return Err(error.into()) };
    let (message, hint) = (
        format!("{} is not a volume, but where one is mounted", path.display()),
        format!("name the volume: {}", quoted(&mounted.volume)),
    );
    Err(Failure { message, hint, ..error.into() })
}

/// Gives the right order as the hint, if the volume has been named second.
pub fn mind_order(failure: Failure, command: &str, first: &Path, second: &Path) -> Failure {
    let is_volume = || parse_url(second).is_ok_and(|url| url.is_some()) || Volume::open(second).is_ok();
    if failure.kind != Some(ErrorKind::NotFound) || !is_volume() {
        return failure;
    }
    let hint = format!("the volume comes first: `plyfs {command} {} {}`", quoted(second), quoted(first));
    Failure { hint, ..failure }
}

/// Asks for the secret.
pub fn unlock<'a>(volume: &'a Volume, secret: &SecretArgs) -> Result<Unlocked<'a>> {
    volume.notices().iter().for_each(note);
    let prompt = if volume.is_file_lost() { "Recovery key" } else { "Passphrase" };
    Ok(volume.unlock(&secret.read(prompt)?)?)
}

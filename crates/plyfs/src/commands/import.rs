//! `plyfs import`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plyfs_core::{Access, Node, Ply};
use plyfs_plies::folder::{self, PRIVATE};
use plyfs_volume::{Entrance, ErrorKind, LayerKind, Secret, Sharing, Volume, object_store_in, parse_url};

use crate::failure::{Context, FAILED, Failure, Result, WRONG_SECRET};
use crate::offline::privileges::Privileges;
use crate::offline::{Source, refuse_nesting, transfer};
use crate::opening::{OpenArgs, Opening, mind_order, reach_folder, warn_of_stores};
use crate::output::quoted;
use crate::report::Waiting;
use crate::secrets::FromSecretArgs;
use crate::threads::Threads;

#[derive(clap::Args)]
pub struct Import {
    /// The folder that holds plyfs.toml, or the URL of a store
    volume: PathBuf,
    /// The folder whose entries go into the top of the volume, or with `--from plyfs` a URL too; it is only read
    dir: PathBuf,
    /// Decrypt DIR, which is a volume of this program
    #[arg(long, value_enum, value_name = "PROGRAM", ignore_case = true)]
    from: Option<Program>,
    /// Copy DIR's files as they are, even if they are the encrypted files of a volume
    #[arg(long, conflicts_with = "from")]
    as_is: bool,
    #[command(flatten)]
    privileges: Privileges,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    secret: OpenArgs,
    #[command(flatten)]
    from_secret: FromSecretArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Program {
    Gocryptfs,
    Plyfs,
}

impl Import {
    pub fn run(self) -> Result {
        self.threads.apply();
        let opening = Opening::for_files(&self.volume, &self.secret, Access::Write, "import")
            .map_err(|failure| mind_order(failure, "import", &self.volume, &self.dir))?;
        let what = format!("cannot import {}", self.dir.display());
        if let Some(Program::Plyfs) = self.from {
            return self.copy_volume(opening, &what);
        }
        // DIR has never been read as a URL, so a folder of such a name stays a folder.
        if !self.dir.exists()
            && let Some(url) = parse_url(&self.dir)?
        {
            let hint = self.advice(url.to_string().as_ref());
            return Err(Failure::new(format!("{what}: it is the URL of a store, not a folder"), hint));
        }
        let plain =
            folder::open_plain(&self.dir, Access::Read).or_fail(&what, "name a folder that you may read")?;
        refuse_nesting(&opening, &self.dir, &what)?;
        match self.from {
            Some(Program::Gocryptfs) => {
                plyfs_gocryptfs::probe(&self.dir).map_err(|error| refusal(&what, &error))?;
            }
            _ if self.as_is => {}
            _ => self.refuse_ciphertext(&what)?,
        }
        let (volume, target) = opening.unlock(&self.secret)?;
        let top = match self.from {
            Some(Program::Gocryptfs) => self.open_gocryptfs(&what)?,
            _ => plain.root(),
        };
        let is_distrusted = self.from.is_some() && self.privileges.are_left_out();
        transfer(
            Source { top, hides_damage: false, is_distrusted },
            target.root(),
            || target.close(),
            "import",
        )?;
        Waiting::of(&target).map_or(Ok(()), |waiting| Err(waiting.failure(volume.path())))
    }

    /// Someone who imports a volume's folder wants its files, and may delete the volume afterwards.
    fn refuse_ciphertext(&self, what: &str) -> Result {
        let (program, step) =
            if ["gocryptfs.conf", "gocryptfs.diriv"].iter().any(|name| self.dir.join(name).is_file()) {
                ("gocryptfs", "add `--from gocryptfs` to decrypt its files".into())
            } else if let Some(other) = plyfs_volume_in(&self.dir) {
                ("plyfs", self.advice(&other))
            } else {
                return Ok(());
            };
        Err(Failure::new(
            format!("{what}: it is the encrypted folder of a {program} volume"),
            format!("{step}. To copy the encrypted files themselves, add --as-is"),
        ))
    }

    fn advice(&self, other: &Path) -> String {
        format!("run `plyfs import {} {} --from plyfs`", quoted(&self.volume), quoted(other))
    }

    fn copy_volume(&self, opening: Opening, what: &str) -> Result {
        let folder = match parse_url(&self.dir)? {
            Some(url) => Err(Entrance::new(&url)?),
            None => Ok(reach_folder(&self.dir)?),
        };
        let refuse_itself =
            |other: &Volume, own: &Volume| match other.id() == own.id() && other.path() == own.path() {
                true => Err(Failure::new(format!("{what}: it is the volume itself"), "name another volume")),
                false => Ok(()),
            };
        folder.iter().try_for_each(|other| refuse_itself(other, &opening.volume))?;
        let (volume, target) = opening.unlock(&self.secret)?;
        let secret = self.from_secret.secret("The other volume's passphrase")?;
        let other = folder.or_else(|entrance| entrance.enter(&secret))?;
        refuse_itself(&other, &volume)?;
        let mut claim = other.claim(Access::Read, Sharing::WithReaders)?;
        claim.accept_stale(self.secret.accepts_stale());
        let source = claim.assemble(&other.unlock(&secret)?)?;
        warn_of_stores(&source);
        let is_distrusted = !other.stack().exposure().is_empty() && self.privileges.are_left_out();
        let top = Source { top: source.root(), hides_damage: true, is_distrusted };
        transfer(top, target.root(), || target.close(), "import")?;
        if let Some(key) = source.missing_keys().first() {
            let message = format!("the files under the other volume's key {key} were left out");
            return Err(Failure::new(
                message,
                "keep that volume, and run this again with a secret of that key",
            ));
        }
        Waiting::of(&target).map_or(Ok(()), |waiting| Err(waiting.failure(volume.path())))
    }

    /// gocryptfs takes a passphrase byte for byte, but an editor may have saved the file again since.
    fn open_gocryptfs(&self, what: &str) -> Result<Arc<dyn Node>> {
        let line = self.from_secret.read("gocryptfs passphrase")?;
        let open = |passphrase: &[u8]| plyfs_gocryptfs::open(&self.dir, passphrase);
        let cleaned = Secret::new(&line).ok().filter(|cleaned| cleaned.expose().as_bytes() != *line);
        match (open(&line), cleaned) {
            (Err(error), Some(cleaned)) if error.is_wrong_passphrase() => open(cleaned.expose().as_bytes()),
            (opened, _) => opened,
        }
        .map_err(|error| refusal(what, &error))
    }
}

/// The path or URL that opens the volume whose stored files are in `dir`. A file named plyfs.toml may be the user's.
fn plyfs_volume_in(dir: &Path) -> Option<PathBuf> {
    let dir = std::path::absolute(dir).ok()?;
    let is_volume = match Volume::open(&dir) {
        // The kernel engine's folder shows plain files.
        Ok(volume) => !matches!(volume.stack().top().kind, LayerKind::Fscrypt),
        Err(error) => error.kind() == ErrorKind::TooNew || dir.join(PRIVATE).join("spare.toml").is_file(),
    };
    let url = || object_store_in(&dir).map(|scheme| format!("{scheme}:{}", dir.display()).into());
    if is_volume { Some(dir) } else { url() }
}

fn refusal(what: &str, error: &plyfs_gocryptfs::Error) -> Failure {
    let (status, hint) = if error.is_wrong_passphrase() {
        (WRONG_SECRET, "try again; --from-passphrase-file and --from-passphrase-command give that passphrase")
    } else {
        (FAILED, "name the encrypted folder, which holds gocryptfs.conf")
    };
    Failure { status, ..Failure::new(format!("{what}: {error}"), hint) }
}

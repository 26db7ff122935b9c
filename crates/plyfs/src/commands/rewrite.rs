//! `plyfs upgrade` and `plyfs rekey`.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use plyfs_core::Finding;
use plyfs_volume::ops::rewrite::{Observer, Purpose, Rewrite, Step};
use plyfs_volume::{Access, Claim, ErrorKind, RecoveryKey, Secret, Sharing, Volume};

use super::slot;
use crate::failure::{Context, DAMAGE, Failure, Result};
use crate::offline::located::Located;
use crate::opening::{OpenArgs, Opening, reach};
use crate::output::{count, note, size, tell};
use crate::progress::{aside, part, showing};
use crate::secrets::{KdfArgs, NewSecretArgs};
use crate::threads::Threads;

#[derive(clap::Args)]
pub struct Upgrade {
    /// The folder that holds plyfs.toml, or the URL of a store
    volume: PathBuf,
    /// Go on without what is damaged, and name it; bytes that are lost become zeros
    #[arg(long)]
    salvage: bool,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    secret: OpenArgs,
}

#[derive(clap::Args)]
#[command(
    after_help = "It asks for a passphrase or the recovery key, and then for a new passphrase. If it is \
    interrupted, run it again with the same new passphrase."
)]
pub struct Rekey {
    #[command(flatten)]
    common: Upgrade,
    #[command(flatten)]
    new_secret: NewSecretArgs,
    #[command(flatten)]
    kdf: KdfArgs,
}

impl Upgrade {
    pub fn run(self) -> Result {
        let is_current = || note("there is nothing to upgrade: the volume has today's format");
        if !reach(&self.volume, &self.secret)?.can_be_upgraded() {
            is_current();
            return Ok(());
        }
        let Opening { volume, claim, .. } = self.lock(Purpose::Upgrade)?;
        let secret = self.secret.read("Passphrase")?;
        let rewrite = match volume.unlock(&secret) {
            Ok(unlocked) => Rewrite::upgrade(claim, &unlocked)?,
            Err(_) if volume.unfinished() == Some(Purpose::Upgrade) => {
                Some(Rewrite::resume(claim, &volume, &secret)?.map_err(|(_, error)| error)?)
            }
            Err(error) => return Err(error.into()),
        };
        let Some(rewrite) = rewrite else {
            is_current();
            return Ok(());
        };
        self.finish(
            rewrite,
            |_| Ok(()),
            "upgraded the volume; its passphrases and its recovery key stay the same",
        )
    }

    fn lock(&self, purpose: Purpose) -> Result<Opening> {
        self.threads.apply();
        Opening::begin(&self.volume, &self.secret, Access::Write, Sharing::Alone, purpose.name())
    }

    /// `announce` runs once nothing is in the way, and before anything has changed.
    fn finish(&self, mut rewrite: Rewrite, announce: impl FnOnce(&Rewrite) -> Result, done: &str) -> Result {
        let watch = Watch::default();
        rewrite.salvage(self.salvage);
        for device in watch.during(|| rewrite.examine(&watch))? {
            tell("warning", &format!("the volume may be mounted on {device}, which has to mount it again"));
        }
        announce(&rewrite)?;
        *watch.step.lock() = None;
        let purpose = rewrite.purpose();
        for folder in watch.during(|| rewrite.run(&watch))?.left_behind {
            let danger = if purpose == Purpose::Rekey { ", and an old key may open some of it" } else { "" };
            let what =
                format!("{} holds what was in the store, but no entry of the volume", folder.display());
            tell("warning", &format!("{what}{danger}; look at it, and delete it"));
        }
        note(done);
        match watch.problems.into_inner().len() {
            0 => Ok(()),
            _ => Err(Failure {
                status: DAMAGE,
                ..Failure::new(
                    "some of the volume was damaged, as listed above",
                    "restore those files from a backup",
                )
            }),
        }
    }
}

impl Rekey {
    pub fn run(self) -> Result {
        let (common, mut chosen) = (&self.common, None);
        let Opening { volume, claim, .. } = match common.lock(Purpose::Rekey) {
            // Near its end, only the new passphrase leads to a volume at a URL.
            Err(failure) if failure.kind == Some(ErrorKind::WrongSecret) && self.new_secret.is_given() => {
                common.secret.hold(chosen.insert(self.new_secret.choose()?).clone());
                let opening = common.lock(Purpose::Rekey);
                match opening {
                    Ok(opening) if opening.volume.unfinished().is_some() => opening,
                    Ok(_) => return Err(has_finished(failure)),
                    Err(_) => return Err(failure),
                }
            }
            opening => opening?,
        };
        let secret = common.secret.read("Current passphrase")?;
        let rewrite = match volume.unlock(&secret) {
            Ok(unlocked) => {
                unlocked.check_rewrite(Purpose::Rekey)?;
                Rewrite::rekey(claim, &unlocked, &self.new_secret.choose()?, self.kdf.cost())?
            }
            Err(_) if volume.unfinished() == Some(Purpose::Rekey) => {
                self.resume(claim, &volume, &secret, chosen)?
            }
            Err(error) if error.kind() == ErrorKind::WrongSecret && self.is_opened_by_new(&volume) => {
                return Err(has_finished(error.into()));
            }
            Err(error) => return Err(error.into()),
        };
        let is_fresh = volume.unfinished().is_none();
        let announce = |rewrite: &Rewrite| {
            for slot in volume.slots().iter().filter(|_| is_fresh) {
                note(format!("dropping the slot {}", slot::line(slot)));
            }
            show(&rewrite.recovery_keys())
        };
        common.finish(
            rewrite,
            announce,
            "the volume has a new key; only the new passphrase and recovery key open it",
        )
    }

    fn is_opened_by_new(&self, volume: &Volume) -> bool {
        self.new_secret.is_given()
            && self.new_secret.choose().is_ok_and(|secret| volume.unlock(&secret).is_ok())
    }

    fn resume(
        &self,
        claim: Claim,
        volume: &Volume,
        first: &Secret,
        second: Option<Secret>,
    ) -> Result<Rewrite> {
        note("going on with the rekey that was interrupted");
        let claim = match Rewrite::resume(claim, volume, first)? {
            Ok(rewrite) => return Ok(rewrite),
            Err((claim, _)) => *claim,
        };
        let second = second.map_or_else(|| self.new_secret.read("The new passphrase of that run"), Ok)?;
        Rewrite::resume(claim, volume, &second)?.map_err(|(_, error)| Failure {
            hint: "give the new passphrase that the first run was given, or the recovery key that it printed"
                .into(),
            ..error.into()
        })
    }
}

fn has_finished(failure: Failure) -> Failure {
    let hint = "the new passphrase opens it; if an earlier `rekey` has finished, `plyfs key recovery` prints its key";
    Failure { hint: hint.into(), ..failure }
}

/// The keys go first, so that no file is under a key that was never shown.
fn show(keys: &[RecoveryKey]) -> Result {
    let (above, below) =
        if io::stdout().is_terminal() { ("\nYour new recovery key:\n\n  ", "\n") } else { ("", "") };
    for key in keys {
        writeln!(io::stdout(), "{above}{}{below}", *key.expose()).or_fail(
            "cannot print the recovery key",
            "check where standard output goes, and run this again",
        )?;
    }
    note("keep the new recovery key somewhere safe: it opens the volume by itself");
    if keys.len() > 1 {
        note("the later ones are those of the further keys; `plyfs passwd` with each gives it a passphrase");
    }
    Ok(())
}

#[derive(Default)]
struct Watch {
    step: Mutex<Option<Step>>,
    entries: AtomicU64,
    bytes: AtomicU64,
    /// Most are met twice: when all is read, and when it is moved.
    problems: Mutex<HashSet<String>>,
}

impl Watch {
    fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        showing(|| self.line(), work)
    }

    fn line(&self) -> String {
        let (entries, bytes) = (self.entries.load(Relaxed), self.bytes.load(Relaxed));
        match *self.step.lock() {
            None => "preparing the stores".into(),
            Some(Step::Reading) => {
                format!("reading: {}, {}", count(entries, "entry", "entries"), size(bytes))
            }
            Some(Step::Waiting) => "waiting until other devices have stopped writing".into(),
            Some(Step::Files { bytes: total }) => format!("moving: {}", part(bytes, total)),
            Some(Step::Objects { count }) => format!("moving: {entries} of {count} objects, {}", size(bytes)),
            Some(Step::Finishing) => "deleting what is left of the old form".into(),
        }
    }
}

impl Observer for Watch {
    fn step(&self, step: Step) {
        *self.step.lock() = Some(step);
        self.entries.store(0, Relaxed);
        self.bytes.store(0, Relaxed);
    }

    fn advanced(&self, entries: u64, bytes: u64) {
        self.entries.fetch_add(entries, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    fn found(&self, path: PathBuf, finding: Finding) {
        let is_of_all = path == Path::new("") && finding.entry.is_none();
        let text = if is_of_all { finding.problem } else { Located::new(path, finding).text() };
        if self.problems.lock().insert(text.clone()) {
            aside(|| tell("problem", &text));
        }
    }
}

//! `plyfs check`. If the volume is mounted, its daemon does the work.

mod mounted;
mod tally;

use std::path::PathBuf;

use plyfs_core::{Access, Finding};
use plyfs_volume::{ErrorKind, ObjectOptions, Sharing};

use self::tally::Tally;
use crate::checking::{Checking, Outcome, Scope, Standing};
use crate::failure::{Context, DAMAGE, Failure, Result};
use crate::mounts::{self, Mounted, State};
use crate::offline::located::Located;
use crate::offline::stored;
use crate::opening::{self, OpenArgs, Opening};
use crate::output::{count, quoted};
use crate::progress::showing;
use crate::threads::Threads;

#[derive(clap::Args)]
pub struct Check {
    /// The folder that holds plyfs.toml, the URL of a store, or a mount point, which needs no secret
    volume: PathBuf,
    /// Mend what another store can; of the rest, keep every authentic byte. It needs all the stores
    #[arg(long)]
    repair: bool,
    /// Refuse an object store that is older than this file remembers, and keep the file up to date
    #[arg(long, value_name = "FILE")]
    remember: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    secret: OpenArgs,
}

/// A check that has run to its end.
struct Checked {
    outcome: Outcome,
    /// Whether what it wrote is stored.
    stored: Result,
}

impl Check {
    pub fn run(self) -> Result {
        self.threads.apply();
        let tally = Tally::new(self.json);
        let named = mounts::at(&self.volume)?;
        // Before the volume is opened, which clears a dead mount on its own folder.
        let dead = self.dead_mount(named.as_ref())?;
        let checked = match (named, &dead) {
            (Some(mounted), None) => self.ask(&mounted, &tally),
            (Some(mounted), Some(dead)) if mounted.volume != mounted.mountpoint => {
                return Err(self.unchecked(dead_mount(dead, "nothing was checked"), Finding::notice));
            }
            _ => self.check_volume(&tally),
        };
        let Checked { outcome, stored } = checked.map_err(|failure| match failure.kind {
            // A store that is too damaged to be opened is a finding too.
            Some(ErrorKind::DamagedStore) => {
                self.unchecked(Failure { status: DAMAGE, ..failure }, Finding::damage)
            }
            _ => failure,
        })?;
        let printed = tally.sum_up(&outcome);
        stored?;
        if tally.damage() > 0 {
            return Err(self.damaged(tally.damage(), outcome.degraded));
        }
        printed?;
        if outcome.degraded {
            return Err(self.degraded(&outcome));
        }
        dead.map_or(Ok(()), |dead| Err(dead_mount(&dead, "the volume has no damage")))
    }

    fn scope(&self) -> Scope {
        Scope { repair: self.repair, names_all: self.json }
    }

    /// The mount that is `named`, or else one of the volume, if its daemon is gone.
    fn dead_mount(&self, named: Option<&Mounted>) -> Result<Option<Mounted>> {
        let candidates = match named {
            Some(mounted) => vec![mounted.clone()],
            None => {
                let volume = match plyfs_volume::parse_url(&self.volume)? {
                    Some(url) => Some(url.to_string().into()),
                    None => crate::folders::resolve(&self.volume).ok(),
                };
                mounts::all()?
                    .into_iter()
                    .filter(|mounted| Some(&mounted.volume) == volume.as_ref())
                    .collect()
            }
        };
        Ok(candidates.into_iter().find(|mounted| matches!(mounted.state(), State::Dead)))
    }

    fn check_volume(&self, tally: &Tally) -> Result<Checked> {
        let access = if self.repair { Access::Write } else { Access::Read };
        let (volume, mounted) =
            match Opening::try_begin(&self.volume, &self.secret, access, Sharing::WithReaders)? {
                Ok(opening) => match mounted::writer_of(&opening.volume)?.filter(|_| self.remember.is_none())
                {
                    Some(mounted) => (opening.volume, mounted),
                    None => return self.check_here(opening, tally),
                },
                Err(mounted) => {
                    let volume = opening::reach(&self.volume, &self.secret)?;
                    if !mounted::serves(&mounted, &volume) {
                        return Err(mounted.in_the_way("check"));
                    }
                    (volume, mounted)
                }
            };
        drop(opening::unlock(&volume, &self.secret)?);
        self.ask(&mounted, tally)
    }

    fn check_here(&self, mut opening: Opening, tally: &Tally) -> Result<Checked> {
        let mut options = ObjectOptions::default();
        (options.remember, options.salvage, options.checks) = (self.remember.clone(), self.repair, true);
        opening.claim.use_objects(&options)?;
        let (volume, ply) = opening.unlock(&self.secret)?;
        let (standing, report) = (&Standing::default(), &|located| tally.add(located));
        let checking = Checking { volume: &volume, ply: &ply, caches: None, standing, report };
        let outcome = showing(|| standing.line(&ply), || checking.run(self.scope()));
        let stored = stored(ply.close());
        Ok(Checked { outcome: outcome.or_fail("the check was stopped", "run it again")?, stored })
    }

    fn ask(&self, mounted: &Mounted, tally: &Tally) -> Result<Checked> {
        if self.remember.is_some() {
            let message = format!(
                "--remember acts when a volume is opened, and this one is mounted on {}",
                mounted.mountpoint.display()
            );
            return Err(Failure::usage(message, "leave it out, or unmount the volume first"));
        }
        mounted::check(mounted, self.scope(), tally)
    }

    /// With `--json`, prints a report whose only finding is why nothing could be checked.
    fn unchecked(&self, failure: Failure, finding: fn(String) -> Finding) -> Failure {
        if self.json {
            let tally = Tally::new(true);
            tally.add(Located::new(PathBuf::new(), finding(failure.message.clone())));
            // The failure matters more than a broken output.
            let _ = tally.sum_up(&Outcome::default());
        }
        failure
    }

    fn repair_command(&self) -> String {
        format!("`plyfs check {} --repair`", quoted(&self.volume))
    }

    fn damaged(&self, places: u64, is_degraded: bool) -> Failure {
        let again = self.repair_command();
        let hint = if is_degraded {
            format!(
                "no file is repaired while a store is not current, since it may have the good bytes: attach it, or \
                 give it up with `plyfs store replace` or `remove`; then run {again}"
            )
        } else if self.repair {
            "check that the store is readable, writable and not full, and run this again".into()
        } else {
            format!("put back those files from a backup, or run {again} to keep what is left")
        };
        let message = format!("{} has damage in {}", self.volume.display(), count(places, "place", "places"));
        Failure { status: DAMAGE, ..Failure::new(message, hint) }
    }

    fn degraded(&self, outcome: &Outcome) -> Failure {
        let shortfalls: Vec<_> = outcome.stack.iter().flat_map(|stack| stack.shortfalls()).collect();
        let message = format!(
            "no damage was found, but {} is degraded: {}",
            self.volume.display(),
            shortfalls.join("; ")
        );
        let hint = format!(
            "attach a store that is away, and run {} to bring it up to date; if it is lost, run `plyfs store replace`",
            self.repair_command()
        );
        Failure::degraded(message, hint)
    }
}

fn dead_mount(mounted: &Mounted, outcome: &str) -> Failure {
    let (volume, mountpoint) = (quoted(&mounted.volume), quoted(&mounted.mountpoint));
    Failure::degraded(
        format!("the daemon of the mount on {} has died; {outcome}", mounted.mountpoint.display()),
        format!("run `plyfs mount {volume} {mountpoint}`, which clears the dead mount"),
    )
}

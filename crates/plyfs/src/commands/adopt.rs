//! `plyfs adopt`.

use std::path::PathBuf;

use plyfs_volume::{Access, Sharing};

use crate::failure::{Context, Failure, Result};
use crate::offline::adopt::Adopter;
use crate::offline::stored;
use crate::opening::{OpenArgs, Opening};
use crate::output::{count, note};

#[derive(clap::Args)]
pub struct Adopt {
    /// The folder that holds plyfs.toml, or the URL of a store
    volume: PathBuf,
    #[command(flatten)]
    secret: OpenArgs,
}

impl Adopt {
    pub fn run(self) -> Result {
        let opening = Opening::begin(&self.volume, &self.secret, Access::Write, Sharing::Alone, "adopt")?;
        let what = format!("cannot adopt the files of {}", self.volume.display());
        if opening.volume.stack().transparent_ply().is_none() {
            return Err(Failure::new(
                format!("{what}: it is not transparent"),
                "copy files in with `plyfs import`",
            ));
        }
        let (_, ply) = opening.unlock(&self.secret)?;
        let adopter =
            Adopter::run(ply.keyring()?).or_fail(&what, "check that its disk is writable and not full")?;
        stored(ply.close())?;
        note(format!("encrypted {}", adopter.progress.amount()));
        match adopter.problems.into_inner() {
            0 => Ok(()),
            problems => Err(Failure::new(
                format!("adopt met {}, listed above", count(problems, "problem", "problems")),
                "nothing is lost; put them right, and run it again",
            )),
        }
    }
}

//! `plyfs export`.

use std::path::{Path, PathBuf};

use plyfs_core::{Access, Ply};
use plyfs_plies::folder;
use plyfs_volume::refuse_mistaken;

use crate::failure::{Context, Result};
use crate::folders::Made;
use crate::offline::privileges::Privileges;
use crate::offline::{Source, refuse_nesting, transfer};
use crate::opening::{OpenArgs, Opening, mind_order};
use crate::threads::Threads;

#[derive(clap::Args)]
pub struct Export {
    /// The folder that holds plyfs.toml, or the URL of a store
    volume: PathBuf,
    /// Where the plain files go; made if it is missing
    dir: PathBuf,
    #[command(flatten)]
    privileges: Privileges,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    secret: OpenArgs,
}

impl Export {
    pub fn run(self) -> Result {
        self.threads.apply();
        let opening = Opening::for_files(&self.volume, &self.secret, Access::Read, "export")
            .map_err(|failure| mind_order(failure, "export", &self.volume, &self.dir))?;
        let what = format!("cannot export to {}", self.dir.display());
        refuse_mistaken(&self.dir, Path::new(""))?;
        let made = Made::ensure(&self.dir)?;
        refuse_nesting(&opening, &self.dir, &what)?;
        let hint = "choose a folder where you may write";
        let target = folder::open_plain(&self.dir, Access::Write).or_fail(&what, hint)?;
        rustix::fs::access(&self.dir, rustix::fs::Access::WRITE_OK).or_fail(&what, hint)?;
        let (volume, ply) = opening.unlock(&self.secret)?;
        made.keep();
        // Any one folder that holds files may be the store that modes and kinds are read from.
        let is_distrusted = !volume.stack().exposure().is_empty() && self.privileges.are_left_out();
        let source = Source { top: ply.root(), hides_damage: true, is_distrusted };
        transfer(source, target.root(), || target.settle(), "export")
    }
}

//! `plyfs cat`.

use std::path::PathBuf;

use plyfs_core::{Access, Kind};

use crate::failure::{Context, Failure, Result};
use crate::offline::{find, stream};
use crate::opening::OpenArgs;
use crate::output::quoted;

#[derive(clap::Args)]
pub struct Cat {
    /// The folder that holds plyfs.toml, or the URL of a store
    volume: PathBuf,
    /// A file, from the top of the volume
    path: PathBuf,
    #[command(flatten)]
    secret: OpenArgs,
}

impl Cat {
    pub fn run(self) -> Result {
        let (_ply, node) = find(&self.volume, &self.secret, &self.path, true)?;
        let what = format!("cannot read {}", self.path.display());
        if node.kind() != Kind::File {
            return Err(Failure::new(
                format!("{what}: it is not a regular file"),
                "`plyfs ls --long` shows what it is",
            ));
        }
        let hint =
            format!("run `plyfs check {}`; `plyfs export` copies all that can be read", quoted(&self.volume));
        let file = node.open(Access::Read).or_fail(&what, &hint)?;
        stream(&*file, &what, &hint)
    }
}

//! `plyfs pam`, which `pam_plyfs.so` runs as the user. It picks the command that suits the volume's engine.

use std::ffi::OsStr;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use clap::Parser;

use crate::Arguments;
use crate::failure::{Failure, Result};
use crate::folders::resolve;
use crate::mounts;
use crate::opening::reach_folder;

#[derive(clap::Args)]
pub struct Pam {
    action: Action,
    volume: PathBuf,
    dir: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    Open,
    Close,
    Passwd,
}

impl Pam {
    pub fn run(self) -> Result {
        let Self { action, volume, dir } = &self;
        if let Some(url) = plyfs_volume::parse_url(volume)? {
            let hint =
                "give the volume a folder: `plyfs init FOLDER --stack FILE`, with a ply of kind `objects`";
            return Err(Failure::new(format!("a login opens only a folder, and {url} is none"), hint));
        }
        let place = resolve(volume);
        // Not every user has a volume.
        if place.as_ref().is_err_and(|error| error.kind() == NotFound) {
            return Ok(());
        }
        let is_mounted =
            mounts::clear_dead(dir)?.is_some_and(|mounted| place.is_ok_and(|at| at == mounted.volume));
        match action {
            Action::Passwd => run(&["passwd"], &[volume]),
            Action::Open if is_mounted => Ok(()),
            Action::Close if is_mounted => run(&["unmount", "--lazy"], &[dir]),
            Action::Open if reach_folder(volume)?.is_kernel() => run(&["unlock"], &[volume]),
            Action::Close if reach_folder(volume)?.is_kernel() => run(&["lock"], &[volume]),
            Action::Open => {
                wait_for_scope();
                run(&["mount"], &[volume, dir])
            }
            Action::Close => Ok(()),
        }
    }
}

/// Asks the module to move this process out of the login's control group, before the daemon is born there. The module
/// holds the other end of standard output, and closes it when it is done.
fn wait_for_scope() {
    let socket = rustix::stdio::stdout();
    if rustix::io::write(socket, b"\n").is_ok() {
        let _ = rustix::io::retry_on_intr(|| rustix::io::read(socket, &mut [0]));
    }
}

fn run(words: &[&str], paths: &[&Path]) -> Result {
    let words = ["plyfs"].iter().chain(words).chain(&["--"]).map(OsStr::new);
    Arguments::parse_from(words.chain(paths.iter().map(|path| path.as_os_str()))).command.run()
}

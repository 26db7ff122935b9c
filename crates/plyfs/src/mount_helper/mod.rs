//! What mount(8) and umount(8) call: this program, through a link named `mount.plyfs` or `umount.fuse.plyfs`.
//!
//! Their arguments are only put into the words of `plyfs mount` and `plyfs unmount`.

mod withheld;

use std::ffi::OsString;
use std::path::Path;

use clap::{CommandFactory, Parser};

use crate::Arguments;

/// These tell mount(8) or systemd when to mount, and who may. Some are passed on all the same. The last two come from
/// the mount table, in a remount.
const NOT_OURS: [&str; 12] = [
    "auto", "noauto", "nofail", "_netdev", "user", "nouser", "users", "owner", "group", "comment", "user_id",
    "group_id",
];

/// In a remount, mount(8) names the flags that are to be set, and never these words that clear one.
const CLEARED: &str = "exec,async,nodirsync,atime,diratime,nolazytime";

/// Mount a plyfs volume, for mount(8)
#[derive(Parser)]
struct Mount {
    /// The folder that holds plyfs.toml, or the URL of a store
    volume: OsString,
    /// Where the files appear
    dir: OsString,
    /// Mount options, and the flags of `plyfs mount` without their dashes
    #[arg(short, value_delimiter = ',')]
    options: Vec<String>,
    /// Mount nothing
    #[arg(short)]
    fake: bool,
    #[arg(short, hide = true)]
    sloppy: bool,
    #[command(flatten)]
    _ignored: Ignored,
}

/// Store everything and close a plyfs mount, for umount(8)
#[derive(Parser)]
struct Unmount {
    /// Where the volume is mounted
    dir: OsString,
    /// As `plyfs unmount --lazy`
    #[arg(short)]
    lazy: bool,
    /// As `plyfs unmount --force`
    #[arg(short)]
    force: bool,
    #[arg(short, hide = true)]
    canonical: bool,
    #[arg(short, hide = true)]
    read_only: bool,
    #[command(flatten)]
    _ignored: Ignored,
}

#[derive(clap::Args)]
struct Ignored {
    #[arg(short, hide = true)]
    no_mtab: bool,
    #[arg(short, hide = true)]
    verbose: bool,
    #[arg(short, hide = true)]
    type_name: Option<OsString>,
}

/// The command line as `plyfs` takes it, or `None` if there is nothing to do.
pub fn command_line() -> Option<Vec<OsString>> {
    let given: Vec<_> = std::env::args_os().collect();
    match given.first().and_then(|program| Path::new(program).file_name()?.to_str()) {
        Some("mount.plyfs" | "mount.fuse.plyfs") => Mount::parse_from(given).words(),
        Some("umount.fuse.plyfs") => Some(Unmount::parse_from(given).words()),
        _ => Some(given),
    }
}

impl Mount {
    fn words(self) -> Option<Vec<OsString>> {
        let parser = Arguments::command();
        let flags: Vec<_> = parser
            .find_subcommand("mount")
            .into_iter()
            .flat_map(|mount| mount.get_arguments().filter_map(clap::Arg::get_long))
            .collect();
        let mut words = vec!["plyfs".into(), "mount".into()];
        if self.options.iter().any(|option| option == "remount") {
            words.push(format!("-o={CLEARED}").into());
        }
        // First, so that a `nosuid` or `nodev` that mount(8) has passed on overrides them.
        words.extend(withheld::options(&self.volume, &self.dir).map(|option| format!("-o={option}").into()));
        for option in &self.options {
            let (name, value) = option.split_at(option.find('=').unwrap_or(option.len()));
            let flag = name.replace('_', "-");
            if flags.contains(&&*flag) {
                words.push(format!("--{flag}{value}").into());
            } else if !NOT_OURS.contains(&name) && !flag.to_ascii_lowercase().starts_with("x-") {
                words.push(format!("-o={option}").into());
            }
        }
        words.extend(["--".into(), self.volume, self.dir]);
        (!self.fake).then_some(words)
    }
}

impl Unmount {
    fn words(self) -> Vec<OsString> {
        let flags = [self.lazy.then_some("--lazy"), self.force.then_some("--force")].into_iter().flatten();
        ["plyfs", "unmount"]
            .into_iter()
            .chain(flags)
            .chain(["--"])
            .map(Into::into)
            .chain([self.dir])
            .collect()
    }
}

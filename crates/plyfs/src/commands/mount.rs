//! `plyfs mount`. Whatever can be found wrong without the passphrase is reported before it is asked for.
//! At a URL, that leaves out whether the volume is in use.

use std::mem::replace;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plyfs_core::litter::is_litter;
use plyfs_fuse::Options;
use plyfs_volume::{Access, ErrorKind, ObjectOptions, Sharing, is_within, parse_url, refuse_mistaken};
use rustix::mount::MountFlags;

use super::remount::remount;
use crate::control::is_closing;
use crate::daemon::{Daemon, Process};
use crate::failure::{Context, Failure, Result};
use crate::folders::{Made, resolve, resolve_partly};
use crate::mount_point::{CLOSED, ClosedFolder};
use crate::mounts;
use crate::opening::{OpenArgs, Opening, mind_order, warn_of_stores};
use crate::output::{note, parse_size, quoted, tell};
use crate::threads::Threads;

#[derive(clap::Args)]
pub struct Mount {
    /// The folder that holds plyfs.toml, or the URL of a store
    volume: PathBuf,
    /// Where the files appear; made if it is missing, and may be VOLUME itself. For NAME.sec, it is NAME by default
    dir: Option<PathBuf>,
    /// Start with no key, until `plyfs key add`
    #[arg(long, conflicts_with = "SecretArgs")]
    locked: bool,
    /// Stay until unmounted, and log to standard error
    #[arg(long, short)]
    foreground: bool,
    /// Change nothing in the volume
    #[arg(long)]
    read_only: bool,
    /// Let other users in, as far as modes and ACLs allow
    #[arg(long)]
    allow_other: bool,
    /// Unmount after this long without use, such as 10m or 1h30m
    #[arg(long, value_name = "TIME", value_parser = idle_time)]
    idle: Option<Duration>,
    /// Measure every ply, for `plyfs stats`
    #[arg(long)]
    stats: bool,
    /// Keep the cache of object stores in this folder, as ciphertext, also for a deniable volume
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// The most that each store keeps in the cache, beside the files of `plyfs offline add`
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse_size)]
    cache_size: u64,
    /// Refuse an object store that is older than this file remembers, and keep the file up to date
    #[arg(long, value_name = "FILE")]
    remember: Option<PathBuf>,
    /// What fsync waits for while an object store answers
    #[arg(long, value_enum, value_name = "WHAT", default_value = "store", ignore_case = true)]
    fsync: Fsync,
    /// Mount options, separated by commas, such as ro,noexec
    ///
    /// They are ro, dev, suid, noexec, sync, dirsync, noatime, relatime, strictatime, nodiratime, lazytime and their
    /// opposites; remount, which changes those on a running mount; allow_other; degraded; nonempty, which lets the mount hide
    /// files in DIR; and cached_files=N, about how many files and folders stay cached.
    #[arg(short = 'o', value_name = "OPTIONS", value_delimiter = ',')]
    options: Vec<String>,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    secret: OpenArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Fsync {
    /// Until the store has the changes
    Store,
    /// Only until they are on this device's disk, from where they are sent at once
    Spool,
}

fn idle_time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if time < Duration::from_secs(1) { Err("the least is 1s".into()) } else { Ok(time) }
}

impl Mount {
    pub fn run(self) -> Result {
        crate::heap::share_among_threads();
        self.threads.apply();
        let mut options = self.fuse_options(Options::default().flags())?;
        let dir = self.dir()?;
        if self.has_option("remount") {
            return remount(&dir, |flags| self.fuse_options(flags));
        }
        refuse_mistaken(&dir, Path::new(""))?;
        let url = parse_url(&self.volume)?;
        if let Some(url) = url.as_ref().filter(|_| self.locked) {
            let message = format!("{url} shows nothing without a key, so it cannot be mounted locked");
            return Err(Failure::usage(message, "leave out --locked"));
        }
        let process = Process::start(self.foreground)?;
        let early = url.map(|url| self.mountpoint(&dir, None, url.local_path().into_iter())).transpose()?;

        let access = if options.read_only { Access::Read } else { Access::Write };
        let mut opening =
            self.lock(access).map_err(|failure| mind_order(failure, "mount", &self.volume, &dir))?;
        let states: Vec<_> = opening.claim.stores().iter().map(|store| store.health().state.name()).collect();
        let is_stuck = states.contains(&"read-only")
            && states.iter().all(|state| ["read-only", "missing"].contains(state));
        if !options.read_only && (is_stuck || opening.volume.stack().needs_upgrade()) {
            let volume = self.volume.display();
            if is_stuck {
                note(format!("{volume} is on a read-only file system, so the mount is read-only"));
            } else {
                tell(
                    "warning",
                    &format!("{volume} has the format of plyfs 0.1.0, so the mount is read-only"),
                );
                tell(
                    "hint",
                    &format!("to write to it, unmount it and run `plyfs upgrade {}`", quoted(&self.volume)),
                );
            }
            options.read_only = true;
            drop(opening);
            opening = self.lock(Access::Read)?;
        }
        // An object store is reached by its path, so its folder must not be covered.
        let own = opening.volume.path();
        let has_objects_inside = opening.claim.stores().iter().any(|store| {
            store.local_path().is_some_and(|folder| folder != store.path() && folder.starts_with(own))
        });
        let (made, mountpoint) =
            self.mountpoint(&dir, Some(own).filter(|_| !has_objects_inside), opening.folders())?;

        opening.claim.use_objects(&self.object_options(&opening, &mountpoint)?)?;
        if self.has_option("degraded") {
            opening.claim.accept_stale(true);
        }
        opening.claim.will_cover(&mountpoint);
        if self.stats {
            opening.claim.measure();
        }
        let (volume, ply) = if self.locked {
            let ply = opening.claim.assemble_locked(&opening.volume)?;
            warn_of_stores(&ply);
            (opening.volume, ply)
        } else {
            opening.unlock(&self.secret)?
        };

        if self.fsync == Fsync::Spool && !ply.has_spool() {
            note("this mount has no spool, so fsync waits for the store");
        }
        let is_quiet = ply.is_deniable() && !self.foreground;
        options.source = volume.path().to_string_lossy().into();
        let daemon = Daemon::start(volume, ply, &mountpoint, &options)?;
        early.into_iter().map(|(made, _)| made).chain([made]).for_each(Made::keep);
        if is_quiet {
            // The system log is on the local disk too.
            log::set_max_level(log::LevelFilter::Off);
        }
        process.detach();
        daemon.serve(self.idle)
    }

    /// `umount` does not wait for the daemon, which keeps the lock for as long as storing the rest takes.
    fn lock(&self, access: Access) -> Result<Opening> {
        let (mut has_said, mut has_retried) = (false, false);
        loop {
            let failure = match Opening::begin(&self.volume, &self.secret, access, Sharing::Alone, "mount") {
                Ok(opening) => return Ok(opening),
                Err(failure) => failure,
            };
            let Some(ErrorKind::InUse { process, .. }) = failure.kind else { return Err(failure) };
            let mounted = mounts::meant(&self.volume)?.map(|mounted| mounted.device);
            if is_closing(process, mounted.as_deref()) {
                if !replace(&mut has_said, true) {
                    note("waiting for the last mount of this volume to store its files");
                }
                continue;
            }
            // It may have finished just now.
            let is_gone = process.is_some_and(|id| !Path::new(&format!("/proc/{id}")).exists());
            if !(is_gone || has_said) || replace(&mut has_retried, true) {
                return Err(failure);
            }
        }
    }

    fn has_option(&self, word: &str) -> bool {
        self.options.iter().any(|option| option == word)
    }

    fn dir(&self) -> Result<PathBuf> {
        let is_marked = parse_url(&self.volume)?.is_none()
            && self.volume.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sec"));
        let implied =
            self.volume.file_stem().filter(|_| is_marked).map(|stem| self.volume.with_file_name(stem));
        self.dir.clone().or(implied).ok_or_else(|| {
            let message = format!("there is no DIR to mount {} on", self.volume.display());
            Failure::usage(message, "name one; only a volume called NAME.sec goes on NAME by itself")
        })
    }

    fn fuse_options(&self, start: MountFlags) -> Result<Options> {
        let mut options = Options::default();
        options.set_flags(start);
        for option in self
            .options
            .iter()
            .filter(|option| !["", "nonempty", "remount", "degraded"].contains(&option.as_str()))
        {
            options
                .apply(option)
                .map_err(|why| Failure::usage(why.to_string(), "`plyfs mount --help` lists the options"))?;
        }
        options.read_only |= self.read_only;
        options.allow_other |= self.allow_other;
        options.trim = Some(crate::heap::trim);
        Ok(options)
    }

    fn object_options(&self, opening: &Opening, mountpoint: &Path) -> Result<ObjectOptions> {
        for path in self.cache.iter().chain(&self.remember) {
            if !opening.volume.stack().has_objects() {
                let message = "--cache and --remember are for object stores, and this volume has none";
                return Err(Failure::usage(message, "leave them out"));
            }
            // The daemon would wait for itself.
            if resolve_partly(path).is_some_and(|path| path.starts_with(mountpoint)) {
                return Err(Failure::usage(
                    format!("{} is inside the mount", path.display()),
                    "choose another place",
                ));
            }
        }
        let mut options = ObjectOptions::default();
        options.cache = self.cache.clone().map(|folder| (folder, self.cache_size));
        options.remember.clone_from(&self.remember);
        (options.cache_size, options.follows_marks) = (Some(self.cache_size), true);
        options.waits_only_for_spool = self.fsync == Fsync::Spool;
        Ok(options)
    }

    /// Readies `dir`, which must be apart from the `folders` of the volume, unless it is the volume's `own`.
    fn mountpoint<'a>(
        &self,
        dir: &Path,
        own: Option<&Path>,
        mut folders: impl Iterator<Item = &'a Path>,
    ) -> Result<(Made, PathBuf)> {
        if let Some(mounted) = mounts::clear_dead(dir)? {
            return Err(mounted.in_the_way("mount there"));
        }
        let made = Made::with_mode(dir, CLOSED)?;
        let what = format!("cannot mount on {}", dir.display());
        let hint = "choose an empty folder of your own, or one that does not exist yet";
        let dir = resolve(dir).or_fail(&what, hint)?;
        let mut entries = dir.read_dir().or_fail(&what, hint)?.flatten().map(|entry| entry.file_name());
        if Some(&*dir) != own {
            // The daemon would be serving its own store, and wait for itself.
            if let Some(folder) = folders.find(|folder| is_within(&dir, folder) || is_within(folder, &dir)) {
                let how = if is_within(&dir, folder) { "is inside" } else { "contains" };
                return Err(Failure::new(format!("{what}: it {how} the store {}", folder.display()), hint));
            }
            let may_hide = self.has_option("nonempty");
            if let Some(name) = entries.find(|name| !may_hide && !is_litter(name)) {
                let message = format!("{what}: it is not empty, and `{}` would be hidden", name.display());
                return Err(Failure::new(message, "choose an empty folder, or add `-o nonempty`"));
            }
        }
        if ClosedFolder::at(&dir).is_none() && !rustix::process::geteuid().is_root() {
            // fusermount3 insists on this.
            rustix::fs::access(&dir, rustix::fs::Access::WRITE_OK).or_fail(&what, hint)?;
        }
        rustix::fs::access("/dev/fuse", rustix::fs::Access::EXISTS)
            .or_fail("cannot use /dev/fuse", "run `modprobe fuse`, or give the container that device")?;
        rustix::fs::access("/dev/fuse", rustix::fs::Access::READ_OK | rustix::fs::Access::WRITE_OK).or_fail(
            "cannot use /dev/fuse",
            "it usually has mode 666, which root can give it; `plyfs export` needs no mount",
        )?;
        Ok((made, dir))
    }
}

//! The kernel's table of mounts, and taking a mount out of it. There is no other record of what is mounted.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use plyfs_fuse::Options;
use plyfs_volume::parse_url;
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags};

use crate::control::{Client, PATIENCE, Reply, Request};
use crate::deadline::briefly;
use crate::failure::{Context, Failure, Result};
use crate::folders::resolve;
use crate::output::{note, quoted};

/// One plyfs mount.
#[derive(Clone, Debug)]
pub struct Mounted {
    /// `major:minor`, which no other file system has while this one lives.
    pub device: String,
    pub mountpoint: PathBuf,
    /// The folder of the volume that is seen there: `/`, unless it is a bind mount.
    pub root: PathBuf,
    pub volume: PathBuf,
    pub owner: u32,
    pub read_only: bool,
    pub flags: MountFlags,
    pub allow_other: bool,
    /// Whether another mount lies on top of it.
    pub covered: bool,
}

pub enum State {
    Live(Client),
    /// The daemon is gone, and every call gives `ENOTCONN`.
    Dead,
    /// Not known to be dead, but its daemon is another user's, stopped, or in another container.
    Unreachable,
}

/// Every plyfs mount, oldest first.
pub fn all() -> Result<Vec<Mounted>> {
    let table =
        fs::read("/proc/self/mountinfo").or_fail("cannot read /proc/self/mountinfo", "mount /proc")?;
    let rows: Vec<Vec<&[u8]>> =
        table.split(|&byte| byte == b'\n').map(|line| line.split(|&byte| byte == b' ').collect()).collect();
    let read = |row: &Vec<&[u8]>| {
        let [id, _, device, root, mountpoint, flags, .., b"-", b"fuse.plyfs", source, options] = row[..]
        else {
            return None;
        };
        let owner =
            str::from_utf8(options).ok()?.split(',').find_map(|option| option.strip_prefix("user_id="))?;
        let shown = shown_options(flags, options);
        Some(Mounted {
            device: String::from_utf8_lossy(device).into(),
            mountpoint: unescape(mountpoint),
            root: unescape(root),
            volume: unescape(source),
            owner: owner.parse().ok()?,
            read_only: flags.starts_with(b"ro"),
            flags: shown.flags(),
            allow_other: shown.allow_other,
            covered: rows.iter().any(|other| other.get(1) == Some(&id) && other.get(4) == Some(&mountpoint)),
        })
    };
    Ok(rows.iter().filter_map(read).collect())
}

/// What the table says of one mount and of its whole file system. It has no word for `strictatime`.
fn shown_options(of_mount: &[u8], of_all: &[u8]) -> Options {
    let mut options = Options::default();
    options.set_flags(MountFlags::empty());
    let words = String::from_utf8_lossy(&[of_mount, of_all].join(&b',')).into_owned();
    // Some, such as `user_id`, are the kernel's alone.
    words.split(',').filter(|&word| word != "rw").for_each(|word| _ = options.apply(word));
    if !options.flags().intersects(MountFlags::NOATIME | MountFlags::RELATIME) {
        options.set_flags(options.flags() | MountFlags::STRICTATIME);
    }
    options
}

/// The plyfs mount that is seen at `path`.
pub fn at(path: &Path) -> Result<Option<Mounted>> {
    let Ok(path) = resolve(path) else { return Ok(None) };
    Ok(all()?.into_iter().rfind(|mounted| mounted.mountpoint == path && !mounted.covered))
}

/// The innermost mount that `place` is in, or else that of the volume at this path or URL.
pub fn meant(place: &Path) -> Result<Option<Mounted>> {
    let url = parse_url(place)?.map(|url| url.to_string().into());
    let (given, all) = (std::path::absolute(place).unwrap_or_default(), all()?);
    let own = given.clone();
    let path = url.or_else(|| briefly(move || resolve(&own).unwrap_or_default())).unwrap_or(given);
    let around = all.iter().filter(|mounted| path.starts_with(&mounted.mountpoint));
    let found = around.max_by_key(|mounted| mounted.mountpoint.as_os_str().len());
    Ok(found.or_else(|| all.iter().rfind(|mounted| mounted.volume == path)).cloned())
}

pub fn not_a_mount(place: &Path) -> Failure {
    Failure::new(format!("{} is not a plyfs mount", place.display()), "`plyfs status` lists the mounts")
}

/// Clears any dead mount at `path`, and returns the living one there, if there is one.
pub fn clear_dead(path: &Path) -> Result<Option<Mounted>> {
    while let Some(mounted) = at(path)? {
        if !matches!(mounted.state(), State::Dead) {
            return Ok(Some(mounted));
        }
        mounted.clear()?;
    }
    Ok(None)
}

/// The living mount, if any, that hides the volume at `path` by lying on the volume's own folder.
pub fn over_itself(path: &Path) -> Result<Option<Mounted>> {
    // The table's source went in as text.
    Ok(clear_dead(path)?
        .filter(|mounted| mounted.volume == Path::new(&*mounted.mountpoint.to_string_lossy())))
}

/// The kernel writes a space, a newline, a backslash and a few more as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

impl Mounted {
    pub fn state(&self) -> State {
        match Client::connect(&self.device, self.owner) {
            Ok(Some(client)) => State::Live(client),
            // Unlike stat, statfs is never answered from a cache.
            Ok(None) if !self.covered => {
                let mountpoint = self.mountpoint.clone();
                match briefly(move || rustix::fs::statfs(&mountpoint)) {
                    Some(Err(Errno::NOTCONN | Errno::CONNABORTED)) => State::Dead,
                    _ => State::Unreachable,
                }
            }
            _ => State::Unreachable,
        }
    }

    /// A connection to its daemon, if that lives and answers.
    pub fn client(&self) -> Option<Client> {
        Client::connect(&self.device, self.owner).ok().flatten()
    }

    /// Has its daemon do what is needed to `verb`, and waits for that. A refusal is an error.
    pub fn ask(&self, request: &Request, verb: &str) -> Result<Reply> {
        let mut client = self.client().ok_or_else(|| self.in_the_way(verb))?;
        match client.ask(request, None).or_fail(format_args!("cannot {verb}"), "run `plyfs status`")? {
            Reply::Refused { message, hint } => Err(Failure::new(message, hint)),
            reply => Ok(reply),
        }
    }

    /// Whether its daemon answers, and serves the volume with this id.
    pub fn serves(&self, id: &str) -> bool {
        let reply = self.client().map(|mut client| client.ask(&Request::Status, Some(PATIENCE)));
        matches!(reply, Some(Ok(Reply::Status(live))) if live.id == id)
    }

    /// Refuses what cannot be done while this mount exists.
    pub fn in_the_way(&self, what: &str) -> Failure {
        let process =
            self.client().map(|client| format!(" (process {})", client.process())).unwrap_or_default();
        let (volume, mountpoint) = (self.volume.display(), self.mountpoint.display());
        Failure::new(
            format!("cannot {what}: {volume} is already mounted on {mountpoint}{process}"),
            format!("run `plyfs unmount {}` first", quoted(&self.mountpoint)),
        )
    }

    /// Removes a dead mount, even if programs still hold it.
    pub fn clear(&self) -> Result {
        let place = self.mountpoint.display();
        self.unmount(true)
            .or_fail(format_args!("cannot clear the dead mount on {place}"), "try as its owner or root")?;
        note(format!("cleared a dead mount on {place}"));
        Ok(())
    }

    /// Unless `lazy`, a mount that is in use gives `ResourceBusy`.
    pub fn unmount(&self, lazy: bool) -> io::Result<()> {
        if self.covered {
            return Err(io::Error::other("another mount lies on top of it"));
        }
        let detach = if lazy { UnmountFlags::DETACH } else { UnmountFlags::empty() };
        match rustix::mount::unmount(&self.mountpoint, detach | UnmountFlags::NOFOLLOW) {
            Err(Errno::PERM) => {}
            done => return Ok(done?),
        }
        let mut helper = Command::new("fusermount3");
        helper.args([if lazy { "-uz" } else { "-u" }, "--"]).arg(&self.mountpoint);
        let output = (helper.env("LC_ALL", "C").stdin(Stdio::null()).output())
            .map_err(|error| io::Error::other(format!("cannot run fusermount3: {error}")))?;
        // Its exit status is 1 whatever the cause.
        match String::from_utf8_lossy(&output.stderr).trim_end() {
            _ if output.status.success() => Ok(()),
            said if said.ends_with("busy") => Err(Errno::BUSY.into()),
            said => Err(io::Error::other(said)),
        }
    }
}

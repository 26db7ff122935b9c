//! How to mount.

use std::io;

use fuser::{Config, MountOption, SessionACL};
use rustix::mount::MountFlags;

/// The kernel's flags: the word that sets one, the word that clears it, and the flag.
const FLAGS: [(&str, &str, MountFlags); 10] = [
    ("nodev", "dev", MountFlags::NODEV),
    ("nosuid", "suid", MountFlags::NOSUID),
    ("noexec", "exec", MountFlags::NOEXEC),
    ("sync", "async", MountFlags::SYNCHRONOUS),
    ("dirsync", "nodirsync", MountFlags::DIRSYNC),
    ("noatime", "atime", MountFlags::NOATIME),
    ("relatime", "norelatime", MountFlags::RELATIME),
    ("strictatime", "nostrictatime", MountFlags::STRICTATIME),
    ("nodiratime", "diratime", MountFlags::NODIRATIME),
    ("lazytime", "nolazytime", MountFlags::LAZYTIME),
];

/// Those that hold unless they are cleared. Whoever can write to a store can set modes and make devices there.
const DEFAULT_FLAGS: MountFlags = MountFlags::NODEV.union(MountFlags::NOSUID);

const CACHED_FILES: &str = "cached_files=";

/// How to mount.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// What the mount table shows as the source.
    pub source: String,
    /// Whether every change is refused.
    pub read_only: bool,
    /// Whether other users may enter, as modes and ACLs allow.
    pub allow_other: bool,
    /// Called once a long listing has freed much memory, which an allocator may not give back by itself.
    pub trim: Option<fn()>,
    pub(crate) cached_files: Option<usize>,
    /// The bits of the flags that differ from [`DEFAULT_FLAGS`].
    toggled: u32,
}

impl Options {
    /// Applies one word of `mount -o`. A later word overrides an earlier one.
    pub fn apply(&mut self, option: &str) -> io::Result<()> {
        let refusal = |message| io::Error::new(io::ErrorKind::InvalidInput, message);
        match option {
            "ro" | "rw" => self.read_only = option == "ro",
            "allow_other" => self.allow_other = true,
            "defaults" | "default_permissions" => {}
            _ if option.starts_with(CACHED_FILES) => {
                let count = option[CACHED_FILES.len()..].parse();
                let wrong = |_| refusal(format!("`{}` needs a whole number", option.escape_debug()));
                self.cached_files = Some(count.map_err(wrong)?);
            }
            _ => {
                let Some((set, _, flag)) =
                    FLAGS.iter().find(|(set, clear, _)| [*set, *clear].contains(&option))
                else {
                    return Err(refusal(format!("unknown mount option `{}`", option.escape_debug())));
                };
                let mut flags = self.flags();
                flags.set(*flag, *set == option);
                self.set_flags(flags);
            }
        }
        Ok(())
    }

    /// The flags for mount(2). As there, `strictatime` overrides `noatime`, and `noatime` overrides `relatime`.
    pub fn flags(&self) -> MountFlags {
        let mut flags = MountFlags::from_bits_retain(self.toggled) ^ DEFAULT_FLAGS;
        flags.set(MountFlags::RDONLY, self.read_only);
        flags
    }

    /// Replaces all the flags.
    pub fn set_flags(&mut self, flags: MountFlags) {
        self.read_only = flags.contains(MountFlags::RDONLY);
        self.toggled = ((flags - MountFlags::RDONLY) ^ DEFAULT_FLAGS).bits();
    }

    pub(crate) fn config(&self, threads: usize) -> Config {
        let source = if self.source.is_empty() { "plyfs" } else { &self.source };
        let mut config = Config::default();
        config.mount_options = vec![
            MountOption::FSName(source.into()),
            // fuser's own option for this reaches only fusermount3, not the mount system call.
            MountOption::CUSTOM("subtype=plyfs".into()),
            MountOption::DefaultPermissions,
            if self.read_only { MountOption::RO } else { MountOption::RW },
        ];
        let flags = self.flags();
        let wanted = [
            (!flags.contains(MountFlags::NODEV), MountOption::Dev),
            (!flags.contains(MountFlags::NOSUID), MountOption::Suid),
            (flags.contains(MountFlags::NOEXEC), MountOption::NoExec),
            (flags.contains(MountFlags::SYNCHRONOUS), MountOption::Sync),
            (flags.contains(MountFlags::DIRSYNC), MountOption::DirSync),
            (flags.contains(MountFlags::NOATIME), MountOption::NoAtime),
        ];
        config
            .mount_options
            .extend(wanted.into_iter().filter_map(|(is_wanted, option)| is_wanted.then_some(option)));
        config.acl = if self.allow_other { SessionACL::All } else { SessionACL::Owner };
        config.n_threads = Some(threads);
        config
    }
}

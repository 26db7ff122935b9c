//! Errors that name the thing and the cause, and carry the next step as a hint.

use std::fmt;
use std::path::Path;

use plyfs_core::Errno;
use plyfs_objects::store::Url;

pub(crate) const URL_HINT: &str = "`plyfs init --help` lists the URLs";
const DISK_HINT: &str = "check its permissions, and that its disk is attached, writable and not full";

/// The result of work on a volume.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The passphrase, recovery key or identity does not open this volume.
    WrongSecret,
    /// There is no volume there.
    NotFound,
    /// The volume file, a grant or a shared file is malformed, over a limit, or not authentic.
    Damaged,
    /// An object store has lost or changed what the tree cannot do without, or has gone back to an older state.
    DamagedStore,
    /// The volume is of a newer format.
    TooNew,
    /// The stack has a kind of ply, a cipher or a setting that this version lacks: the volume file is newer, or damaged.
    UnknownPly,
    /// Another mount or program has the volume open.
    #[non_exhaustive]
    InUse {
        /// Its process id, if the kernel tells.
        process: Option<u32>,
    },
    /// The stores that are there and current are not enough.
    TooFewStores,
    /// The stores that are there lack changes which this device has seen. See [`open_degraded`](crate::open_degraded).
    Stale,
    /// Stores have diverged where they cannot merge, and the user has to choose.
    Diverged,
    /// What was asked for is not allowed.
    Refused,
    /// A call to the system or to a store failed.
    System,
}

/// A failure. Its text may quote paths and the volume file, so escape it for a terminal.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: hint.into() }
    }

    pub(crate) fn refused(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message, hint)
    }

    pub(crate) fn with_hint(self, hint: &str) -> Self {
        Self { hint: hint.into(), ..self }
    }

    pub(crate) fn system(verb: &str, path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::System, format!("cannot {verb} {}: {cause}", path.display()), DISK_HINT)
    }

    pub(crate) fn silent(path: &Path) -> Self {
        Self::new(
            ErrorKind::System,
            format!("{} does not answer", path.display()),
            "check its disk or its server",
        )
    }

    pub(crate) fn store(verb: &str, url: &Url, cause: &plyfs_core::Error) -> Self {
        Self::of_objects(verb, url, url.local_path().is_some(), cause)
    }

    /// The same for one store or several, which messages call `place`.
    pub(crate) fn of_objects(
        verb: &str,
        place: &dyn fmt::Display,
        is_local: bool,
        cause: &plyfs_core::Error,
    ) -> Self {
        let (kind, hint) = match cause.errno() {
            _ if cause.is_damage() => (
                ErrorKind::DamagedStore,
                "put its objects back from a backup, or go on without what is lost, with `plyfs check --repair`",
            ),
            Errno::BUSY => {
                (ErrorKind::InUse { process: None }, "unmount the volume there, or mount it with --read-only")
            }
            Errno::PROTO => (ErrorKind::TooNew, "upgrade to a newer plyfs"),
            Errno::NOENT => (ErrorKind::NotFound, "check the URL, or make a volume with `plyfs init`"),
            Errno::INVAL => (ErrorKind::Refused, URL_HINT),
            Errno::NOSPC => (ErrorKind::System, "make room in the store"),
            _ if is_local => (ErrorKind::System, DISK_HINT),
            Errno::ACCESS => {
                (ErrorKind::System, "check the credentials; `plyfs init --help` names their variables")
            }
            _ => (ErrorKind::System, "check the URL and the network; PLYFS_PATIENCE sets how long to try"),
        };
        Self::new(kind, format!("cannot {verb} {place}: {cause}"), hint)
    }

    /// `path` says that it is of `format`, which is past the only one that there is so far.
    pub(crate) fn too_new(path: &Path, format: u64) -> Self {
        let (path, version) = (path.display(), env!("CARGO_PKG_VERSION"));
        let message = format!("{path} is of format {format}, and plyfs {version} reads format 1");
        Self::new(ErrorKind::TooNew, message, "upgrade to a newer plyfs")
    }

    pub(crate) fn damaged(message: String) -> Self {
        let hint = "put back a good copy of the volume file, or run `plyfs recover` with the recovery key";
        Self::new(ErrorKind::Damaged, message, hint)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the user can do about it.
    pub fn hint(&self) -> &str {
        &self.hint
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

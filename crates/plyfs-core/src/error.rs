//! The one error type of the plies: an errno, and what a person needs to know beyond it.

use std::{fmt, io};

pub use rustix::io::Errno;

/// The result of a call to a ply.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. Its message may be logged, so it never holds a plain name or a key.
#[derive(Clone, Debug)]
pub struct Error {
    errno: Errno,
    damage: bool,
    outage: bool,
    message: Option<Box<str>>,
}

impl Error {
    /// An error with more to say than its errno.
    pub fn new(errno: Errno, message: impl Into<String>) -> Self {
        Self { errno, damage: false, outage: false, message: Some(message.into().into()) }
    }

    /// Stored bytes are not what plyfs wrote. The errno is `EIO`.
    pub fn damage(message: impl Into<String>) -> Self {
        Self { damage: true, ..Self::new(Errno::IO, message) }
    }

    /// A server cannot be reached, is silent, or keeps failing. The errno is `EIO`.
    pub fn outage(message: impl Into<String>) -> Self {
        Self::new(Errno::IO, message).into_outage()
    }

    /// The same error, put down to an outage.
    pub fn into_outage(self) -> Self {
        Self { outage: true, ..self }
    }

    /// A newer plyfs wrote `what`. It is no damage, and nothing may mend it. The errno is `EPROTO`.
    pub fn newer(what: &str) -> Self {
        Self::new(Errno::PROTO, format!("{what} has a format that only a newer plyfs reads"))
    }

    /// What a system call would report.
    pub fn errno(&self) -> Errno {
        self.errno
    }

    /// Whether the errno is this one.
    pub fn is(&self, errno: Errno) -> bool {
        self.errno == errno
    }

    /// Whether stored bytes failed authentication, as opposed to a store failing to deliver them.
    pub fn is_damage(&self) -> bool {
        self.damage
    }

    /// Whether the store is away, as opposed to refusing the call, being full, or holding damage.
    pub fn is_outage(&self) -> bool {
        self.outage
    }

    /// Whether this is what a bad sector gives: `EIO` with no reason. A store that is out of reach gives one.
    pub(crate) fn is_bad_sector(&self) -> bool {
        self.is(Errno::IO) && self.message.is_none()
    }

    /// What there is to say beyond the errno.
    pub fn message(&self) -> Option<&str> {
        self.message.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => f.write_str(message),
            None => self.errno.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self { errno, damage: false, outage: false, message: None }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Errno::from_io_error(&error).map_or_else(|| Self::new(Errno::IO, error.to_string()), Self::from)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error.message {
            Some(_) => Self::new(error.errno.kind(), error),
            None => error.errno.into(),
        }
    }
}

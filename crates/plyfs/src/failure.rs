//! Why a command failed: what and why, the next step, and the exit status.

use std::fmt::Display;

use plyfs_volume::ErrorKind;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// The exit statuses.
pub const FAILED: u8 = 1;
pub const USAGE: u8 = 2;
pub const DAMAGE: u8 = 3;
/// Done, but the volume is not as safe as it should be.
pub const DEGRADED: u8 = 4;
pub const WRONG_SECRET: u8 = 12;

#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    pub message: String,
    pub hint: String,
    /// That of the error which it came from.
    pub kind: Option<ErrorKind>,
}

impl Failure {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { status: FAILED, message: message.into(), hint: hint.into(), kind: None }
    }

    pub fn usage(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { status: USAGE, ..Self::new(message, hint) }
    }

    /// The command did its work, and found the volume less safe than it should be. It is shown as a warning.
    pub fn degraded(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { status: DEGRADED, ..Self::new(message, hint) }
    }
}

impl From<plyfs_volume::Error> for Failure {
    fn from(error: plyfs_volume::Error) -> Self {
        let status = if error.kind() == ErrorKind::WrongSecret { WRONG_SECRET } else { FAILED };
        Self { status, kind: Some(error.kind()), ..Self::new(error.to_string(), error.hint()) }
    }
}

/// Turns a cause into a failure.
pub trait Context<T> {
    fn or_fail(self, what: impl Display, hint: &str) -> Result<T>;

    /// For calls that fail only when the machine runs out of something.
    fn or_exhausted(self, what: impl Display) -> Result<T>
    where
        Self: Sized,
    {
        self.or_fail(what, "check the limits on processes, open files and memory")
    }
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn or_fail(self, what: impl Display, hint: &str) -> Result<T> {
        self.map_err(|cause| Failure::new(format!("{what}: {cause}"), hint))
    }
}

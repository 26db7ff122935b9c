//! The names of conflict copies. An encrypt ply above shows one as `name (conflict N).ext`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use plyfs_core::NAME_MAX;

const SUFFIX: &str = ".conflict";

pub fn conflict_name(name: &OsStr, attempt: u32) -> OsString {
    let suffix = format!("{SUFFIX}{attempt}");
    OsString::from_vec(
        [&name.as_bytes()[..name.len().min(NAME_MAX - suffix.len())], suffix.as_bytes()].concat(),
    )
}

fn attempt_of(name: &OsStr) -> Option<u32> {
    name.to_string_lossy().rsplit_once(SUFFIX)?.1.parse().ok()
}

pub fn is_conflict_of(name: &OsStr, wanted: &OsStr) -> bool {
    attempt_of(name).is_some_and(|attempt| conflict_name(wanted, attempt) == name)
}

//! `dev` and `suid`, which mount(8) never passes on, since it takes them for every file system's default.
//!
//! They are not ours, as whoever can write to a store can set modes there. So they count only where root has written
//! them: on the command line of mount(8), or in the line of fstab for this volume and this folder.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

/// Those of the two that root has asked the calling mount(8) for.
pub fn options(volume: &OsStr, dir: &OsStr) -> impl Iterator<Item = &'static str> {
    let mut lists = Vec::new();
    if let Some(arguments) = arguments_of_mount().filter(|_| rustix::process::getuid().is_root()) {
        lists.extend(values(&arguments, b'o', "--options"));
        lists.extend(in_fstab(values(&arguments, b'T', "--fstab"), volume, dir));
    }
    let is_asked = move |word: &&str| {
        lists
            .iter()
            .flat_map(|list| list.as_bytes().split(|byte| b",\n".contains(byte)))
            .any(|given| given == word.as_bytes())
    };
    ["dev", "suid"].into_iter().filter(is_asked)
}

fn arguments_of_mount() -> Option<Vec<OsString>> {
    let parent = format!("/proc/{}", rustix::process::getppid()?.as_raw_pid());
    std::fs::read(format!("{parent}/comm")).ok().filter(|name| name == b"mount\n")?;
    let line = std::fs::read(format!("{parent}/cmdline")).ok()?;
    Some(line.split(|&byte| byte == 0).skip(1).map(|word| OsStr::from_bytes(word).into()).collect())
}

/// The values of one flag, in each spelling that getopt takes.
fn values(arguments: &[OsString], short: u8, long: &str) -> Vec<OsString> {
    const TAKE_VALUES: &[u8] = b"LNOTUot";
    let value = |(index, argument): (usize, &OsString)| {
        let (word, next) = (argument.as_bytes(), arguments.get(index + 1).cloned());
        let attached = match word.strip_prefix(long.as_bytes()) {
            Some(b"") => return next,
            Some(rest) => rest.strip_prefix(b"=")?,
            None => {
                let letters = word.strip_prefix(b"-").filter(|letters| !letters.starts_with(b"-"))?;
                letters[letters.iter().position(|letter| TAKE_VALUES.contains(letter))?..]
                    .strip_prefix(&[short])?
            }
        };
        if attached.is_empty() { next } else { Some(OsStr::from_bytes(attached).into()) }
    };
    arguments.iter().enumerate().filter_map(value).collect()
}

/// findmnt comes with mount(8), and reads the table as that does.
fn in_fstab(mut tables: Vec<OsString>, volume: &OsStr, dir: &OsStr) -> Option<OsString> {
    let mut findmnt = Command::new("findmnt");
    findmnt.args(["--fstab", "--first-only", "--noheadings", "--raw", "--output", "OPTIONS"]);
    findmnt.args(tables.pop().into_iter().flat_map(|table| ["--tab-file".into(), table]));
    findmnt.arg("--source").arg(volume).arg("--mountpoint").arg(dir);
    Some(OsStr::from_bytes(&findmnt.stdin(Stdio::null()).output().ok()?.stdout).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_flag_is_found_and_nothing_else() {
        let line =
            "-o a -ob -vo c --options d --options=e -tfoo -t plyfs --options-mode x --no-mtab -O y source -o";
        let arguments: Vec<OsString> = line.split(' ').map(Into::into).collect();
        assert_eq!(values(&arguments, b'o', "--options"), ["a", "b", "c", "d", "e"]);
    }
}

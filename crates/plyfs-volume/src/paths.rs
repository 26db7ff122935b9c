//! Paths on this machine: where they really lead, and replacing a small file at one.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

/// An absolute `path` without symlinks, as far as it exists. One that hangs stays as it is.
pub(crate) fn real(path: &Path) -> PathBuf {
    let own = path.to_owned();
    crate::watchdog::run(path, move || resolve(&own)).unwrap_or_else(|| path.into())
}

fn resolve(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut known, part| {
        if part == Component::ParentDir {
            known.pop();
            return known;
        }
        known.push(part);
        known.canonicalize().unwrap_or(known)
    })
}

/// The device of a real path, and its path from the top of that file system, which a bind mount hides.
pub(crate) fn on_disk(path: &Path) -> Option<(String, PathBuf)> {
    let table = std::fs::read("/proc/self/mountinfo").ok()?;
    let escapes = [('\\', r"\134"), (' ', r"\040"), ('\t', r"\011"), ('\n', r"\012")];
    let path = escapes.iter().fold(path.to_string_lossy().into_owned(), |path, (c, to)| path.replace(*c, to));
    let place = |line: &str| {
        let [_, _, device, root, point, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let inner = Path::new(&path).strip_prefix(point).ok()?;
        Some((point.len(), (device.to_owned(), Path::new(root).join(inner))))
    };
    String::from_utf8_lossy(&table).lines().filter_map(place).max_by_key(|found| found.0).map(|found| found.1)
}

/// Whether the absolute path `inner` is `outer` or lies in it, by whatever paths.
pub fn is_within(inner: &Path, outer: &Path) -> bool {
    let (inner, outer) = (real(inner), real(outer));
    let shares = |(inner, outer): ((String, PathBuf), (String, PathBuf))| {
        inner.0 == outer.0 && inner.1.starts_with(outer.1)
    };
    inner.starts_with(&outer) || on_disk(&inner).zip(on_disk(&outer)).is_some_and(shares)
}

/// Replaces the file at the absolute `path` in one step, durably.
pub(crate) fn replace_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let parent = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(parent)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(parent)?.sync_all()
}

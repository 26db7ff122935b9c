//! A copy of this machine's /usr/share: real names, sizes, modes and symbolic links.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::fs::{Access, access};

use super::{WORKLOAD, Workload};
use crate::data::{MIB, PAGE, Sizes};
use crate::disk::Room;
use crate::process::output;
use crate::scene::Scene;

const SOURCE: &str = "/usr/share";

pub const RSYNC: Workload = Workload {
    name: "rsync",
    title: "`rsync -a` of /usr/share, {} entries",
    count: |sizes| Source::survey(sizes).entries,
    programs: &["rsync"],
    room: |sizes| {
        let Source { entries, bytes, .. } = Source::survey(sizes);
        // A stored file is a little longer, and a stored folder may hold a file of the system's own.
        Room { mib: ((bytes + bytes / 8 + 2 * PAGE * entries) / MIB) as u64, inodes: 2 * entries as u64 }
    },
    run: |scene| {
        let source = Source::survey(&scene.data.sizes);
        // Or the first system would wait for the source's disk.
        source
            .files
            .iter()
            .try_for_each(|path| io::copy(&mut File::open(path)?, &mut io::sink()).map(drop))?;
        scene.timed(|| source.rsync(scene, &["-a"]).map(drop))
    },
    verify: Some(|scene| {
        let flags = ["-rlp", "--checksum", "--dry-run", "--itemize-changes"];
        let differences = Source::survey(&scene.data.sizes).rsync(scene, &flags)?;
        ensure!(differences.is_empty(), "the copy differs: {differences:.500}");
        Ok(())
    }),
    ..WORKLOAD
};

#[derive(Default)]
struct Source {
    /// The entries of /usr/share itself. A smaller run takes only the first.
    tops: Vec<PathBuf>,
    files: Vec<PathBuf>,
    /// What this user may not read is left out.
    unreadable: Vec<PathBuf>,
    entries: usize,
    bytes: usize,
}

impl Source {
    fn survey(sizes: &Sizes) -> Self {
        let mut tops = entries(Path::new(SOURCE));
        tops.truncate(sizes.of(tops.len()));
        let (mut pending, mut source) = (tops.clone(), Self { tops, ..Self::default() });
        while let Some(path) = pending.pop() {
            let readable =
                |found: &fs::Metadata| found.is_symlink() || access(&path, Access::READ_OK).is_ok();
            let Some(found) = path.symlink_metadata().ok().filter(readable) else {
                source.unreadable.push(path);
                continue;
            };
            source.entries += 1;
            if found.is_dir() {
                pending.extend(entries(&path));
            } else if found.is_file() {
                source.bytes += found.len() as usize;
                source.files.push(path);
            }
        }
        source
    }

    fn rsync(&self, scene: &Scene, flags: &[&str]) -> Result<String> {
        let left_out = self.unreadable.iter().map(|path| format!("--filter=-/ {}", path.display()));
        output(Command::new("rsync").args(flags).args(left_out).args(&self.tops).arg(scene.path("share/")))
    }
}

/// A folder that cannot be listed is left for rsync to report.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|it| it.path()).collect();
    paths.sort();
    paths
}

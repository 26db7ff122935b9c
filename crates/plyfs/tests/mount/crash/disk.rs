//! A disk image that can be filled, and whose power can be cut.
//!
//! What has reached the image is what the disk holds. The page cache above it is lost by mounting a copy.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use plyfs_core::PAGE;
use rand::RngExt;
use rand::rngs::StdRng;
use rustix::fs::{FallocateFlags, fallocate, syncfs};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use crate::harness::Volume;

/// The command that makes a file system in the image, and the options under which no timer commits its journal.
fn commands(file_system: &str) -> (&'static str, &'static str) {
    match file_system {
        "ext4" => ("mkfs.ext4 -q -b 4096 -m 0 -E lazy_itable_init=0,lazy_journal_init=0", "loop,commit=600"),
        "xfs" => ("mkfs.xfs -q", "loop,nouuid"),
        "btrfs" => ("mkfs.btrfs -q -M", "loop,commit=600"),
        _ => panic!("the file system must be ext4, xfs or btrfs"),
    }
}

/// The script that makes the disk. Its image lies in memory, where syncs are quick.
pub fn recipe(file_system: &str) -> String {
    let (make, options) = commands(file_system);
    // XFS takes no less.
    let size = if file_system == "xfs" { "300M" } else { "64M" };
    format!(
        "mkdir disk images
        mount -t tmpfs images images
        truncate -s {size} images/disk
        {make} images/disk > /dev/null
        mount -o {options} images/disk disk
        mkdir disk/store
        ln -s disk/store store"
    )
}

pub struct Disk {
    top: PathBuf,
    images: PathBuf,
    options: &'static str,
}

impl Disk {
    pub fn of(volume: &Volume, file_system: &str) -> Self {
        Self { top: volume.beside("disk"), images: volume.beside("images"), options: commands(file_system).1 }
    }

    /// Leaves about 16 pages free at most.
    pub fn fill(&self, rng: &mut StdRng) {
        let (ballast, mut len) = (File::create(self.top.join("ballast")).unwrap(), 0);
        for step in [1 << 24, 1 << 20, 1 << 16, PAGE as u64] {
            let refusal = loop {
                match fallocate(&ballast, FallocateFlags::empty(), len, step) {
                    Ok(()) => len += step,
                    Err(errno) => break errno,
                }
            };
            assert_eq!(refusal, Errno::NOSPC);
        }
        // Freed blocks can be used once the journal is committed. A full btrfs may refuse even that.
        let freed = ballast.set_len(len - rng.random_range(0..=16) * PAGE as u64);
        let freed = freed.and_then(|()| ballast.sync_all());
        assert!(freed.is_ok() || freed.is_err_and(|error| error.kind() == ErrorKind::StorageFull));
    }

    pub fn make_room(&self) {
        fs::remove_file(self.top.join("ballast")).unwrap();
        syncfs(File::open(&self.top).unwrap()).unwrap();
    }

    /// On ext4 and XFS, any program's fsync commits everybody's metadata.
    fn commit_journal(&self) {
        let bystander = File::create(self.top.join("bystander")).unwrap();
        bystander.set_len(1).and_then(|()| bystander.sync_all()).unwrap();
    }

    /// The daemon must be dead.
    pub fn cut_power(&self, volume: &Volume, rng: &mut StdRng) {
        write_back(&self.top, rng.random_range(0.1..0.9), rng);
        if rng.random_bool(0.8) {
            self.commit_journal();
        }
        // Another program's `sync` may write to the image during the copy.
        volume.outside(&format!(
            "until cp images/disk images/copy && cmp -s images/disk images/copy; do :; done
            umount --lazy disk
            mv images/copy images/disk
            mount -o {} images/disk disk",
            self.options
        ));
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        for point in [&self.top, &self.images] {
            let _ = unmount(point, UnmountFlags::DETACH);
        }
    }
}

/// Sends about this share of the dirty pages under a folder to the disk, as background writeback might.
fn write_back(folder: &Path, share: f64, rng: &mut StdRng) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let metadata = entry.metadata().unwrap();
        if metadata.is_dir() {
            write_back(&entry.path(), share, rng);
        } else if metadata.is_file() {
            let file = File::open(entry.path()).unwrap();
            for at in (0..metadata.len() as i64).step_by(PAGE).filter(|_| rng.random_bool(share)) {
                let how = libc::SYNC_FILE_RANGE_WAIT_BEFORE
                    | libc::SYNC_FILE_RANGE_WRITE
                    | libc::SYNC_FILE_RANGE_WAIT_AFTER;
                #[expect(unsafe_code)]
                // SAFETY: the descriptor is open, and the call touches no memory.
                let status = unsafe { libc::sync_file_range(file.as_raw_fd(), at, PAGE as i64, how) };
                assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
            }
        }
    }
}

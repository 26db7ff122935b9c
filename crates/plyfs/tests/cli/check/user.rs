//! A user who changes a mount at random, and does the same to a plain twin of it.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

use plyfs_testkit::noise;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::fs::{FallocateFlags, XattrFlags, fallocate, removexattr, setxattr};

const SIZE_MAX: u64 = 3 << 19;

pub struct User {
    dice: StdRng,
    /// Its folder in the mount, and the twin of that.
    homes: [PathBuf; 2],
    /// A file that stays open whatever becomes of its name.
    open: [File; 2],
    bytes: Vec<u8>,
}

fn open(path: &Path) -> File {
    File::options().read(true).write(true).create(true).truncate(false).open(path).unwrap()
}

impl User {
    pub fn new(seed: u64, homes: [PathBuf; 2]) -> Self {
        homes.iter().for_each(|home| fs::create_dir_all(home.join("0")).unwrap());
        let open = homes.each_ref().map(|home| open(&home.join("0/0")));
        Self { dice: StdRng::seed_from_u64(seed), homes, open, bytes: noise(seed, 1 << 20) }
    }

    fn folder(&mut self) -> String {
        self.dice.random_range(0..3).to_string()
    }

    /// Some names are so long that they need side files.
    fn name(&mut self) -> String {
        let (folder, number) = (self.folder(), self.dice.random_range(0..4));
        format!("{folder}/{}", number.to_string().repeat(if number < 2 { 1 } else { 200 }))
    }

    /// Does it in both places. It may fail, but alike.
    fn both<E: Into<std::io::Error>>(&self, call: impl Fn(&Path) -> Result<(), E>) {
        let [mounted, twin] =
            self.homes.each_ref().map(|home| call(home).map_err(|error| error.into().kind()));
        assert_eq!(mounted, twin);
    }

    pub fn step(&mut self) {
        let (name, other, folder, other_folder) = (self.name(), self.name(), self.folder(), self.folder());
        let (offset, len) = (self.dice.random_range(0..SIZE_MAX), 1 << self.dice.random_range(0..19));
        let from = self.dice.random_range(0..self.bytes.len() - len);
        let (choice, data) = (self.dice.random_range(0..24), &self.bytes[from..from + len]);
        let each_open = |call: &dyn Fn(&File)| self.open.iter().for_each(call);
        match choice {
            0..=4 => each_open(&|file| file.write_all_at(data, offset).unwrap()),
            5 | 6 => each_open(&|file| file.write_all_at(data, file.metadata().unwrap().len()).unwrap()),
            7 => each_open(&|file| file.set_len(offset).unwrap()),
            8 => each_open(&|file| file.set_len(0).unwrap()),
            9 => {
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                each_open(&|file| fallocate(file, punch, offset, len as u64).unwrap());
            }
            10 => self.open[0].sync_all().unwrap(),
            11 if self.homes[1].join(&name).is_file() => {
                self.open = self.homes.each_ref().map(|home| open(&home.join(&name)));
            }
            11..=14 => self.both(|home| fs::write(home.join(&name), data)),
            15 | 16 => self.both(|home| fs::rename(home.join(&name), home.join(&other))),
            17 => self.both(|home| fs::remove_file(home.join(&name))),
            18 => self.both(|home| fs::hard_link(home.join(&name), home.join(&other))),
            19 => self.both(|home| symlink("no/where".repeat(1 + len % 400), home.join(&name))),
            20 => self
                .both(|home| setxattr(home.join(&name), "user.a", &data[..len.min(99)], XattrFlags::empty())),
            21 => self.both(|home| removexattr(home.join(&name), "user.a")),
            22 if offset % 4 == 0 => self.both(|home| fs::remove_dir_all(home.join(&folder))),
            22 => self.both(|home| fs::rename(home.join(&folder), home.join(&other_folder))),
            _ => self.both(|home| fs::create_dir(home.join(&folder))),
        }
    }
}

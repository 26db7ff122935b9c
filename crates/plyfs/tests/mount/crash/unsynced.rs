//! A writer that never syncs, as `tar` and `git checkout` do not.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use plyfs_testkit::noise;
use rand::RngExt;
use rand::rngs::StdRng;

use super::files::until_failure;
use super::{Round, Writer};

/// It deletes the oldest files beyond so many.
const KEPT: usize = 20;

pub struct Unpacker {
    folder: PathBuf,
    begun: u64,
    present: VecDeque<u64>,
}

fn content(number: u64) -> Vec<u8> {
    noise(number, if number.is_multiple_of(40) { 1_100_000 } else { 1 + number as usize * 7919 % 40_000 })
}

impl Unpacker {
    pub fn new(mount: &Path) -> Self {
        let folder = mount.join("unpacked");
        fs::create_dir(&folder).unwrap();
        Self { folder, begun: 0, present: VecDeque::new() }
    }

    fn unpack(&mut self, round: &Round, rng: &mut StdRng) -> io::Result<()> {
        self.begun += rng.random_range(1..3);
        self.present.push_back(self.begun);
        fs::write(self.folder.join(self.begun.to_string()), content(self.begun))?;
        round.started();
        while self.present.len() > KEPT {
            let oldest = self.present.pop_front().expect("there are many");
            fs::remove_file(self.folder.join(oldest.to_string()))?;
        }
        Ok(())
    }
}

impl Writer for Unpacker {
    fn write(&mut self, round: &Round, rng: &mut StdRng) -> io::Error {
        until_failure(|| self.unpack(round, rng))
    }

    fn verify(&mut self, round: &Round) {
        self.present.clear();
        for entry in fs::read_dir(&self.folder).unwrap().map(Result::unwrap) {
            let (path, number) = (entry.path(), entry.file_name().to_str().unwrap().parse().unwrap());
            let told = entry.metadata().unwrap().len();
            let Ok(found) = round.read_unsynced(&path) else { continue };
            self.present.push_back(number);
            let written = content(number);
            let is_possible =
                found.iter().zip(&written).all(|(found, written)| [0, *written].contains(found));
            assert!(
                is_possible && found.len() <= written.len(),
                "{path:?} has bytes that were never written"
            );
            // A program that maps as much as `stat` has told would otherwise die.
            assert_eq!(
                told,
                File::open(&path).unwrap().read_to_end(&mut Vec::new()).unwrap() as u64,
                "{path:?}"
            );
            if found != written {
                round.count("unsynced files found short or with zeros");
            }
        }
    }
}

//! Everything that the workloads write, drawn from one seed when it is first needed, and never on a clock.

use std::cell::OnceCell;
use std::f64::consts::TAU;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use fastrand::Rng;
use tempfile::TempDir;

use crate::disk::Room;
use crate::process::output;

pub const MIB: usize = 1 << 20;
pub const PAGE: usize = 4096;
/// The top folder of the archive.
pub const TREE: &str = "tree";

const FILES_A_FOLDER: usize = 10;
const DEPTH: usize = 7;

/// How much work there is.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// Of the file that is held in memory.
    pub large_mib: usize,
    /// Of the file that is not.
    pub stream_mib: usize,
    /// In the tree.
    pub files: usize,
    /// In the one wide directory.
    pub entries: usize,
    /// Scales the counts that belong to a single workload.
    pub factor: f64,
}

pub const USUAL: Sizes =
    Sizes { large_mib: 256, stream_mib: 256, files: 4000, entries: 100_000, factor: 1.0 };

impl Sizes {
    pub fn times(&self, factor: f64) -> Self {
        let scale = |count| Self { factor, ..*self }.of(count);
        Self {
            large_mib: scale(self.large_mib),
            stream_mib: scale(self.stream_mib),
            files: scale(self.files),
            entries: scale(self.entries),
            factor: self.factor * factor,
        }
    }

    pub fn of(&self, usual: usize) -> usize {
        ((usual as f64 * self.factor).round() as usize).max(1)
    }

    pub fn room(&self, mib: usize, inodes: usize) -> Room {
        Room { mib: self.of(mib) as u64, inodes: self.of(inodes) as u64 }
    }

    /// The files in the git repository.
    pub fn sources(&self) -> usize {
        self.of(10_000)
    }
}

pub struct Data {
    pub sizes: Sizes,
    seed: u64,
    scratch: TempDir,
    large: OnceCell<Vec<u8>>,
    tree: OnceCell<Tree>,
    sources: OnceCell<Tree>,
}

pub struct Tree {
    /// Parents come before their children.
    pub folders: Vec<PathBuf>,
    pub files: Vec<(PathBuf, Vec<u8>)>,
}

impl Data {
    pub fn new(seed: u64, sizes: Sizes, disk: &Path) -> Result<Self> {
        let mut scratch = TempDir::new_in(disk)?;
        // It goes with the disk, which is quicker.
        scratch.disable_cleanup(true);
        Ok(Self {
            sizes,
            seed,
            scratch,
            large: OnceCell::new(),
            tree: OnceCell::new(),
            sources: OnceCell::new(),
        })
    }

    /// A generator that depends on the seed and the purpose alone, whatever else has been drawn.
    pub fn rng(&self, purpose: &str) -> Rng {
        Rng::with_seed(
            purpose.bytes().fold(self.seed, |seed, byte| Rng::with_seed(seed).u64(..) ^ u64::from(byte)),
        )
    }

    pub fn bytes(&self, purpose: &str, length: usize) -> Vec<u8> {
        bytes(&mut self.rng(purpose), length)
    }

    pub fn large(&self) -> &[u8] {
        self.large.get_or_init(|| self.bytes("large", self.sizes.large_mib * MIB))
    }

    pub fn tree(&self) -> &Tree {
        self.tree.get_or_init(|| Tree::generate(&mut self.rng("tree"), self.sizes.files, bytes))
    }

    /// A larger tree, of text, so that git has as much to inflate as in a real project.
    pub fn sources(&self) -> &Tree {
        self.sources.get_or_init(|| {
            let mut rng = self.rng("sources");
            let words: Vec<_> =
                (0..256).map(|number| name(&mut rng, number) + ["\n", " ", " ", " "][number % 4]).collect();
            Tree::generate(&mut rng, self.sizes.sources(), |rng, length| text(rng, &words, length))
        })
    }

    /// A folder on the disk that `fill` fills once for all systems.
    pub fn folder(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let path = self.scratch.path().join(name);
        if !path.try_exists()? {
            let draft = TempDir::new_in(self.scratch.path())?;
            fill(draft.path())?;
            fs::rename(draft.keep(), &path)?;
            rustix::fs::syncfs(fs::File::open(&path)?)?;
        }
        Ok(path)
    }

    /// The tree as a tar file.
    pub fn archive(&self) -> Result<PathBuf> {
        let pack = |folder: &Path| {
            self.tree().write(folder)?;
            output(Command::new("tar").current_dir(folder).args(["--sort=name", "-cf", "tree.tar", TREE]))
                .map(drop)
        };
        Ok(self.folder("archive", pack)?.join("tree.tar"))
    }
}

impl Tree {
    fn generate(rng: &mut Rng, files: usize, content: impl Fn(&mut Rng, usize) -> Vec<u8>) -> Self {
        let mut folders = vec![PathBuf::from(TREE)];
        while folders.len() < files / FILES_A_FOLDER {
            let parent = &folders[rng.usize(..folders.len())];
            if parent.components().count() < DEPTH {
                folders.push(parent.join(name(rng, folders.len())));
            }
        }
        let file = |number| {
            // Squaring crowds a few folders and leaves most small.
            let folder = &folders[(rng.f64().powi(2) * folders.len() as f64) as usize];
            let size = source_size(rng);
            (folder.join(name(rng, number) + ".c"), content(rng, size))
        };
        Self { files: (0..files).map(file).collect(), folders }
    }

    pub fn write(&self, root: &Path) -> Result<()> {
        self.folders.iter().try_for_each(|folder| fs::create_dir(root.join(folder)))?;
        Ok(self.files.iter().try_for_each(|(path, content)| fs::write(root.join(path), content))?)
    }
}

/// Log-normal, fitted to a Debian /usr/include: a median near 5 KB and a mean near 14 KB.
fn source_size(rng: &mut Rng) -> usize {
    ((4900.0 * (1.45 * normal(rng)).exp()) as usize).min(MIB)
}

pub fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
}

/// The number makes it unique.
fn name(rng: &mut Rng, number: usize) -> String {
    let letters: String = (0..rng.usize(2..=14)).map(|_| rng.lowercase()).collect();
    format!("{letters}{number}")
}

fn text(rng: &mut Rng, words: &[String], length: usize) -> Vec<u8> {
    let mut text = Vec::new();
    while text.len() < length {
        text.extend_from_slice(words[rng.usize(..words.len())].as_bytes());
    }
    text.truncate(length);
    text
}

fn bytes(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_tree_is_shaped_like_source_code() {
        let tree = Tree::generate(&mut Rng::with_seed(1), USUAL.files, bytes);
        let paths: HashSet<_> = tree.files.iter().map(|(path, _)| path).chain(&tree.folders).collect();
        assert_eq!(paths.len(), 4400);
        assert_eq!(tree.folders.iter().map(|folder| folder.components().count()).max(), Some(DEPTH));
        let sizes: Vec<_> = tree.files.iter().map(|(_, content)| content.len() as f64).collect();
        assert!((4400.0..5400.0).contains(&crate::stats::median(&sizes)));
        assert!((12_000.0..16_000.0).contains(&(sizes.iter().sum::<f64>() / 4000.0)));
    }
}

//! The model is `std::fs`, in a plain folder.

use std::fs;
use std::io::ErrorKind::{CrossesDevices, InvalidInput, NotADirectory, ReadOnlyFilesystem, ResourceBusy};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use plyfs_core::{NewNode, Ply};
use plyfs_testkit::{noise, seeds};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::{Access, Cipher, Cost, ErrorKind, Files, Kind, NewVolume, Secret, Spread, Stack, parse_url};

const SHAPES: u64 = 3;

struct Place {
    folder: TempDir,
    volume: PathBuf,
}

impl Place {
    /// A folder, an erasure code or a URL.
    fn new(shape: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [own, a, b, c] = ["own", "a", "b", "c"].map(|name| folder.path().join(name));
        [&own, &a, &b, &c].map(fs::create_dir).into_iter().for_each(Result::unwrap);
        // Objects are deniable, or they would leave their state in the real home folder.
        let (volume, stack) = match shape % SHAPES {
            0 => (own, Stack::encrypted(Cipher::standard())),
            1 => (own, Stack::spread(Cipher::standard(), Spread::Erasure(1), &[a, b, c]).unwrap().deniable()),
            _ => {
                let url = PathBuf::from(format!("packed:{}", own.display()));
                (url.clone(), Stack::objects(&parse_url(&url).unwrap().unwrap()).deniable())
            }
        };
        NewVolume::begin(&volume, stack).unwrap().create(&secret(), Cost::CHEAP).unwrap();
        Self { folder, volume }
    }

    fn open(&self, access: Access) -> Files {
        crate::open(&self.volume, &secret(), access).unwrap()
    }
}

fn secret() -> Secret {
    Secret::new(b"correct horse").unwrap()
}

fn kind<T>(result: io::Result<T>) -> Result<T, io::ErrorKind> {
    result.map_err(|error| error.kind())
}

fn random_path(random: &mut StdRng) -> String {
    let depth = [1, 1, 1, 2, 2, 3][random.random_range(..6_usize)];
    let names: Vec<_> = (0..depth).map(|_| ["a", "b", "c"][random.random_range(..3_usize)]).collect();
    names.join(["/", "/", "//", "/./"][random.random_range(..4_usize)])
}

/// Seeks, writes and reads as `seed` says, and gives all that it saw.
fn exercise(file: &mut (impl Read + Write + Seek), seed: u64) -> Vec<Result<Vec<u8>, io::ErrorKind>> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut step = || {
        let (len, offset) = (random.random_range(..9000_usize), random.random_range(-9000..9000_i64));
        let to = [SeekFrom::Start(len as u64), SeekFrom::Current(offset), SeekFrom::End(offset)];
        let mut seen = file.seek(to[random.random_range(..3_usize)])?.to_le_bytes().to_vec();
        match random.random_range(0..5) {
            0 => file.write(&[]).map(drop)?,
            1 | 2 => file.write_all(&noise(seed, len))?,
            _ => drop(Read::take(&mut *file, len as u64).read_to_end(&mut seen)?),
        }
        Ok(seen)
    };
    (0..6).map(|_| kind(step())).collect()
}

fn assert_same(files: &Files, model: &Path, path: &Path) {
    let mut names: Vec<_> =
        fs::read_dir(model.join(path)).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    let entries = files.read_dir(path).unwrap();
    assert_eq!(Vec::from_iter(entries.iter().map(|entry| entry.name.clone())), names);
    for entry in entries {
        let path = path.join(entry.name);
        match entry.kind {
            Kind::Directory => assert_same(files, model, &path),
            _ => assert!(files.read(&path).unwrap() == fs::read(model.join(&path)).unwrap(), "{path:?}"),
        }
    }
}

#[test]
fn it_does_as_std_fs_does() {
    for seed in seeds(SHAPES) {
        let (place, mut random) = (Place::new(seed), StdRng::seed_from_u64(seed));
        let model = place.folder.path().join("model");
        fs::create_dir(&model).unwrap();
        let mut files = place.open(Access::Write);
        for step in 0..400 {
            let (path, other, number) = (random_path(&mut random), random_path(&mut random), random.random());
            let (plain, call) = (model.join(&path), random.random_range(0..13));
            macro_rules! same {
                ($ours:expr, $theirs:expr) => {
                    assert_eq!(
                        kind($ours),
                        kind($theirs),
                        "seed {seed}, step {step}: call {call} on {path}, {other}"
                    )
                };
            }
            match call {
                0 | 1 => {
                    let bytes = noise(number, random.random_range(..10_000_usize));
                    same!(files.write(&path, &bytes), fs::write(&plain, &bytes));
                }
                2 => same!(files.read(&path), fs::read(&plain)),
                3 | 4 => {
                    let mut options = fs::File::options();
                    let theirs = options.read(true).write(true).create(true).open(&plain);
                    let len = (call == 4).then_some(number % 20_000);
                    same!(
                        files.open_or_create(&path).map(|mut file| {
                            len.map_or(Ok(()), |len| file.set_len(len).and_then(|()| file.sync())).unwrap();
                            exercise(&mut file, number)
                        }),
                        theirs.map(|mut file| {
                            len.map_or(Ok(()), |len| file.set_len(len)).unwrap();
                            exercise(&mut file, number)
                        })
                    );
                }
                5 => same!(files.create_dir(&path), fs::create_dir(&plain)),
                // `std::fs` trips over a `.` in a path that it has to make.
                6 => same!(files.create_dir_all(&path), fs::create_dir_all(PathBuf::from_iter(&plain))),
                7 => same!(files.remove_file(&path), fs::remove_file(&plain)),
                8 => same!(files.remove_dir(&path), fs::remove_dir(&plain)),
                9 | 10 => same!(files.rename(&path, &other), fs::rename(&plain, model.join(&other))),
                11 => same!(
                    files.metadata(&path).map(|found| (found.kind == Kind::File).then_some(found.len)),
                    fs::metadata(&plain).map(|found| found.is_file().then_some(found.len()))
                ),
                _ => same!(
                    files.read_dir(&path).map(|all| all.len()),
                    fs::read_dir(&plain).map(Iterator::count)
                ),
            }
            // Dropping must lose as little as closing.
            if step % 100 == 99 {
                if step % 200 == 99 {
                    files.close().unwrap()
                } else {
                    drop(files)
                }
                files = place.open(Access::Write);
                assert_same(&files, &model, "".as_ref());
            }
        }
    }
}

#[test]
fn no_path_leads_out_of_the_volume() {
    let place = Place::new(0);
    let files = place.open(Access::Write);
    files.create_dir_all("/a/../a/b/").unwrap();
    for (name, target) in [("in", "a/b/../note"), ("up", "../model"), ("absolute", "/a"), ("loop", "loop")] {
        files.0.ply.root().create(name.as_ref(), &NewNode::symlink(target.as_ref())).unwrap();
        assert_eq!(files.read_link(name).unwrap(), Path::new(target));
    }
    files.write("a/note", "old").and_then(|()| files.write("in", "new")).unwrap();
    assert_eq!(files.read("/a/note").unwrap(), b"new");
    for path in ["up", "absolute/note", "../note", "a/../../note"] {
        assert_eq!([kind(files.read(path).map(drop)), kind(files.write(path, ""))], [Err(CrossesDevices); 2]);
    }
    assert!(files.read("loop").is_err() && files.write("new/", "").is_err());
    assert_eq!(kind(files.remove_file("a/note/")), Err(NotADirectory));
    for path in ["", "/", "a/b/.", "a/b/..", "a\0"] {
        assert_eq!(kind(files.remove_dir(path)), Err(InvalidInput));
    }
}

#[test]
fn a_reader_changes_nothing_and_an_open_file_keeps_the_lock() {
    for shape in 0..SHAPES {
        let place = Place::new(shape);
        let files = place.open(Access::Write);
        let mut file = files.create("note").unwrap();
        assert_eq!(kind(files.close()), Err(ResourceBusy));
        let refusal = crate::open(&place.volume, &secret(), Access::Write).err().unwrap();
        assert!(matches!(refusal.kind(), ErrorKind::InUse { .. }), "{refusal}");
        file.write_all(b"late").unwrap();
        file.seek(SeekFrom::Start(i64::MAX as u64)).unwrap();
        assert!(file.write(b"far").is_err() && file.seek(SeekFrom::Current(1)).is_err());
        drop(file);

        let files = place.open(Access::Read);
        assert_eq!(
            [files.write("note", ""), files.remove_file("note")].map(kind),
            [Err(ReadOnlyFilesystem); 2]
        );
        assert!(files.open("note").unwrap().write(b"x").is_err());
        assert_eq!(files.read("note").unwrap(), b"late");
        files.close().unwrap();
    }
}

#[test]
fn damage_and_lost_stores_are_reported() {
    let place = Place::new(0);
    for offset in [5000, 100] {
        place.open(Access::Write).write("note", noise(0, 10_000)).unwrap();
        let stored = fs::read_dir(&place.volume).unwrap().map(|entry| entry.unwrap().path());
        let stored = stored.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
        fs::File::options().write(true).open(stored).unwrap().write_all_at(b"spoilt!!", offset).unwrap();
        assert!(place.open(Access::Read).read("note").is_err());
    }
    place.open(Access::Write).write("note", "anew").unwrap();
    assert_eq!(place.open(Access::Read).read("note").unwrap(), b"anew");

    let place = Place::new(1);
    assert!(!place.open(Access::Read).is_degraded());
    fs::remove_dir_all(place.folder.path().join("a")).unwrap();
    assert!(place.open(Access::Read).is_degraded());

    for is_written_first in [true, false] {
        let place = Place::new(2);
        let files = place.open(Access::Write);
        if is_written_first {
            files.write("note", "unsent").unwrap();
        }
        fs::remove_dir_all(place.folder.path().join("own")).unwrap();
        assert!(if is_written_first { files.close() } else { files.write("note", "refused") }.is_err());
    }
}

#[test]
fn threads_may_change_the_same_names() {
    for shape in 0..SHAPES {
        let place = Place::new(shape);
        let files = place.open(Access::Write);
        let work = |thread: u8| {
            for round in 0..10 {
                let (folder, draft) = (format!("all/{round}"), format!("draft-{thread}"));
                files.create_dir_all(&folder).and_then(|()| files.write(&draft, [thread; 5000])).unwrap();
                files.rename(&draft, format!("{folder}/last")).unwrap();
                let last = files.read(format!("{folder}/last")).unwrap();
                assert!(last == [last[0]; 5000]);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
        assert_eq!([files.read_dir("").unwrap().len(), files.read_dir("all").unwrap().len()], [1, 10]);
        files.close().unwrap();
    }
}

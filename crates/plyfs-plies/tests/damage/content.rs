//! Damaged files. The model compares the stored pages with those that were written.

use std::ops::Range;

use plyfs_core::{Access, Errno, Inspect, PAGE, SetAttr, Time, is_zero, tree};
use plyfs_crypto::{CIPHERS, Cipher};
use plyfs_testkit::{noise, seeds};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{Volume, damage, entry, inspect, read, start};

const FILE_ID: Range<usize> = 16..32;
const LONG_AGO: Time = Time { seconds: 1_000_000, nanos: 1 };

fn page(index: usize) -> Range<usize> {
    index * PAGE..(index + 1) * PAGE
}

/// A volume with the file `f`, whose stored form can be changed at will, and the file `other`.
struct Trial {
    volume: Volume,
    plain: Vec<u8>,
    written: Vec<u8>,
    other: Vec<u8>,
    stored: Vec<u8>,
}

impl Trial {
    fn new(cipher: &'static Cipher, size: usize) -> Self {
        let (volume, plain) = (Volume::new(cipher, false), noise(1, size));
        tree::write_durably(&*volume.top(), "f", &plain).unwrap();
        tree::write_durably(&*volume.top(), "other", &noise(2, size)).unwrap();
        let [written, other] = ["f", "other"].map(|name| read(&*entry(&*volume.store_top(), name)).unwrap());
        Self { volume, plain, stored: written.clone(), written, other }
    }

    fn store(&self) {
        let top = self.volume.store_top();
        tree::write_durably(&*top, "f", &self.stored).unwrap();
        entry(&*top, "f").set_attr(&SetAttr { mtime: Some(LONG_AGO), ..SetAttr::default() }).unwrap();
    }

    fn blocks(&self) -> usize {
        self.written.len() / PAGE
    }

    fn bytes(&self, block: usize) -> Range<usize> {
        start(block)..start(block + 1).min(self.plain.len())
    }

    /// What a deterministic cipher cannot detect: another file's block, at the same place, reads as this file's.
    fn accept_foreign(&mut self, block: usize) {
        let bytes = self.bytes(block);
        self.written[page(block)].copy_from_slice(&self.other[page(block)]);
        let other = noise(2, self.plain.len());
        self.plain[bytes.clone()].copy_from_slice(&other[bytes]);
    }

    /// Whether a block is as it was written, but perhaps for the header's fields that can be guessed.
    fn is_authentic(&self, block: usize) -> bool {
        let guessable = if self.volume.options.cipher.deterministic { FILE_ID.end } else { FILE_ID.start };
        let (vital, range) = (guessable..FILE_ID.end, page(block).start.max(guessable)..page(block).end);
        (vital.is_empty() || self.stored.get(vital.clone()) == self.written.get(vital))
            && self.stored.get(range.clone()) == self.written.get(range)
    }

    /// Holds reads, a look and a repair to the model. Returns the ranges that were reported.
    fn judge(&self) -> Vec<Range<u64>> {
        self.store();
        let whole = self.blocks() * PAGE;
        let is_damaged = self.stored.get(..whole) != self.written.get(..whole)
            || !self.stored[whole..].chunks_exact(PAGE).all(is_zero);
        let node = entry(&*self.volume.top(), "f");
        let ranges: Vec<_> =
            damage(&*node, Inspect::Look).into_iter().map(|found| found.range.unwrap()).collect();
        assert_eq!(!ranges.is_empty(), is_damaged);
        assert_eq!(read(&*entry(&*self.volume.store_top(), "f")).unwrap(), self.stored, "a look wrote");
        match read(&*node) {
            Ok(bytes) => assert!(!is_damaged && bytes == self.plain),
            Err(error) => assert!(is_damaged && error.is_damage() && error.is(Errno::IO), "{error}"),
        }
        let file = node.open(Access::Read).unwrap();
        for bytes in (0..self.blocks()).map(|block| self.bytes(block)) {
            let (at, mut buffer) = (bytes.start as u64, vec![0; bytes.len()]);
            match file.read_at(at, &mut buffer) {
                Ok(len) if len == bytes.len() => assert!(buffer == self.plain[bytes], "wrong bytes at {at}"),
                // Without block 0 the size is a guess.
                Ok(_) => assert!(at > 0 && file.read_at(0, &mut [0]).is_err(), "a silent end at {at}"),
                Err(_) => {
                    assert!(ranges.iter().any(|range| range.contains(&at)), "{at} is not in {ranges:?}")
                }
            }
        }
        drop((file, node));
        self.judge_repair(is_damaged);
        assert_eq!(read(&*entry(&*self.volume.top(), "other")).unwrap(), noise(2, self.plain.len()));
        self.overwrite_and_delete();
        ranges
    }

    fn judge_repair(&self, is_damaged: bool) {
        let node = entry(&*self.volume.top(), "f");
        assert_eq!(!damage(&*node, Inspect::Repair).is_empty(), is_damaged);
        let mut expected = Vec::new();
        for bytes in
            (0..self.blocks()).filter(|&block| self.is_authentic(block)).map(|block| self.bytes(block))
        {
            expected.resize(bytes.start, 0);
            expected.extend(&self.plain[bytes]);
        }
        for node in [node, entry(&*self.volume.top(), "f")] {
            let attr = node.attr().unwrap();
            assert_eq!((attr.size, attr.mtime), (expected.len() as u64, LONG_AGO));
            assert!(read(&*node).unwrap() == expected, "the repair kept other bytes than the authentic ones");
            assert_eq!(inspect(&*node, Inspect::Look), []);
        }
        let kept: Vec<_> = self.volume.quarantined().iter().map(|file| read(&**file).unwrap()).collect();
        for (index, bytes) in self.stored.chunks(PAGE).enumerate() {
            let still_in_use = index < self.blocks() && self.is_authentic(index);
            // What hides in the excess of a stored length that is right is not looked at.
            let unseen = !is_damaged && self.stored.len() == self.written.len();
            let is_kept =
                |file: &Vec<u8>| file.get(index * PAGE..).is_some_and(|rest| rest.starts_with(bytes));
            assert!(
                still_in_use || unseen || is_zero(bytes) || kept.iter().any(is_kept),
                "page {index} is gone"
            );
        }
    }

    fn overwrite_and_delete(&self) {
        self.store();
        let file = entry(&*self.volume.top(), "f").open(Access::Write).unwrap();
        file.set_len(0).and_then(|()| file.write_at(0, b"new")).unwrap();
        drop(file);
        assert_eq!(read(&*entry(&*self.volume.top(), "f")).unwrap(), b"new");
        self.store();
        self.volume.top().unlink("f".as_ref()).unwrap();
    }
}

#[test]
fn each_kind_of_damage_is_found_where_it_is() {
    const SIZE: usize = 40_000;
    type Case = (&'static str, fn(&mut Trial), Range<usize>);
    let cases: [Case; 13] = [
        ("changed", |t| t.stored[page(3).start + 100] ^= 1, start(3)..start(4)),
        ("moved", |t| t.stored.copy_within(page(5), page(6).start), start(6)..start(7)),
        ("foreign", |t| t.stored[page(7)].copy_from_slice(&t.other[page(7)]), start(7)..start(8)),
        ("zeroed", |t| t.stored[page(2).start..page(4).end].fill(0), start(2)..start(5)),
        ("last changed", |t| t.stored[page(9).start] ^= 1, start(9)..SIZE),
        ("last zeroed", |t| t.stored[page(9)].fill(0), start(9)..SIZE),
        ("cut at an edge", |t| t.stored.truncate(page(4).start), start(4)..SIZE),
        ("cut off an edge", |t| t.stored.truncate(page(4).start + 1000), start(4)..SIZE),
        ("cut after block 0", |t| t.stored.truncate(PAGE), start(1)..SIZE),
        ("a stub", |t| t.stored.truncate(100), 0..1),
        ("block 0 changed", |t| t.stored[2000] ^= 1, 0..start(1)),
        ("block 0 zeroed", |t| t.stored[page(0)].fill(0), 0..SIZE),
        ("junk appended", |t| t.stored.extend(noise(3, PAGE)), SIZE..start(11)),
    ];
    for cipher in CIPHERS {
        for (name, spoil, range) in cases.clone() {
            println!("{name}, {}", cipher.name);
            let mut trial = Trial::new(cipher, SIZE);
            spoil(&mut trial);
            if cipher.deterministic && name == "foreign" {
                trial.accept_foreign(7);
                assert_eq!(trial.judge(), []);
            } else {
                // Every file of a deterministic cipher has the same id.
                let range = if cipher.deterministic && range == (0..SIZE) { 0..start(1) } else { range };
                assert_eq!(trial.judge(), [range].map(|range| range.start as u64..range.end as u64));
            }
        }
    }
}

#[test]
fn every_byte_of_a_nonce_and_a_tag_counts() {
    for cipher in CIPHERS {
        for at in (0..12).chain(PAGE - 16..PAGE) {
            let mut trial = Trial::new(cipher, 9000);
            trial.stored[PAGE + at] ^= 1;
            assert_eq!(trial.judge()[0], start(1) as u64..start(2) as u64, "byte {at}, {}", cipher.name);
        }
    }
}

#[test]
fn every_byte_of_the_header_counts_and_only_the_file_id_is_vital() {
    for (at, size) in (0..32).flat_map(|at| [(at, 10), (at, 9000)]) {
        let mut trial = Trial::new(Cipher::standard(), size);
        trial.stored[at] ^= 3;
        let lost = if FILE_ID.contains(&at) { size } else { size.min(start(1)) };
        assert_eq!(trial.judge()[0], 0..lost as u64, "byte {at}");
    }
}

#[test]
fn a_newer_version_cipher_or_flag_is_refused_and_not_repaired() {
    for (at, value) in [(4, 2), (5, 200), (6, 1), (7, 1)] {
        let mut trial = Trial::new(Cipher::standard(), 9000);
        trial.stored[at] = value;
        trial.stored[32..].copy_from_slice(&noise(3, trial.written.len() - 32));
        trial.store();
        let node = entry(&*trial.volume.top(), "f");
        for error in [node.open(Access::Write).err(), node.inspect(Inspect::Repair, None).err()] {
            assert!(error.is_some_and(|error| error.is(Errno::PROTO) && !error.is_damage()), "byte {at}");
        }
        assert!(read(&*entry(&*trial.volume.store_top(), "f")).unwrap() == trial.stored);
    }
}

#[test]
fn a_wrong_stored_length_is_no_damage() {
    let changes: [fn(&mut Vec<u8>); 3] = [
        |stored| stored.extend(b"junk"),
        |stored| stored.truncate(3 * PAGE),
        |stored| stored.resize(9 * PAGE, 0),
    ];
    for change in changes {
        let mut trial = Trial::new(Cipher::standard(), 9000);
        change(&mut trial.stored);
        trial.store();
        assert_eq!(inspect(&*entry(&*trial.volume.top(), "f"), Inspect::Look).len(), 1);
        assert_eq!(trial.judge(), []);
    }
}

#[test]
fn a_foreign_first_block_is_not_read_and_its_repair_warns() {
    let mut trial = Trial::new(Cipher::standard(), 9000);
    trial.stored[page(0)].copy_from_slice(&trial.other[page(0)]);
    trial.store();
    let node = entry(&*trial.volume.top(), "f");
    assert!(node.open(Access::Read).unwrap().read_at(0, &mut [0]).unwrap_err().is_damage());
    assert!(damage(&*node, Inspect::Repair)[0].repair.as_ref().unwrap().contains("another file"));
    assert_eq!(read(&*trial.volume.quarantined()[0]).unwrap()[..3 * PAGE], trial.stored[..3 * PAGE]);
}

#[test]
fn a_huge_hole_is_neither_damage_nor_read() {
    const FAR: u64 = 1 << 39;
    let volume = Volume::new(Cipher::standard(), false);
    let file = tree::open_or_create(&*volume.top(), "f").unwrap();
    file.write_at(0, &noise(1, 9000)).and_then(|()| file.write_at(FAR, b"end")).unwrap();
    drop(file);
    assert_eq!(inspect(&*entry(&*volume.top(), "f"), Inspect::Look), []);

    tree::open_or_create(&*volume.store_top(), "f").unwrap().write_at(5000, b"spoilt").unwrap();
    let node = entry(&*volume.top(), "f");
    assert_eq!(damage(&*node, Inspect::Repair)[0].range, Some(start(1) as u64..start(2) as u64));
    assert_eq!(inspect(&*node, Inspect::Look), []);
    let mut end = [0; 3];
    node.open(Access::Read).unwrap().read_at(FAR, &mut end).unwrap();
    assert_eq!(&end, b"end");
}

#[test]
fn random_damage_gives_the_right_bytes_or_an_error() {
    for seed in seeds(400) {
        println!("seed {seed}");
        let mut dice = StdRng::seed_from_u64(seed);
        let most = [2, 4, 12, 80][dice.random_range(0..4)];
        let edge = start(dice.random_range(1..most));
        let size = [edge, edge + 1, dice.random_range(1..=edge)][dice.random_range(0..3)];
        let mut trial = Trial::new(CIPHERS[seed as usize % CIPHERS.len()], size);
        for _ in 0..dice.random_range(1..5) {
            let Trial { stored, other, .. } = &mut trial;
            let pages = stored.len().min(other.len()) / PAGE;
            let [a, b] = [(); 2].map(|()| dice.random_range(0..pages.max(1)));
            let at = dice.random_range(0..stored.len());
            match dice.random_range(0..7) {
                0 => stored[at] ^= 1 << dice.random_range(0..8),
                1 if pages > 0 => stored.copy_within(page(a), page(b).start),
                // Another file's block 0 with nothing after it is that file, swapped in.
                2 if a > 0 => stored[page(a)].copy_from_slice(&other[page(a)]),
                3 if pages > 0 => stored[page(a)].fill(0),
                4 => stored.truncate(at + 1),
                5 => stored.truncate(page(a).end),
                _ => stored.extend(noise(seed, dice.random_range(1..3 * PAGE))),
            }
        }
        for block in 1..trial.blocks() {
            let is_foreign = trial.stored.get(page(block)) == trial.other.get(page(block));
            if is_foreign && trial.volume.options.cipher.deterministic {
                trial.accept_foreign(block);
            }
        }
        // A file that is wholly zeroed is an empty one.
        let emptied = trial.stored.len() >= PAGE && trial.stored.chunks_exact(PAGE).all(is_zero);
        let may_be_newer = trial.stored.get(4..8) != trial.written.get(4..8) && !trial.is_authentic(0);
        if !emptied && !may_be_newer {
            trial.judge();
        }
    }
}

//! What the deterministic cipher shows a store, and the others do not: that two files are equal.

use std::sync::Arc;

use plyfs_core::{Inspect, PAGE, Ply, is_zero, tree};
use plyfs_crypto::{CIPHERS, Cipher, Key};
use plyfs_plies::encrypt;
use plyfs_testkit::{noise, seeds};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{Volume, entry, inspect, read};

fn stored(volume: &Volume, name: &str) -> Vec<u8> {
    read(&*entry(&*volume.store_top(), name)).unwrap()
}

#[test]
fn only_a_deterministic_cipher_stores_equal_files_alike() {
    for cipher in CIPHERS {
        let volume = Volume::new(cipher, false);
        for name in ["a", "b"] {
            tree::write_durably(&*volume.top(), name, &[5; 20_000]).unwrap();
        }
        let (a, b) = (stored(&volume, "a"), stored(&volume, "b"));
        assert_eq!(a == b, cipher.deterministic, "{}", cipher.name);
        assert!(a[PAGE..2 * PAGE] != a[2 * PAGE..3 * PAGE], "equal blocks at two places look equal");
    }
}

/// Changes the file `f` at random, closing it now and then, and returns what it should hold.
fn scribble(ply: &dyn Ply, dice: &mut StdRng) -> Vec<u8> {
    let open = || tree::open_or_create(&*ply.root(), "f").unwrap();
    let (mut file, mut model, blocks) = (open(), Vec::new(), dice.random_range(1..8usize));
    for _ in 0..dice.random_range(1..12) {
        let [at, other] = [(); 2].map(|()| {
            let edge = dice.random_range(1..=blocks) * 4064 - 48;
            [edge, edge + 1, 0, dice.random_range(0..edge)][dice.random_range(0..6).min(3)]
        });
        match dice.random_range(0..9) {
            kind @ 0..4 => {
                let at = if kind == 0 { model.len() } else { at };
                let data = noise(dice.random(), other / 2 + 1);
                file.write_at(at as u64, &data).unwrap();
                model.resize(model.len().max(at + data.len()), 0);
                model[at..][..data.len()].copy_from_slice(&data);
            }
            4 | 5 => {
                file.set_len(at as u64).unwrap();
                model.resize(at, 0);
            }
            6 => {
                file.punch_hole(at as u64, other as u64 + 1).unwrap();
                model.iter_mut().skip(at).take(other + 1).for_each(|byte| *byte = 0);
            }
            7 => file.sync(false).unwrap(),
            _ => {
                drop(file);
                file = open();
            }
        }
    }
    model
}

#[test]
fn equal_files_are_stored_alike_however_they_were_written() {
    for seed in seeds(1500) {
        let mut dice = StdRng::seed_from_u64(seed);
        let volume = Volume::new(Cipher::named("deterministic").unwrap(), false);
        let ply =
            encrypt::over(Arc::new(volume.store.clone()), &Key::filled(|key| key.fill(7)), volume.options);
        let model = scribble(&*ply, &mut dice);
        tree::write_durably(&*ply.root(), "at-once", &model).unwrap();

        // Each hole is filled by its first byte, so nothing else is written again.
        let pages = stored(&volume, "f");
        for (index, _) in pages.chunks_exact(PAGE).enumerate().filter(|(_, page)| is_zero(page)) {
            assert_eq!(read(&*entry(&*ply.root(), "f")).unwrap(), model, "seed {seed}");
            tree::open_or_create(&*ply.root(), "f")
                .unwrap()
                .write_at(index as u64 * 4064 - 48, &[0])
                .unwrap();
        }
        ply.settle().unwrap();
        assert!(stored(&volume, "f") == stored(&volume, "at-once"), "seed {seed}");
        assert_eq!(inspect(&*entry(&*volume.top(), "f"), Inspect::Look), [], "seed {seed}");
    }
}

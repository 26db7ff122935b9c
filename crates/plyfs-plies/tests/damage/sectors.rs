//! One bad sector in a file of over 1 MiB, which reads as zeros or noise, or cannot be read at all.

use std::ops::Range;

use plyfs_core::{Access, File, Inspect, PAGE, tree};
use plyfs_testkit::{Machine, noise, seeds};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{damage, entry, inspect, mount, read, start};

const LARGE: usize = (1 << 20) + 1;

/// Writes the file `f` in one of the ways that programs do, and ends the process. Returns its content.
fn write(machine: &mut Machine, dice: &mut StdRng) -> Vec<u8> {
    let ply = mount(machine);
    let open = || tree::open_or_create(&*ply.root(), "f").unwrap();
    let (mut file, mut content) = (open(), Vec::new());
    for _ in 0..dice.random_range(1..5) {
        // Often the last block is too short to make room for the spare id by itself.
        let edge = start(dice.random_range(259..264));
        let size = [LARGE, edge, edge + dice.random_range(1..20), edge + 3000][dice.random_range(0..4)];
        match size.checked_sub(content.len()) {
            Some(more) => {
                file.write_at(content.len() as u64, &noise(size as u64, more)).unwrap();
                content.extend(noise(size as u64, more));
            }
            None => {
                file.set_len(size as u64).unwrap();
                content.truncate(size);
            }
        }
        match dice.random_range(0..3) {
            0 => file.sync(false).unwrap(),
            1 => {
                file = {
                    drop(file);
                    open()
                }
            }
            _ => {}
        }
    }
    if dice.random() {
        file.sync(false).unwrap();
    } else {
        drop(file);
        ply.settle().unwrap();
    }
    machine.restart();
    content
}

fn block(file: &dyn File, index: usize, size: usize) -> plyfs_core::Result<Vec<u8>> {
    let mut bytes = vec![0; start(index + 1).min(size) - start(index)];
    assert_eq!(file.read_at(start(index) as u64, &mut bytes)?, bytes.len());
    Ok(bytes)
}

#[test]
fn it_costs_only_its_own_block() {
    for seed in seeds(48) {
        println!("seed {seed}");
        let (mut machine, dice) = (Machine::new(1, seed), &mut StdRng::seed_from_u64(seed));
        let mut content = write(&mut machine, dice);
        let (size, blocks) = (content.len(), (content.len() + 47) / 4064 + 1);
        // The page after the last block holds the spare id.
        let bad = [0, blocks - 1, dice.random_range(1..blocks), blocks][seed as usize % 4];
        let stored = entry(&*machine.stores()[0].root(), "f").open(Access::Write).unwrap();
        let sector = if bad == blocks { 16 } else { 512 };
        match seed / 4 % 3 {
            0 => stored.write_at((bad * PAGE) as u64, &vec![0; sector]).unwrap(),
            1 => stored.write_at((bad * PAGE) as u64, &noise(seed, sector)).unwrap(),
            _ => machine.spoil_page(0, bad as u64),
        }

        let node = entry(&*mount(&machine).root(), "f");
        let file = node.open(Access::Read).unwrap();
        for index in 0..blocks {
            match block(&*file, index, size) {
                Ok(bytes) => assert!(index != bad && content[start(index)..].starts_with(&bytes)),
                Err(error) => assert!(index == bad && error.is_damage(), "block {index}: {error}"),
            }
        }
        let found = damage(&*node, Inspect::Repair);
        let lost: Vec<_> = found.into_iter().map(|found| found.range.unwrap()).collect();
        let is_its_block =
            |lost: &Range<u64>| lost.start == start(bad) as u64 && lost.end <= start(bad + 1) as u64;
        assert!(lost.len() == usize::from(bad < blocks) && lost.iter().all(is_its_block), "{lost:?}");
        drop((file, node));
        machine.restart();
        if bad == blocks - 1 {
            content.truncate(start(bad));
        } else if bad < blocks {
            content[start(bad)..start(bad + 1)].fill(0);
        }
        assert!(read(&*entry(&*mount(&machine).root(), "f")).unwrap() == content);
    }
}

#[test]
fn a_sparse_file_outlives_either_end_and_a_repair_leaves_it_a_spare_id() {
    const FAR: u64 = 1 << 36;
    for first_is_bad in [true, false] {
        let machine = Machine::new(1, 0);
        let file = tree::open_or_create(&*mount(&machine).root(), "f").unwrap();
        file.write_at(0, b"start").and_then(|()| file.write_at(FAR, b"end")).unwrap();
        drop(file);
        let stored = entry(&*machine.stores()[0].root(), "f").open(Access::Write).unwrap();
        let last = (stored.len().unwrap() / PAGE as u64 - 1) * PAGE as u64;
        let (bad, good, text) = if first_is_bad { (0, FAR, b"end") } else { (last, 0, b"sta") };
        for _ in 0..1 + usize::from(first_is_bad) {
            stored.write_at(bad, &[0; 512]).unwrap();
            let (node, mut bytes) = (entry(&*mount(&machine).root(), "f"), [0; 3]);
            node.open(Access::Read).unwrap().read_at(good, &mut bytes).unwrap();
            assert_eq!(&bytes, text);
            assert_ne!(damage(&*node, Inspect::Repair), []);
            assert_eq!(inspect(&*node, Inspect::Look), []);
        }
    }
}

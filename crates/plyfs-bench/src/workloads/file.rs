//! Work on one large file, and appends to a small one.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};

use super::{WORKLOAD, Workload, expect_content, touched_buffer};
use crate::data::{Data, MIB, PAGE, Sizes};
use crate::scene::Scene;

pub const LARGE: &str = "large";
const PIECEMEAL: &str = "piecemeal";
const LOG: &str = "log";
const RECORD: usize = 100;

pub const WRITE: Workload = Workload {
    name: "write",
    title: "Write {} MiB, fsync",
    count: |sizes| sizes.large_mib,
    run: |scene| {
        let large = scene.data.large();
        scene.timed(|| write(scene, LARGE, large, MIB))
    },
    verify: Some(|scene| expect_content(&scene.path(LARGE), scene.data.large())),
    ..WORKLOAD
};

pub const SMALL_WRITES: Workload = Workload {
    name: "small-writes",
    title: "Write {} MiB in 4 KiB calls, fsync",
    room: |sizes| sizes.room(300, 10),
    run: |scene| {
        let large = scene.data.large();
        scene.timed(|| write(scene, PIECEMEAL, large, PAGE))
    },
    verify: Some(|scene| expect_content(&scene.path(PIECEMEAL), scene.data.large())),
    ..WRITE
};

pub const READ: Workload = Workload {
    name: "read",
    title: "Read {} MiB",
    needs: Some(&WRITE),
    run: |scene| read(scene, scene.data.large(), MIB),
    verify: None,
    ..WRITE
};

pub const RANDOM_READ: Workload = Workload {
    name: "random-read",
    title: "{} random 4 KiB reads",
    count: calls,
    run: |scene| random_read(scene, calls(&scene.data.sizes)),
    ..READ
};

pub const RANDOM_WRITE: Workload = Workload {
    name: "random-write",
    title: "{} random 4 KiB writes",
    run: random_write,
    verify: Some(verify_random_write),
    ..RANDOM_READ
};

pub const APPEND: Workload = Workload {
    name: "append",
    title: "{} appends of 100 bytes",
    count: |sizes| sizes.of(10_000),
    run: append,
    verify: Some(|scene| expect_content(&scene.path(LOG), &records(scene.data))),
    ..WORKLOAD
};

pub fn write(scene: &Scene, name: &str, content: &[u8], call: usize) -> Result<()> {
    let mut file = File::create_new(scene.path(name))?;
    content.chunks(call).try_for_each(|chunk| scene.call(|| file.write_all(chunk)))?;
    Ok(file.sync_all()?)
}

/// Reads the start of the large file, `call` bytes at a time.
pub fn read(scene: &Scene, expected: &[u8], call: usize) -> Result<()> {
    let mut found = touched_buffer(expected.len());
    scene.timed(|| {
        let mut file = File::open(scene.path(LARGE))?;
        Ok(found.chunks_mut(call).try_for_each(|chunk| scene.call(|| file.read_exact(chunk)))?)
    })?;
    ensure!(found == expected, "the bytes read are not those written");
    Ok(())
}

fn calls(sizes: &Sizes) -> usize {
    sizes.of(8000)
}

fn offsets(data: &Data, purpose: &str, calls: usize) -> Vec<usize> {
    let mut rng = data.rng(purpose);
    (0..calls).map(|_| rng.usize(..data.large().len() / PAGE) * PAGE).collect()
}

pub fn random_read(scene: &Scene, calls: usize) -> Result<()> {
    let offsets = offsets(scene.data, "reads", calls);
    let mut found = touched_buffer(offsets.len() * PAGE);
    scene.timed(|| {
        let file = File::open(scene.path(LARGE))?;
        let mut calls = found.chunks_mut(PAGE).zip(&offsets);
        Ok(calls.try_for_each(|(page, &offset)| scene.call(|| file.read_exact_at(page, offset as u64)))?)
    })?;
    for (page, offset) in found.chunks(PAGE).zip(offsets) {
        ensure!(
            page == &scene.data.large()[offset..][..PAGE],
            "the bytes read at {offset} are not those written"
        );
    }
    Ok(())
}

fn overwrites(data: &Data) -> (Vec<u8>, Vec<usize>) {
    (data.bytes("pages", calls(&data.sizes) * PAGE), offsets(data, "writes", calls(&data.sizes)))
}

fn random_write(scene: &Scene) -> Result<()> {
    let (pages, offsets) = overwrites(scene.data);
    scene.timed(|| {
        let file = File::options().write(true).open(scene.path(LARGE))?;
        let mut calls = pages.chunks(PAGE).zip(offsets);
        Ok(calls.try_for_each(|(page, offset)| scene.call(|| file.write_all_at(page, offset as u64)))?)
    })
}

fn verify_random_write(scene: &Scene) -> Result<()> {
    let (mut expected, (pages, offsets)) = (scene.data.large().to_vec(), overwrites(scene.data));
    for (page, offset) in pages.chunks(PAGE).zip(offsets) {
        expected[offset..][..PAGE].copy_from_slice(page);
    }
    expect_content(&scene.path(LARGE), &expected)
}

fn records(data: &Data) -> Vec<u8> {
    data.bytes("records", (APPEND.count)(&data.sizes) * RECORD)
}

fn append(scene: &Scene) -> Result<()> {
    let records = records(scene.data);
    scene.timed(|| {
        let mut file = File::options().append(true).create_new(true).open(scene.path(LOG))?;
        Ok(records.chunks(RECORD).try_for_each(|record| scene.call(|| file.write_all(record)))?)
    })
}

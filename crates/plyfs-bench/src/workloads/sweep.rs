//! A sweep of file sizes and request sizes, in the manner of IOzone. Each point has files of its own.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Result, ensure};
use rustix::fs::syncfs;

use super::{WORKLOAD, Workload, touched_buffer};
use crate::data::{MIB, Sizes};
use crate::process::stop_if_interrupted;
use crate::scene::{SECONDS, Scene};

pub const FILE_KIB: [usize; 4] = [64, 1 << 10, 8 << 10, 64 << 10];
pub const REQUEST_KIB: [usize; 6] = [4, 16, 64, 256, 1 << 10, 4 << 10];
/// A point takes as many files as make up this much, since one small file is too quick to time.
const POINT_MIB: usize = 32;

pub struct Point {
    pub file_kib: usize,
    pub request_kib: usize,
    /// The name of its speed among the figures.
    pub figure: String,
}

pub static POINTS: LazyLock<Vec<Point>> = LazyLock::new(|| {
    let pairs = FILE_KIB.into_iter().flat_map(|file| REQUEST_KIB.map(|request| (file, request)));
    let point = |(file_kib, request_kib)| {
        let figure = format!("mib_a_second_file_{file_kib}k_request_{request_kib}k");
        Point { file_kib, request_kib, figure }
    };
    pairs.filter(|(file, request)| request <= file).map(point).collect()
});

pub const WRITE: Workload = Workload {
    name: "sweep-write",
    title: "Write",
    count: |sizes| POINTS.iter().map(|point| point.bytes(sizes)).sum::<usize>() / MIB,
    wall_clock: false,
    run: |scene| write(scene, "first", true),
    verify: Some(|scene| read(scene, "first")),
    ..WORKLOAD
};

pub const READ: Workload = Workload {
    name: "sweep-read",
    title: "Read",
    needs: Some(&WRITE),
    run: |scene| read(scene, "first"),
    verify: None,
    ..WRITE
};

pub const REWRITE: Workload = Workload {
    name: "sweep-rewrite",
    title: "Rewrite",
    run: |scene| write(scene, "second", false),
    verify: Some(|scene| read(scene, "second")),
    ..READ
};

/// Such as `64K`, with `gap` before the letter.
pub fn size_name(kib: usize, gap: &str) -> String {
    if kib < 1024 { format!("{kib}{gap}K") } else { format!("{}{gap}M", kib / 1024) }
}

impl Point {
    /// Of all its files. In a small run, the last one is cut short.
    fn bytes(&self, sizes: &Sizes) -> usize {
        sizes.of((POINT_MIB * MIB).max(self.file_kib << 10))
    }

    fn path(&self, scene: &Scene, number: usize) -> PathBuf {
        scene.path(&format!("{}-{}/{number}", self.file_kib, self.request_kib))
    }
}

/// Gives `work` each point and its content. It returns the seconds that it took, whose sum is the workload's time.
fn sweep(scene: &Scene, purpose: &str, mut work: impl FnMut(&Point, &[u8]) -> Result<f64>) -> Result<()> {
    let (content, mut total) = (scene.data.bytes(purpose, longest(scene)), 0.0);
    for point in POINTS.iter() {
        // So that no point pays for the dirty pages of those before it.
        syncfs(File::open(scene.volume.path("volume"))?)?;
        stop_if_interrupted()?;
        let bytes = point.bytes(&scene.data.sizes);
        let seconds = work(point, &content[..bytes])?;
        scene.note(&point.figure, bytes as f64 / MIB as f64 / seconds);
        total += seconds;
    }
    scene.note(SECONDS, total);
    Ok(())
}

fn longest(scene: &Scene) -> usize {
    POINTS.iter().map(|point| point.bytes(&scene.data.sizes)).max().unwrap_or_default()
}

fn write(scene: &Scene, purpose: &str, new: bool) -> Result<()> {
    sweep(scene, purpose, |point, content| {
        if new {
            fs::create_dir(point.path(scene, 0).with_file_name(""))?;
        }
        let start = Instant::now();
        for (number, content) in content.chunks(point.file_kib << 10).enumerate() {
            let mut file = File::options().write(true).create_new(new).open(point.path(scene, number))?;
            content.chunks(point.request_kib << 10).try_for_each(|request| file.write_all(request))?;
        }
        Ok(start.elapsed().as_secs_f64())
    })
}

fn read(scene: &Scene, purpose: &str) -> Result<()> {
    let mut buffer = touched_buffer(longest(scene));
    sweep(scene, purpose, |point, content| {
        let found = &mut buffer[..content.len()];
        found.fill(1);
        let start = Instant::now();
        for (number, found) in found.chunks_mut(point.file_kib << 10).enumerate() {
            let mut file = File::open(point.path(scene, number))?;
            found.chunks_mut(point.request_kib << 10).try_for_each(|request| file.read_exact(request))?;
        }
        let seconds = start.elapsed().as_secs_f64();
        ensure!(found == content, "the files beside {:?} do not hold what was written", point.path(scene, 0));
        Ok(seconds)
    })
}

//! Mounting a volume of a million files. One folder is imported several times, under one name after another.

use std::fs;

use anyhow::{Result, ensure};

use super::offline::command;
use super::{WORKLOAD, Workload, expect_content};
use crate::data::Sizes;
use crate::host::peak_mib;
use crate::process::{output, stop_if_interrupted};
use crate::scene::{SECONDS, Scene};

pub const MOUNTED_MIB: &str = "mounted_peak_mib";

const PARTS: usize = 10;
const FILES_A_FOLDER: usize = 100;

pub const FILL: Workload = Workload {
    name: "fill",
    title: "`import` {} files of 100 bytes",
    count: |sizes| PARTS * folders(sizes) * FILES_A_FOLDER,
    mounts: false,
    run: fill,
    ..WORKLOAD
};

pub const MOUNT: Workload =
    Workload { name: "mount", title: "Mount {} files", needs: Some(&FILL), mounts: true, run: mount, ..FILL };

/// In each part.
fn folders(sizes: &Sizes) -> usize {
    sizes.of(1000)
}

/// The path within a part, and the content.
fn file(scene: &Scene, folder: usize, number: usize) -> (String, Vec<u8>) {
    let path = format!("folder-{folder:04}/file-{number:03}.txt");
    let content = scene.data.bytes(&path, 100);
    (path, content)
}

pub fn fill(scene: &Scene) -> Result<()> {
    let source = scene.data.folder("parts", |source| {
        for folder in 0..folders(&scene.data.sizes) {
            fs::create_dir_all(source.join(format!("part/folder-{folder:04}")))?;
            for (path, content) in (0..FILES_A_FOLDER).map(|number| file(scene, folder, number)) {
                fs::write(source.join("part").join(path), content)?;
            }
            stop_if_interrupted()?;
        }
        Ok(())
    })?;
    scene.timed(|| {
        (0..PARTS).try_for_each(|part| {
            let named = source.join(format!("part-{part}"));
            fs::rename(source.join("part"), &named)?;
            let imported = output(command(scene.volume, "import")?.arg(&source));
            fs::rename(named, source.join("part"))?;
            imported.map(drop)
        })
    })
}

fn mount(scene: &Scene) -> Result<()> {
    scene.note(SECONDS, scene.mount.delay.as_secs_f64());
    scene.note(MOUNTED_MIB, peak_mib(scene.daemon()?)?);
    let (folders, mut rng) = (folders(&scene.data.sizes), scene.data.rng("sample"));
    for part in (0..PARTS).map(|part| scene.path(&format!("part-{part}"))) {
        ensure!(part.read_dir()?.count() == folders, "{part:?} does not hold {folders} folders");
        for _ in 0..100 {
            let (path, content) = file(scene, rng.usize(..folders), rng.usize(..FILES_A_FOLDER));
            let path = part.join(path);
            expect_content(&path, &content)?;
            ensure!(
                path.with_file_name("").read_dir()?.count() == FILES_A_FOLDER,
                "files beside {path:?} are missing"
            );
        }
    }
    Ok(())
}

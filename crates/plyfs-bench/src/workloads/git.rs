//! git on a large tree. The repository has two branches, which differ as two releases of a project do.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::{WORKLOAD, Workload, expect_content};
use crate::data::{Data, Sizes};
use crate::process::output;
use crate::scene::Scene;

const FOLDER: &str = "clone";
const MAIN: &str = "main";
const NEXT: &str = "next";

pub const CLONE: Workload = Workload {
    name: "git-clone",
    title: "`git clone` of {} files",
    count: Sizes::sources,
    programs: &["git"],
    room: |sizes| sizes.room(420, 15_000),
    run: clone,
    verify: Some(|scene| {
        output(git(&scene.path(FOLDER)).arg("fsck"))?;
        expect_branch(scene, MAIN)
    }),
    ..WORKLOAD
};

pub const STATUS: Workload = Workload {
    name: "git-status",
    title: "`git status`",
    needs: Some(&CLONE),
    room: WORKLOAD.room,
    run: status,
    verify: None,
    ..CLONE
};

pub const CHECKOUT: Workload = Workload {
    name: "git-checkout",
    title: "`git checkout`",
    run: |scene| scene.timed(|| output(git(&scene.path(FOLDER)).args(["checkout", "-q", NEXT])).map(drop)),
    verify: Some(|scene| expect_branch(scene, NEXT)),
    ..STATUS
};

/// With none of the caller's settings.
fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("GIT_CONFIG_NOSYSTEM", "1").arg("-C").arg(folder);
    // Or git would read every file again on a system whose inode numbers change with each mount.
    command.args(["-c", "core.checkStat=minimal"]);
    command
}

/// Of every 20 files, the next branch changes 6, and moves and changes one. The first file stays as it is.
fn files<'a>(data: &'a Data, branch: &'a str) -> impl Iterator<Item = (PathBuf, &'a [u8])> {
    data.sources().files.iter().enumerate().map(move |(number, (path, content))| match number % 20 {
        1..=6 if branch == NEXT => (path.clone(), &content[content.len().div_ceil(10)..]),
        7 if branch == NEXT => (path.with_extension("h"), &content[content.len().div_ceil(10)..]),
        _ => (path.clone(), &content[..]),
    })
}

fn make_origin(data: &Data, origin: &Path) -> Result<()> {
    output(git(origin).args(["init", "--bare", "--initial-branch", MAIN]))?;
    let mut import = git(origin);
    import.args(["-c", "pack.compression=1", "fast-import", "--quiet", "--depth=0"]);
    let mut import = import.stdin(Stdio::piped()).spawn()?;
    let mut stream = BufWriter::new(import.stdin.take().context("git takes no input")?);
    for branch in [MAIN, NEXT] {
        writeln!(stream, "commit refs/heads/{branch}\ncommitter A <a@example.org> 0 +0000\ndata 0")?;
        if branch == NEXT {
            writeln!(stream, "from refs/heads/{MAIN}\ndeleteall")?;
        }
        for (path, content) in files(data, branch) {
            writeln!(stream, "M 100644 inline {}\ndata {}", path.display(), content.len())?;
            stream.write_all(content)?;
        }
    }
    drop(stream.into_inner()?);
    ensure!(import.wait()?.success(), "git fast-import failed");
    Ok(())
}

fn clone(scene: &Scene) -> Result<()> {
    let origin = scene.data.folder("origin", |origin| make_origin(scene.data, origin))?;
    // A URL makes git receive and index a pack, as it does over a network.
    let url = format!("file://{}", origin.display());
    scene.timed(|| output(git(&scene.mount.path).args(["clone", "-q", &url, FOLDER])))?;
    // git reads each file that is no older than the index, and a faster system would have more of those.
    let index = File::options().write(true).open(scene.path(FOLDER).join(".git/index"))?;
    Ok(index.set_modified(SystemTime::now() + Duration::from_secs(2))?)
}

/// There is one changed and one new file to find.
fn status(scene: &Scene) -> Result<()> {
    let (root, (path, content)) = (scene.path(FOLDER), &scene.data.sources().files[0]);
    fs::write(root.join(path), [content, &b"more"[..]].concat())?;
    fs::write(root.join("new"), "")?;
    let changes = scene.timed(|| output(git(&root).args(["status", "--porcelain"])))?;
    ensure!(changes == format!(" M {}\n?? new\n", path.display()), "git found other changes: {changes}");
    fs::write(root.join(path), content)?;
    Ok(fs::remove_file(root.join("new"))?)
}

fn expect_branch(scene: &Scene, branch: &str) -> Result<()> {
    let root = scene.path(FOLDER);
    files(scene.data, branch).try_for_each(|(path, content)| expect_content(&root.join(path), content))?;
    let strays = output(git(&root).args(["ls-files", "--others"]))?;
    ensure!(strays.is_empty(), "these files are not of the branch {branch}: {strays}");
    Ok(())
}

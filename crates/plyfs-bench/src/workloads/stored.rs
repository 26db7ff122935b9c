//! Work on a volume in a bucket. A write is timed until it is stored and the daemon has gone.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plyfs_testkit::Proxy;

use super::{Workload, expect_content, file, tree};
use crate::data::MIB;
use crate::process::stop_if_interrupted;
use crate::scene::{Scene, watched};

pub const REQUESTS: &str = "requests";

pub const UPLOAD: Workload = Workload {
    name: "upload",
    title: "Store {} MiB",
    with_unmount: true,
    run: |scene| {
        let large = scene.data.large();
        scene.timed(|| file::write(scene, file::LARGE, large, MIB).and_then(|()| await_uploads(scene)))
    },
    ..file::WRITE
};

pub const DOWNLOAD: Workload = Workload { name: "download", needs: Some(&UPLOAD), ..file::READ };

pub const UNTAR: Workload = Workload {
    name: "untar-stored",
    title: "Untar and store {} files",
    // It would upload one file at a time.
    applies: |volume| volume.subject.system.name != "rclone-stream",
    with_unmount: true,
    run: |scene| {
        let archive = scene.data.archive()?;
        scene.timed(|| tree::untar(&scene.mount.path, &archive).and_then(|()| await_uploads(scene)))
    },
    // Files only, since rclone stores no empty folder.
    verify: Some(|scene| {
        let mut files = scene.data.tree().files.iter();
        files.try_for_each(|(path, content)| expect_content(&scene.mount.path.join(path), content))
    }),
    ..tree::UNTAR
};

/// Apart from the timed runs, which the proxy would slow down.
pub const COUNT: Workload = Workload {
    name: "requests",
    title: "Untar and store {} files",
    applies: |volume| volume.subject.system.is_plyfs(),
    mounts: false,
    run: count_requests,
    verify: Some(|scene| tree::expect_tree(&scene.path(COUNTED), scene.data.tree())),
    ..tree::UNTAR
};

const COUNTED: &str = "counted";

fn count_requests(scene: &Scene) -> Result<()> {
    let (volume, archive) = (scene.volume, scene.data.archive()?);
    let server = volume.server.get().context("it has no server")?;
    let proxy = Proxy::start(server);
    volume.server.set(Some(proxy.address()));
    let before = volume.mounted(|mount| {
        let (before, folder) = (proxy.requests(), mount.path.join(COUNTED));
        std::fs::create_dir(&folder)?;
        watched(mount.daemon_id(), scene.limit, || tree::untar(&folder, &archive)).0?;
        Ok(before)
    });
    volume.server.set(Some(server));
    let requests = proxy.requests() - before?;
    ensure!(requests > 0, "no request went through the proxy");
    scene.note(REQUESTS, requests as f64);
    Ok(())
}

/// `plyfs unmount` waits for what is unsent. rclone's unmount leaves it in the cache, so rclone is asked.
/// Without a cache, its `close` waits.
fn await_uploads(scene: &Scene) -> Result<()> {
    if scene.volume.subject.system.name != "rclone" {
        return Ok(());
    }
    loop {
        // First, since the kernel tells of a closed file a moment after `close` has returned.
        sleep(Duration::from_millis(20));
        stop_if_interrupted()?;
        let (mut control, mut answer) = (UnixStream::connect(scene.volume.path("control"))?, String::new());
        control.write_all(b"POST /vfs/stats HTTP/1.0\r\nContent-Length: 0\r\n\r\n")?;
        control.read_to_string(&mut answer)?;
        if unsent(&answer).with_context(|| format!("rclone answers: {answer}"))? == 0 {
            return Ok(());
        }
    }
}

fn unsent(answer: &str) -> Option<u64> {
    let stats: serde_json::Value = serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()?;
    ["uploadsInProgress", "uploadsQueued"].iter().map(|key| stats["diskCache"][key].as_u64()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_without_the_counts_does_not_mean_that_all_is_sent() {
        let answer = |body| unsent(&format!("HTTP/1.0 200 OK\r\n\r\n{body}"));
        assert_eq!(answer(r#"{"diskCache": {"uploadsInProgress": 4, "uploadsQueued": 9}}"#), Some(13));
        assert_eq!(answer(r#"{"diskCache": {"uploadsInProgress": 0}}"#), None);
        assert_eq!(answer(r#"{"error": "no VFS active"}"#), None);
    }
}

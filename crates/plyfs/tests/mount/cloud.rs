//! Volumes on real S3 and WebDAV servers, behind a proxy that makes them fail.

use std::net::SocketAddr;

use plyfs_testkit::http::{Request, Server};
use plyfs_testkit::{Fault, Proxy, Seaweed, Webdav};

use crate::harness::{Setup, Volume, isolate_this_thread};
use crate::suites::{run_fsx, run_pjdfstest};
use crate::two_devices::work_together;

type Scene = fn(&mut Volume, &Proxy);

fn on_s3(setup: Setup, address: SocketAddr, prefix: &str, patience: &str) -> Volume {
    let environment = [Seaweed::environment(address), vec![("PLYFS_PATIENCE", patience.into())]].concat();
    Volume::at(setup, &format!("s3://{}/{prefix}", Seaweed::BUCKET), environment)
}

/// In one test, since the server takes seconds to start.
#[test]
fn s3() {
    isolate_this_thread();
    let Some(server) = Seaweed::start() else { return };
    let mut volume = on_s3(Setup::shared(), server.address(), "suites", "60");
    volume.inside("chmod 755 .");
    run_pjdfstest(&volume);
    run_fsx(&mut volume, 1, 1000);
    drop(volume);
    work_together(&mut on_s3(Setup::default(), server.address(), "two", "60"), "$STORE");

    let scenes: [(_, _, Scene); 3] =
        [("faults", "4", faults_pass_unnoticed), ("outage", "1", an_outage), ("full", "60", a_full_store)];
    for (prefix, patience, scene) in scenes {
        println!("{prefix}");
        let proxy = Proxy::start(server.address());
        scene(&mut on_s3(Setup::default(), proxy.address(), prefix, patience), &proxy);
    }
}

fn faults_pass_unnoticed(volume: &mut Volume, proxy: &Proxy) {
    for (index, fault) in Fault::PASSING.into_iter().enumerate() {
        proxy.inject_on("PUT", fault);
        volume.inside(&format!("noise 30000{index} > {index}; sync {index}"));
        assert_eq!(proxy.pending(), 0, "{fault:?}");
    }
    volume.kill();
    volume.outside("rm -r .cache");
    volume.mount();
    for (index, fault) in Fault::PASSING.into_iter().enumerate() {
        proxy.inject_on("GET", fault);
        let check = format!("cmp - <(noise 30000{index})");
        volume.outside(&format!(r#"plyfs cat "$STORE" {index} --passphrase-file passphrase | {check}"#));
        volume.inside(&format!("cat {index} | {check}"));
        assert_eq!(proxy.pending(), 0, "{fault:?}");
    }
}

fn an_outage(volume: &mut Volume, proxy: &Proxy) {
    volume.inside("noise 100000 > before; sync before");
    proxy.set_outage(true);
    volume.outside(
        r#"noise 200000 > mount/during; sync mount/during
        exits 4 plyfs status mount > report; grep 'failed, .* unsent' report; grep 'is away' report
        attach "$STORE" other --read-only; cmp other/during <(noise 200000); plyfs unmount other || equal $? 4"#,
    );
    proxy.set_outage(false);
    volume.remount();
    volume.inside("cmp before <(noise 100000); cmp during <(noise 200000)");

    proxy.set_outage(true);
    volume.outside("echo kept > mount/kept; exits 4 plyfs unmount mount --force");
    volume.await_end();
    proxy.set_outage(false);
    volume.outside(
        r#"plyfs sync "$STORE" --passphrase-file passphrase
        equal "$(XDG_STATE_HOME=$PWD/fresh plyfs cat "$STORE" kept --passphrase-file passphrase)" kept"#,
    );
}

fn a_full_store(volume: &mut Volume, proxy: &Proxy) {
    volume.inside("noise 100000 > old; sync old");
    proxy.set_quota(Some(proxy.used() + (10 << 20)));
    volume.inside("fails 'No space left' dd if=/dev/urandom of=fill bs=1M count=200 conv=fsync");
    // What was accepted waits in the spool, and must not keep a deletion from making room.
    volume.outside("fails 'wait on this device' plyfs unmount mount");
    volume.await_end();
    volume.mount();
    volume.inside(
        "cmp old <(noise 100000); cat fill > /dev/null; rm fill; sync .; noise 3000000 > new; sync new",
    );
    volume.unmount();
    volume.outside(r#"plyfs check "$STORE" --passphrase-file passphrase"#);
}

/// A server that has a habit, which `change` gives it.
fn altered(server: &Webdav, change: fn(&mut Request)) -> Server {
    let upstream = server.address();
    Server::start(move |mut request| {
        change(&mut request);
        request.send(upstream).unwrap()
    })
}

#[test]
fn webdav_with_bad_habits_and_a_cache() {
    isolate_this_thread();
    let server = Webdav::start();
    let reencoding =
        altered(&server, |request| request.body.iter_mut().skip(1 << 20).take(1).for_each(|byte| *byte ^= 1));
    let overwriting = altered(&server, |request| {
        let flags = request.headers.iter_mut().filter(|(name, _)| name.eq_ignore_ascii_case("overwrite"));
        flags.for_each(|(_, value)| *value = "T".into());
    });
    let proxy = Proxy::start(overwriting.address());
    let setup = Setup { flags: &["--cache", "cache"], ..Setup::default() };
    let mut volume = Volume::at(setup, &format!("webdav://{}/a/b", proxy.address()), Webdav::environment());
    volume.like_a_plain_folder("chmod 755 .; mkdir folder; noise 5000000 > folder/canary; ln -s folder link");
    volume.outside(
        r#"fails 'already mounted' attach "$STORE" other
        PLYFS_WEBDAV_PASSWORD=wrong fails 'check the credentials' attach "$STORE" other --read-only
        (($(cat cache/*/* | wc -c) >= 5000000)); equal "$(grep -rl canary cache || true)" ''"#,
    );
    let refused = format!("webdav://{}/refused", reencoding.address());
    volume.outside(&format!("fails 'changed a test object' plyfs init {refused} < /dev/null"));
    assert_eq!(server.folder().join("refused").read_dir().unwrap().count(), 0);
    volume.remount();
    let before = proxy.requests_of("GET");
    volume.inside("cmp folder/canary <(noise 5000000)");
    assert_eq!(proxy.requests_of("GET"), before);
}

/// The other store keeps the volume going, and the one that was away catches up.
#[test]
fn a_mirror_goes_on_without_a_server() {
    isolate_this_thread();
    let server = Webdav::start();
    let proxy = Proxy::start(server.address());
    let far = format!("webdav://{}/far", proxy.address());
    // No call may wait that long beside a local copy, however much is unsent.
    let environment = [Webdav::environment(), vec![("PLYFS_PATIENCE", "1h".into())]].concat();
    let mut volume = Volume::at(Setup::default(), &far, environment);
    volume.outside(r#"plyfs store add "$STORE" packed:near --passphrase-file passphrase"#);
    proxy.set_outage(true);
    volume
        .outside("noise 8000000 > mount/file; timeout 25 sync mount/file; fails degraded plyfs status mount");
    volume.unmount();
    volume.outside("attach packed:near mount; echo more > mount/more");
    proxy.set_outage(false);
    volume.outside(
        r#"is_well() { plyfs status mount > report; }
        soon is_well || soon is_well
        plyfs unmount mount; rm -r near"#,
    );
    volume.mount();
    volume.inside("cmp file <(noise 8000000); test -s more");
}

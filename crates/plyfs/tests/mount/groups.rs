//! An erasure code over three servers, each of which can be taken away.

use plyfs_testkit::{Proxy, Webdav};

use crate::harness::{Setup, Volume, isolate_this_thread};
use crate::two_devices::work_together;

/// The URLs are `$A`, `$B` and `$C` in scripts, and the volume is made by the first.
fn coded(server: &Webdav) -> (Volume, [Proxy; 3]) {
    let proxies = [(); 3].map(|()| Proxy::start(server.address()));
    let urls = ["A", "B", "C"].into_iter().zip(&proxies);
    let urls: Vec<_> =
        urls.map(|(name, proxy)| (name, format!("webdav://{}/{name}", proxy.address()))).collect();
    // So that an outage is known soon.
    let environment = [Webdav::environment(), urls.clone(), vec![("PLYFS_PATIENCE", "1".into())]].concat();
    (Volume::spread(Setup::default(), &urls[0].1, environment, r#"--erasure "$A" "$B" "$C""#), proxies)
}

#[test]
fn two_devices_write_at_once() {
    isolate_this_thread();
    let server = Webdav::start();
    let (mut volume, _proxies) = coded(&server);
    work_together(&mut volume, "$C");
}

#[test]
fn it_works_offline_and_opens_by_a_url_that_is_away() {
    isolate_this_thread();
    let server = Webdav::start();
    let (mut volume, [a, b, _c]) = coded(&server);
    let run = |volume: &Volume, script: &str| {
        let tools = r#"export PLYFS_PATIENCE=0.2; ply() { plyfs "$@" --passphrase-file passphrase; }"#;
        volume.outside(&format!("{tools}\n{script}"))
    };
    run(&volume, "noise 300000 > large; cp large mount; sync mount/large; plyfs offline add mount/large");
    a.set_outage(true);
    run(
        &volume,
        r#"echo one > mount/one; sync mount/one; equal "$(HOME=$SANDBOX/other ply cat "$C" one)" one
        exits 4 plyfs status mount > report; grep 'degraded: `store-1`' report"#,
    );
    b.set_outage(true);
    run(
        &volume,
        r#"echo two > mount/two; sync mount/two
        exits 4 plyfs status mount > report; grep '`pieces` is away; changes wait' report
        exits 4 plyfs unmount mount"#,
    );
    volume.await_end();
    run(
        &volume,
        r#"attach "$A" mount; cmp large mount/large; echo three > mount/three; exits 4 plyfs unmount mount
        HOME=$SANDBOX/other fails 'too few stores' ply check "$C""#,
    );
    b.set_outage(false);
    run(
        &volume,
        r#"ply sync "$A"; equal "$(HOME=$SANDBOX/other ply cat "$B" three)" three
        echo another > new; ply passwd "$B" --new-passphrase-file new --kdf cheap
        fails 'cannot open' ply ls "$A"; mv new passphrase"#,
    );
    a.set_outage(false);
    run(&volume, r#"PLYFS_PATIENCE=30; ply sync "$B"; ply check "$A"; equal "$(ply cat "$A" two)" two"#);
}

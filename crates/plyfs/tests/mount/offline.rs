//! What a device keeps of a volume: the spool, the cache and the memory of commits. The server is a real one.

use plyfs_testkit::{Fault, Line, Proxy, Webdav};

use crate::harness::{Setup, Volume, isolate_this_thread};

/// What the scripts here may use beside the prelude.
const TOOLS: &str = r#"
    ply() { plyfs "$@" --passphrase-file passphrase; }
    other() { mkdir -p other; HOME=$SANDBOX/other "$@"; }
    # A field of the tree in `status --json`.
    field() {
        { plyfs status mount --json 2> /dev/null || true; } | python3 -c 'import json, sys
print(json.dumps(json.load(sys.stdin)["mounts"][0]["stack"]["store"]["objects"][sys.argv[1]]))' "$1"
    }
    is_sent() { equal "$(field unsent_bytes)" 0; }
    shelf() { echo .local/state/plyfs/stores/*; }
    traces() { find .local .cache -type f 2> /dev/null || true; }
"#;

struct Cloud {
    volume: Volume,
    proxy: Proxy,
    server: Webdav,
    is_away: bool,
}

impl Cloud {
    fn new() -> Self {
        isolate_this_thread();
        let server = Webdav::start();
        let proxy = Proxy::start(server.address());
        // So that the daemon knows of an outage soon.
        let environment = [Webdav::environment(), vec![("PLYFS_PATIENCE", "1".into())]].concat();
        let volume = Volume::at(Setup::default(), &format!("webdav://{}/v", proxy.address()), environment);
        Self { volume, proxy, server, is_away: false }
    }

    fn set_away(&mut self, is_away: bool) {
        self.is_away = is_away;
        self.proxy.set_outage(is_away);
    }

    #[track_caller]
    fn run(&self, script: &str) {
        let (objects, patience) = (self.server.folder().join("v"), if self.is_away { 0.1 } else { 30. });
        run(&self.volume, &format!("objects={objects:?} PLYFS_PATIENCE={patience}\n{script}"));
    }

    /// Unmounts a volume whose changes are in the spool.
    #[track_caller]
    fn leave_waiting(&mut self) {
        self.run("exits 4 plyfs unmount mount 2> said; grep 'wait on this device' said");
        self.volume.await_end();
    }
}

#[track_caller]
fn run(volume: &Volume, script: &str) {
    volume.outside(&format!("{TOOLS}\n{script}"));
}

#[test]
fn a_volume_mounts_and_takes_changes_while_its_store_is_away() {
    let mut cloud = Cloud::new();
    cloud.run(
        r#"mkdir -p in/kept/deep; noise 300000 > in/kept/deep/canary; noise 200000 | tac > in/read
        other ply import "$STORE" in; seq 50000 > in/cold
        other ply import "$STORE" in
        plyfs sync mount; cmp mount/read in/read; seq 999 > mount/written
        plyfs offline add mount/kept; equal "$(plyfs offline list mount)" "$MOUNT/kept"
        mkdir -p more/kept; seq 7777 > more/kept/later; other ply import "$STORE" more"#,
    );
    cloud.volume.unmount();
    cloud.run(r#"ply sync "$STORE""#);

    cloud.set_away(true);
    cloud.run(
        r#"fails 'has not used a volume there' plyfs ls "$STORE" <<< 'another passphrase'
        HOME=$SANDBOX/stranger fails 'check the URL and the network' ply ls "$STORE"
        fails 'check the URL and the network' ply check "$STORE"
        exits 1 ply sync "$STORE"
        ply cat "$STORE" read | cmp - in/read"#,
    );
    // With no change made, nothing waits.
    cloud.volume.mount();
    cloud.volume.remount();
    cloud.run(
        r#"diff -r mount/kept/deep in/kept/deep; cmp mount/kept/later more/kept/later
        cmp mount/read in/read; cmp mount/written <(seq 999)
        fails 'Input/output error' cat mount/cold
        fails 'not all of it is here' plyfs offline add mount/cold; plyfs offline list mount | grep 'cold.*to fetch'
        plyfs offline remove mount/cold; fails 'is not marked' plyfs offline remove mount/cold
        yes canary | head -c 500000 > mount/new || true; echo more >> mount/read; mv mount/cold mount/moved; sync mount/new
        equal "$(field offline)" true; (($(field spooled_bytes) > 0 && $(field last_reached) > $(date +%s) - 300))
        exits 4 plyfs status mount > report; grep 'in the spool, last reached' report; grep 'is away' report
        exits 4 plyfs sync mount"#,
    );
    cloud.leave_waiting();
    cloud.run(
        r#"mkdir last; echo imported > last/imported
        exits 4 ply import "$STORE" last; exits 4 ply sync "$STORE"
        equal "$(grep -rlE 'canary|kept|imported' .local .cache || true)" ''"#,
    );

    cloud.set_away(false);
    cloud.run(
        r#"ply sync "$STORE"; equal "$(ls "$(shelf)/spool")" ''
        other ply export "$STORE" out; other ply check "$STORE"
        cmp out/moved in/cold; cmp out/read <(cat in/read; echo more); test -s out/imported
        cmp out/new <(yes canary | head -c 500000)"#,
    );
}

#[test]
fn neither_a_shutdown_nor_a_kill_in_an_outage_drops_what_was_promised() {
    let mut cloud = Cloud::new();
    cloud.set_away(true);
    cloud.run("noise 3000000 > mount/closed");
    cloud.volume.signal("TERM");
    cloud.volume.await_end();
    cloud.volume.mount();
    cloud.run("cmp mount/closed <(noise 3000000); seq 1000 > mount/synced; sync mount/synced");
    cloud.volume.kill();

    cloud.volume.mount();
    cloud.set_away(false);
    cloud.run(
        r#"soon is_sent; other ply export "$STORE" out
        cmp out/closed <(noise 3000000); cmp out/synced <(seq 1000)"#,
    );
}

#[test]
fn a_shutdown_on_a_thin_line_spools_what_is_on_its_way() {
    let mut cloud = Cloud::new();
    cloud.volume.unmount();
    let line = Line::thin(cloud.server.address(), 1.5e6);
    for (name, end) in [("signalled", "kill $daemon"), ("unmounted", "umount mount; kill $daemon")] {
        cloud.run(&format!(
            r#"PLYFS_PATIENCE= plyfs mount webdav://{}/v mount --foreground --passphrase-file passphrase 2> thin.log &
            daemon=$!; trap 'kill -9 $daemon 2> /dev/null || true' EXIT
            soon mountpoint -q mount; {{ noise 8M; noise 4M; }} > mount/{name}; {end}
            has_commit() {{ ls "$(shelf)/spool" | grep -q new-log; }}
            soon has_commit; kill -9 $daemon; wait
            ply sync "$STORE"; other ply cat "$STORE" {name} | cmp - <(noise 8M; noise 4M)"#,
            line.address()
        ));
    }
}

#[test]
fn a_damaged_or_foreign_spool_is_reported_and_kept() {
    let mut cloud = Cloud::new();
    cloud.set_away(true);
    cloud.run(
        r#"echo first > mount/first; sync mount/first; ls "$(shelf)/spool" > before
        echo second > mount/second; sync mount/second"#,
    );
    cloud.leave_waiting();
    cloud.set_away(false);
    cloud.run(
        r#"cd "$(shelf)/spool"; commit=$(ls | grep -vxFf "$SANDBOX/before" | grep -m1 -- -log-)
        printf rotten | dd of="$commit" seek=100 bs=1 conv=notrunc; cp "$commit" "$SANDBOX/rotten"
        echo theirs > "9000000000000000-new-log-$(printf %064d 7)""#,
    );
    cloud.volume.mount();
    cloud.run(
        r#"grep 'spool was damaged' daemon.log; plyfs status mount | grep "not this volume's"
        equal "$(ls mount)" first; equal "$(cat "$(shelf)"/spool.kept/*-foreign/*)" theirs
        cksum "$(shelf)"/spool.kept/*-damaged/* | grep "^$(cksum < rotten)"
        echo third > mount/third"#,
    );
    cloud.volume.unmount();
    cloud.run(r#"equal "$(other ply ls "$STORE" | xargs)" 'first third'; other ply check "$STORE""#);
}

#[test]
fn a_full_spool_and_a_full_store_refuse_writes_and_lose_nothing() {
    let mut cloud = Cloud::new();
    cloud.volume.unmount();
    cloud.run("rm -r .local/state; mkdir .local/state; mount -t tmpfs -o size=256M state .local/state");
    cloud.run("fallocate -l 112M .local/state/others");
    cloud.volume.mount();
    cloud.set_away(true);
    // Each file that was closed without an error is noted.
    let fill = r#"noise 0
        for index in {1..100}; do
            { echo $index; noise 2000000; } > piece; cp piece "mount/$1$index" 2> said || break; cp piece "plain/$1$index"
        done
        grep 'No space left' said; rm -f "mount/$1$index"; ((index > 3))"#;
    cloud.run(&format!("set away; {fill}; (($(df --output=avail .local/state | tail -1) > 50000))"));
    cloud.leave_waiting();

    cloud.set_away(false);
    cloud.volume.mount();
    cloud.run("plyfs sync mount");
    cloud.proxy.set_quota(Some(cloud.proxy.used() + (9 << 20)));
    cloud.run(&format!("set full; {fill}; equal $(field offline) false"));
    cloud.run("plyfs unmount mount || equal $? 4");
    cloud.volume.await_end();
    cloud.proxy.set_quota(None);
    cloud.run(r#"ply sync "$STORE"; other ply export "$STORE" out; diff -r plain out; umount .local/state"#);
}

#[test]
fn the_cache_is_bounded_and_no_check_reads_it() {
    let mut cloud = Cloud::new();
    cloud.volume.set_flags(&["--cache-size", "1M"]);
    cloud.volume.remount();
    cloud.run(
        r#"noise 3000000 > mount/marked; sync mount/marked; plyfs offline add mount/marked
        noise 6000000 | tail -c 3000000 > mount/other; sync mount/other"#,
    );
    cloud.volume.remount();
    cloud.run(
        r#"cached() { find .cache -type f "$@" -exec cat {} + | wc -c; }
        cat mount/* > /dev/null
        (($(cached ! -name '*.pinned') <= 1 << 20 && $(cached -name '*.pinned') >= 3000000))
        find "$objects" -maxdepth 1 -type f -size +1000k -delete
        cmp mount/marked <(noise 3000000); exits 3 plyfs check mount > report; grep 'damage: marked' report"#,
    );
    cloud.volume.unmount();
    cloud.run(
        r#"ply cat "$STORE" marked | cmp - <(noise 3000000)
        exits 3 ply check "$STORE" > report; grep 'damage: marked' report"#,
    );
    cloud.volume.mount();
    cloud.run(
        r#"rm mount/marked; plyfs offline list mount | grep 'marked  (gone)'; plyfs offline remove mount/marked
        (($(find .cache -type f -exec cat {} + | wc -c) <= 1 << 20))"#,
    );
}

#[test]
fn fsync_can_wait_for_the_spool_alone() {
    let mut cloud = Cloud::new();
    cloud.volume.set_flags(&["--fsync", "spool"]);
    cloud.volume.remount();
    cloud.run("echo first > mount/first; sync mount/first; soon is_sent");
    // The store refuses the upload, which an fsync that waited for it would report.
    (0..20).for_each(|_| cloud.proxy.inject_on("PUT", Fault::Status(507)));
    cloud.run("echo second > mount/second; sync mount/second; (($(field spooled_bytes) > 0))");
    cloud.volume.kill();
    cloud.run(
        r#"equal "$(other ply ls "$STORE")" first
        for _ in {1..20}; do ply sync "$STORE" && break; done
        equal "$(other ply cat "$STORE" second)" second"#,
    );
}

#[test]
fn a_rollback_is_refused_until_it_is_accepted() {
    let mut cloud = Cloud::new();
    cloud.run("echo old > mount/file");
    cloud.volume.unmount();
    cloud.run(r#"cp -a "$objects" older"#);
    cloud.volume.mount();
    cloud.run("echo new > mount/file");
    cloud.volume.unmount();
    // The server caches its listings, so the objects go back by way of it.
    cloud.run(
        r#"password=$(rclone obscure "$PLYFS_WEBDAV_PASSWORD")
        rclone sync older :webdav: --config= --ignore-times --webdav-url "${STORE/webdav/http}" \
            --webdav-user "$PLYFS_WEBDAV_USER" --webdav-pass="$password"
        fails 'rolled back' ply cat "$STORE" file; fails 'rolled back' attach "$STORE" mount
        exits 3 ply check "$STORE"; fails --degraded ply check "$STORE" --repair
        equal "$(ply cat "$STORE" file --degraded)" old; fails 'rolled back' ply ls "$STORE""#,
    );
    cloud.set_away(true);
    cloud.run(r#"equal "$(ply cat "$STORE" file)" new"#);
    cloud.set_away(false);
    cloud.run(r#"ply sync "$STORE" --degraded; equal "$(ply cat "$STORE" file)" old; ply check "$STORE""#);
}

#[test]
fn stores_of_an_erasure_code_may_go_back_only_if_the_others_can_resync_them() {
    run(
        &Volume::new(),
        r#"ply init vault --erasure packed:a packed:b packed:c --kdf cheap > /dev/null; mkdir in older
        echo old > in/old; ply import vault in; cp -a a b c older; echo new > in/new; ply import vault in
        go_back() { for store; do rm -r "$store"; cp -a "older/$store" .; done; }
        go_back a; ply sync vault; ply check vault; equal "$(ply cat vault new)" new
        go_back a b c; fails 'rolled back' ply ls vault; equal "$(ply ls vault --degraded)" old"#,
    );
}

#[test]
fn a_deniable_volume_leaves_nothing_and_outlasts_an_outage_in_memory() {
    let mut cloud = Cloud::new();
    cloud.run(r#"echo first > mount/first; plyfs deniable mount on; test -n "$(traces)""#);
    cloud.set_away(true);
    cloud.run("echo spooled > mount/spooled");
    cloud.leave_waiting();
    cloud.set_away(false);
    cloud.run(
        r#"ply deniable "$STORE" on 2> said; grep 'has not taken yet' said
        ply sync "$STORE"; equal "$(traces)" ''"#,
    );

    cloud.volume.mount();
    cloud.run(
        "fails deniable plyfs offline add mount/first; test -s mount/spooled; echo accepted > mount/accepted",
    );
    cloud.set_away(true);
    cloud.run(
        r#"fails 'Input/output error' sync mount/accepted
        fails 'Input/output error' cp passphrase mount/refused
        fails 'stays mounted' plyfs unmount mount
        fails 'it is busy' plyfs unmount mount --force 3< mount; umount mount"#,
    );
    cloud.run("soon grep 'holds changes in memory' daemon.log");
    ["TERM", "INT", "HUP", "QUIT", "USR1"].into_iter().for_each(|signal| cloud.volume.signal(signal));
    cloud.set_away(false);
    cloud.volume.await_end();
    cloud.run(r#"equal "$(ply cat "$STORE" accepted)" accepted; equal "$(traces)" ''"#);

    // Only `--force` gives it up.
    cloud.run(r#"PLYFS_PATIENCE=1 attach "$STORE" mount; echo lost > mount/lost"#);
    cloud.set_away(true);
    cloud.run("fails 'not all of' plyfs unmount mount --force");
    cloud.set_away(false);
    cloud.run(r#"fails 'cannot find' ply cat "$STORE" lost"#);
}

#[test]
fn without_a_state_folder_a_volume_acts_like_a_deniable_one_and_says_so() {
    let mut cloud = Cloud::new();
    cloud.volume.unmount();
    cloud.run("rm -r .local .cache; touch .local");
    cloud.volume.mount();
    cloud.run(
        "grep 'keeps nothing of' daemon.log; equal $(field has_spool) false; echo accepted > mount/accepted",
    );
    cloud.set_away(true);
    cloud.run("fails 'stays mounted' plyfs unmount mount");
    cloud.set_away(false);
    cloud.volume.remount();
    cloud.run("test -s mount/accepted; test ! -e .cache");
}

#[test]
fn status_names_conflicts_and_counts_the_commits_that_wait() {
    let mut volume = Volume::packed();
    run(&volume, "echo base > mount/file");
    volume.unmount();
    run(
        &volume,
        r#"cp -a store copy; other attach packed:copy mount
        echo theirs > mount/file; sync mount/file; ls copy/log > before
        echo late > mount/late; sync mount/late; ls copy/log | grep -vxFf before > late
        echo later > mount/later; sync mount/later; cp -a copy arrived; other plyfs unmount mount"#,
    );
    volume.mount();
    run(
        &volume,
        r#"echo mine > mount/file; sync mount/file
        rsync -a --ignore-existing --exclude-from late arrived/ store/; plyfs sync mount
        (($(field waiting_commits) > 0)); test ! -e mount/later; equal "$(field conflict_count)" 1
        plyfs status mount > report; grep 'lacks a commit' report; grep '^conflict: .*file' report
        rsync -a --ignore-existing arrived/ store/; plyfs sync mount
        equal "$(field waiting_commits)" 0; test -s mount/later"#,
    );
}

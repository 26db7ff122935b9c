//! Two devices that write to one volume at once: through a real server, or through a real sync client.

use plyfs_testkit::{Syncthings, Webdav};

use crate::harness::{Setup, Volume, isolate_this_thread};

/// `there COMMAND...` runs it as the second device. `in_time` is `soon`, with a sync client's delays allowed for.
const WORDS: &str = r#"
    there() { XDG_STATE_HOME=$SANDBOX/there/state XDG_CACHE_HOME=$SANDBOX/there/cache "$@"; }
    in_time() {
        [[ $STORE == packed:* ]] && { soon "$@" || soon "$@"; } 2> /dev/null && return
        soon "$@"
    }
"#;

/// The second device finds the volume at `url`.
pub fn work_together(volume: &mut Volume, url: &str) {
    volume.outside(&format!(
        r#"{WORDS}
        noise 8000000 > large; seq 9000 > small
        in_time there attach "{url}" second
        trap 'fusermount3 -uz second 2> /dev/null || true' EXIT

        # Two new folders of one name become one.
        mkdir -p mount/folder second/folder
        cp large mount/folder/large; cp small second/folder/small; echo first > mount/held; echo old > mount/both
        sync mount/held mount/both mount/folder/large second/folder/small
        in_time cmp large second/folder/large; in_time cmp small mount/folder/small
        in_time grep -q old second/both; in_time grep -q first second/held

        # A reader that never opens the file again, and a change that keeps its size.
        exec 3< second/held
        holds() {{ equal "$(python3 -c 'import os; print(os.pread(3, 99, 0).decode())')" "$1"; }}
        holds first
        echo later | dd of=mount/held conv=notrunc,fsync status=none
        mv second/folder/small second/moved; rm second/folder/large; sync second
        # Each changes the file before the other has stored its change. Both versions stay, under the same names.
        echo one > mount/both; echo two > second/both; sync mount/both second/both
        in_time holds later
        exec 3<&-
        in_time cmp small mount/moved; in_time test ! -e mount/folder/large
        has_both() {{ equal "$(sort "$1"/both* | xargs)" 'one two'; }}
        in_time has_both mount; in_time has_both second
        in_time same_trees mount second
        plyfs status mount > report || true; grep -i conflict report
        there plyfs unmount second"#
    ));
    volume.remount();
    volume.inside(
        "cmp moved ../small; equal $(sort both* | tr -d '\\n') onetwo; equal $(cat held) later; rmdir folder",
    );
    volume.unmount();
    volume.outside(r#"plyfs check "$STORE" --passphrase-file passphrase"#);
}

#[test]
fn on_webdav() {
    isolate_this_thread();
    let server = Webdav::start();
    let url = format!("webdav://{}/volume", server.address());
    work_together(&mut Volume::at(Setup::default(), &url, Webdav::environment()), &url);
}

#[test]
fn between_two_syncthings() {
    let mut volume = Volume::packed();
    volume.outside("mkdir synced");
    let _pair = Syncthings::start([&volume.beside("store"), &volume.beside("synced")]);
    work_together(&mut volume, "packed:synced");
}

//! A check of a mounted volume: its exit statuses, what it reads, and how it gives way.

use crate::scene::Scene;

/// `stall FLAG...` starts a check of `mnt` that cannot end, since nobody reads its findings. `finish` reads them, and
/// gives its exit status.
const STALLING: &str = r#"
    make_volume; (cd vault; touch stranger-{1..3000}); ply mount vault mnt; daemon=$(daemon_of mnt)
    # Threads come and go while they are listed.
    thread() { (grep -lsx "$1" /proc/"$daemon"/task/*/comm || true) | cut -d/ -f5; }
    has_ended() { equal "$(thread plyfs-check; thread plyfs-idle)" ''; }
    stall() {
        rm -f pipe; mkfifo pipe; "$PLYFS" check mnt "$@" > pipe 2> said &
        exec 3< pipe; read -r _ <&3
    }
    finish() { cat <&3 > /dev/null; wait $!; }
"#;

fn stalling(script: &str) {
    Scene::empty().script(&[STALLING, script].concat());
}

#[test]
fn the_report_is_the_same_mounted_or_not() {
    let file = "deep/er/large";
    for (flags, place) in
        [("", file), ("--mirror vault b", file), ("--erasure vault b c", "\\."), ("--split vault b", file)]
    {
        Scene::empty().script(&format!(
            r#"make_volume {flags}; touch vault/stranger
            printf 'spoilt!!' | dd of="$(bulk vault)" bs=1 seek=9000 conv=notrunc status=none
            status 3 ply check vault > offline; ply mount vault mnt
            status 3 ply check vault > by-volume; status 3 "$PLYFS" check mnt > by-mount
            diff <(sort offline) <(sort by-volume); diff by-volume by-mount
            status 12 by new check vault
            "$PLYFS" check mnt --repair > said; grep '^repaired: {place}: ' said; "$PLYFS" check mnt"#
        ));
    }
}

#[test]
fn a_missing_store_gives_status_4_and_holds_repairs_back() {
    for flags in ["--mirror vault b", "--erasure vault b c"] {
        Scene::empty().script(&format!(
            r#"make_volume {flags}; mv b away
            status 4 ply check vault 2> said; grep '^warning: no damage was found.*is missing' said
            status 4 ply check vault --repair --json > report; grep '"degraded": true' report
            ply mount vault mnt; status 4 "$PLYFS" check mnt; status 4 ply check vault --repair
            echo more | tee in/more > mnt/more
            file=$(bulk vault)
            printf 'spoilt!!' | dd of="$file" bs=1 seek=9000 conv=notrunc status=none; before=$(cksum < "$file")
            status 3 "$PLYFS" check mnt --repair 2> said; grep 'may have the good bytes' said
            equal "$(cksum < "$file")" "$before""#
        ));
        Scene::empty().script(&format!(
            r#"make_volume {flags}; mv b away; ply mount vault mnt; echo more | tee in/more > mnt/more
            mv away b; "$PLYFS" check mnt --repair; "$PLYFS" unmount mnt; without vault whole b"#
        ));
    }
}

#[test]
fn a_dead_mount_gives_status_4() {
    Scene::empty().script(
        r#"make_volume; ply mount vault mnt; kill_daemon
        status 4 "$PLYFS" check mnt 2> said; grep 'has died; nothing was checked' said
        status 4 "$PLYFS" check mnt --json > report; grep '"notices": 1' report
        status 4 ply check vault > said; grep '^checked 5 entries' said
        spoil 300000 9000; status 3 ply check vault"#,
    );
}

#[test]
fn a_mount_that_cannot_do_it_says_why() {
    Scene::empty().script(
        r#"make_volume; spoil 300000 9000; before=$(manifest vault)
        ply mount vault mnt --read-only; status 3 "$PLYFS" check mnt
        fails 'mounted read-only' "$PLYFS" check mnt --repair; fails 'mounted read-only' ply check vault --repair
        status 2 "$PLYFS" check mnt --remember seen
        "$PLYFS" unmount mnt; "$PLYFS" mount vault mnt --locked
        fails 'has no key' "$PLYFS" check mnt --repair
        "$PLYFS" unmount mnt; equal "$(manifest vault)" "$before"

        chmod 755 .; install -m 755 "$PLYFS" binary; ply mount vault mnt --allow-other
        fails "another user's" as 1001 ./binary check mnt"#,
    );
}

#[test]
fn a_volume_that_is_mounted_on_itself_is_checked() {
    Scene::empty()
        .script(r#"make_volume; ply mount vault vault; says 'checked 5 entries' "$PLYFS" check vault"#);
}

#[test]
fn it_runs_at_low_priority_and_ends_with_its_command() {
    stalling(
        r#"stall; idle=$(thread plyfs-idle)
        equal "$(ionice -p "$idle")" idle; equal "$(cut -d' ' -f19 /proc/"$daemon"/task/"$idle"/stat)" 19
        # The thread that takes locks has no lower priority than those that wait for them.
        equal "$(cut -d' ' -f19 /proc/"$daemon"/task/"$(thread plyfs-check)"/stat)" "$(nice)"
        fails 'another check' "$PLYFS" check mnt
        "$PLYFS" status mnt; echo more > mnt/more
        kill $!; status 143 finish; soon has_ended
        "$PLYFS" check mnt > /dev/null"#,
    );
}

#[test]
fn it_gives_way_to_a_remount_the_removal_of_a_key_and_an_unmount() {
    stalling(
        r#"stall --repair; "$PLYFS" mount vault mnt -o remount,ro; status 1 finish; grep 'became read-only' said
        fails 'mounted read-only' "$PLYFS" check mnt --repair; "$PLYFS" mount vault mnt -o remount,rw
        stall; "$PLYFS" key flush mnt; status 1 finish; grep 'a key was removed' said
        ply key add mnt; stall --repair; "$PLYFS" unmount mnt; status 1 finish; grep 'unmounted' said"#,
    );
}

#[test]
fn repaired_names_and_lengths_show_at_once() {
    Scene::empty().script(
        r#"make_volume; ply mount vault mnt; exec 3< mnt/deep/er/large; cmp - in/deep/er/large <&3
        truncate -s 8192 "$(stored_of_size 300000)"; ln -sfn AAAA "$(find vault -type l)"
        mv "$(find vault -maxdepth 1 -type f -size 4102c)" "vault/$(printf 'a%.0s' {1..64})"; ls -l mnt || true
        "$PLYFS" check mnt --repair
        equal "$(stat -L -c %s /dev/fd/3)" 8080; cmp mnt/deep/er/large <(head -c 8080 in/deep/er/large)
        equal "$(cat mnt/recovered-*)" canary; test ! -L mnt/link"#,
    );
}

#[test]
fn a_writer_keeps_a_file_whose_header_is_lost() {
    Scene::empty().script(
        r#"make_volume; ply mount vault mnt; exec 3>> mnt/deep/er/large
        noise 4096 | dd of="$(stored_of_size 300000)" conv=notrunc status=none
        "$PLYFS" check mnt --repair; echo more | tee -a in/deep/er/large >&3
        cmp -i 4016 mnt/deep/er/large in/deep/er/large"#,
    );
}

#[test]
fn a_folder_that_a_store_has_lost_is_restored() {
    // The objects of an erasure code are written again by the mount itself, sooner or later.
    for (flags, look) in
        [("--mirror a b", r#"status 3 "$PLYFS" check mnt"#), ("--erasure a b c", "diff -r in mnt")]
    {
        Scene::empty().script(&format!(
            r#"make_volume {flags}; ply mount vault mnt; diff -r in mnt
            find a -mindepth 1 -maxdepth 1 -type d ! -name .plyfs -exec rm -r {{}} +
            {look}; "$PLYFS" check mnt --repair; "$PLYFS" check mnt
            echo more | tee -a in/deep/er/large >> mnt/deep/er/large
            "$PLYFS" unmount mnt; ply check vault; without b whole vault"#
        ));
    }
}

#[test]
fn the_entries_of_a_key_that_is_newer_than_the_mount_are_left_alone() {
    Scene::empty().script(
        r#"make_volume; ply mount vault mnt; cp -a vault other
        ply key new other --new-passphrase-file new --kdf cheap; mkdir theirs; echo kept > theirs/file
        by new import other theirs; cp -au other/. vault
        says 'the mount lacks the key' "$PLYFS" check mnt --repair
        "$PLYFS" unmount mnt; equal "$(by new cat vault file)" kept"#,
    );
}

#[test]
fn no_cache_stands_in_for_an_object_store() {
    for flags in ["", "--cache cache"] {
        Scene::empty().script(&format!(
            r#"ply init album:store --kdf cheap; ls store/* > before; noise 2000000 > in/large; ply import album:store in
            ply mount album:store mnt {flags}; diff -r in mnt; "$PLYFS" check mnt
            pack=$(find store -type f -size +1500k | grep -vxFf before); mv "$pack" pack
            status 3 ply check album:store > said; grep '^damage: large: ' said
            mv pack "$pack"; "$PLYFS" check mnt"#
        ));
    }
}

#[test]
fn a_lost_commit_is_written_again_from_memory() {
    Scene::empty().script(
        r#"make_at packed:store; ply mount packed:store mnt; ls store/log > before
        mkdir in/new mnt/new; sync mnt; ls store/log > after; mkdir in/newer mnt/newer; sync mnt
        (cd store/log; comm -13 ../../before ../../after | xargs rm)
        status 3 "$PLYFS" check mnt > said; grep 'a commit is unusable' said
        "$PLYFS" check mnt --repair; kill_daemon; whole packed:store"#,
    );
}

//! What a device remembers of a mirror, and how it tells of one that is degraded.

use crate::scene::Scene;

/// `b` has `note` as `canary`, and only `a` has it as `new`.
const B_IS_STALE: &str = "make_volume --mirror a b; without b session 'printf new > note'";

fn with_stale_store(script: &str) {
    Scene::empty().script(&format!("{B_IS_STALE}\n{script}"));
}

#[test]
fn a_lone_stale_store_is_refused_by_every_command() {
    with_stale_store(
        r#"mv a away; before=$(manifest b)
        for command in 'cat vault note' 'ls b' 'export vault out' 'import vault in' 'check vault' 'mount vault mnt' \
                       'store add vault c'; do
          fails 'add --degraded' ply $command
        done
        equal "$(manifest b)" "$before"
        equal "$(ply cat vault note --degraded)" canary
        session 'equal "$(cat note)" canary' --read-only -o degraded
        ln -s "$PLYFS" mount.plyfs; ./mount.plyfs vault mnt -o ro,degraded,passphrase_file=pw; "$PLYFS" unmount mnt
        fails 'add --degraded' ply cat vault note
        elsewhere says 'warning: the volume is degraded' ply cat b note
        mv away a; equal "$(ply cat vault note)" new"#,
    );
}

#[test]
fn prefer_accepts_a_stale_store_for_good() {
    with_stale_store(
        r#"rm -r a; ply store prefer vault b
        equal "$(ply cat vault note)" canary
        ply store replace vault a a; without 'vault b' whole a"#,
    );
}

#[test]
fn every_command_warns_of_a_degraded_volume() {
    with_stale_store(
        r#"mv b away
        for command in 'cat vault note' 'ls vault' 'export vault out' 'import vault out' 'store add vault c'; do
          says "warning: the volume is degraded: \`store-2\` at $PWD/b is missing" ply $command
        done
        ply mount vault mnt; warns '; last current 2' "$PLYFS" status mnt; warns '"last_current": 1' "$PLYFS" status mnt --json
        mv away b; healthy; "$PLYFS" status mnt
        kill_daemon; warns dead "$PLYFS" status mnt"#,
    );
}

#[test]
fn of_folders_of_files_only_a_mirror_leaves_state() {
    Scene::empty().script(
        r#"make_at one; make_at coded --erasure x y z --deniable; make_at packed:p --mirror packed:p packed:q --deniable
        without q ply import packed:p in; test ! -e state
        echo "'../a/\u00e9 $(printf %0300d 0)' = { kind = 'mirror', over = ['a', 'b'] }
              a = { kind = 'folder', path = '../a' }
              b = { kind = 'folder', path = '../b' }" > stack
        make_volume --stack stack; without b session 'printf new > note'
        without a fails 'add --degraded' ply ls vault
        equal "$(find state -type f | wc -l)" 1; equal "$(find state -perm /077)" ''"#,
    );
}

#[test]
fn a_state_folder_that_cannot_be_used_is_told_of_once() {
    with_stale_store(
        r#"for place in pw/state a/state mnt/state; do
          XDG_STATE_HOME=$PWD/$place "$PLYFS" mount vault mnt --foreground --passphrase-file pw 2> log &
          soon mountpoint -q mnt; healthy; both "echo $place > one; sync one"; "$PLYFS" unmount mnt; wait $!
          equal "$(grep -c 'cannot remember' log)" 1; test ! -e $place
        done"#,
    );
}

#[test]
fn a_mount_may_hide_the_state_folder() {
    Scene::empty().script(
        r#"export XDG_STATE_HOME=$PWD/mnt/state; mkdir -p mnt/state/plyfs; make_volume --mirror a b
        without b session 'printf new > note; test ! -e state' -o nonempty
        without a fails 'add --degraded' ply ls vault"#,
    );
}

#[test]
fn root_leaves_nothing_in_a_users_home() {
    Scene::empty().script(
        r#"mkdir user root; chown 1234 user; unset XDG_STATE_HOME; export HOME=$PWD/user
        echo "root:x:0:0::$PWD/root:/bin/sh" > passwd
        ply() { unshare -m sh -c 'mount --bind passwd /etc/passwd && exec "$@"' sh "$PLYFS" "$@" --passphrase-file pw; }
        make_volume --mirror a b; echo more > in/more; without b ply import vault in
        without a fails 'add --degraded' ply ls vault
        equal "$(ls -A user)" ''; test -d root/.local/state/plyfs/volumes"#,
    );
}

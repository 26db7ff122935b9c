//! Erasure codes, splits and mirrors of URLs: stores that hold the objects of one tree.

use crate::scene::Scene;

/// `stack FOLDERS LINE...` writes the file `stack`, with a folder ply for each of FOLDERS.
const STACK: &str = r#"stack() {
    printf '%s\n' "${@:2}" > stack
    for name in $1; do echo "$name = { kind = 'folder', path = '$PWD/$name' }" >> stack; done
}
"#;

fn run(script: &str) {
    Scene::empty().script(&[STACK, script].concat());
}

#[test]
fn a_split_survives_two_sync_clients_that_lag() {
    run(r#"echo "shares = { kind = 'split', over = ['a', 'b'] }
              a = { kind = 'folder', path = 'a' }
              b = { kind = 'folder', path = 'b' }" > stack
        make_volume --stack stack; cp -a vault there
        names() { (cd "$1/plyfs.objects"; find . -type f | sort); }
        # What a client does to the objects of one folder: `bring FROM TO` the new ones, and `carry` the deletions too.
        bring() { comm -13 "base-${1#*/}" <(names "$1") | rsync -a --files-from=- {"$1","$2"}/plyfs.objects; }
        carry() {
          bring "$@"; comm -23 "base-${1#*/}" <(names "$1") | (cd "$2/plyfs.objects"; xargs -r rm -f)
          names "$1" > "base-${1#*/}"
        }
        for folder in a b; do names vault/$folder > base-$folder; done
        mkdir first mine theirs; echo first > first/first; noise 200000 > mine/here; echo there > theirs/there
        # One client has deleted half of the old history, and the other has yet to bring half of the new.
        ply import vault first; carry vault/a there/a; held=$(objects there)
        fails 'wait until each has finished' elsewhere ply check there --repair
        equal "$(objects there)" "$held"; carry vault/b there/b
        # Half of each new object has arrived. The other device must neither show it, nor clear it away.
        ply import vault mine; bring vault/a there/a; early=$(comm -13 base-a <(names vault/a))
        elsewhere ply import there theirs; elsewhere ply check there --repair
        equal "$(elsewhere ply ls there | xargs)" 'deep first link note there'
        equal "$(comm -13 <(names there/a) <(echo "$early"))" ''
        for folder in a b; do carry vault/$folder there/$folder; carry there/$folder vault/$folder; done
        cp first/* mine/* theirs/* in
        whole vault; elsewhere whole there; ply check vault"#);
}

#[test]
fn a_store_of_an_erasure_code_is_ejected_and_moved_under_a_mount() {
    run(r#"make_volume --erasure a b packed:c; ply mount vault mnt
        "$PLYFS" store eject mnt b; warns '"health": "ejected"' "$PLYFS" status mnt --json
        equal "$(find /proc/"$(daemon_of mnt)"/fd -lname "$PWD/b*")" ''
        fails 'not enough' "$PLYFS" store eject mnt a
        both 'echo more > more; sync more'; mv b moved
        "$PLYFS" store move mnt b moved; healthy
        equal "$(ply cat packed:c more)" more
        "$PLYFS" unmount mnt; without 'vault a' whole moved"#);
}

#[test]
fn a_stale_copy_is_refused_until_it_is_preferred_and_then_merges() {
    run(r#"make_volume --mirror packed:a packed:b; echo first > in/first; without b ply import vault in
        without a fails 'add --degraded' ply ls vault
        without a ply store prefer vault packed:b
        mkdir more; echo second | tee in/second > more/second; without a ply import vault more
        ply check vault --repair; without a whole vault; without b whole vault"#);
}

#[test]
fn the_last_current_copy_of_a_share_is_not_removed() {
    run(r#"make_volume --split a b; ply store add vault x --beside a
        without x fails 'no other copy' ply store remove vault a
        echo more > in/more; without x ply import vault in
        ply store remove vault a; rm -r a; whole x"#);
}

#[test]
fn a_spare_disk_brings_back_neither_a_passphrase_nor_a_deleted_file() {
    run(
        r#"make_volume --erasure a b packed:c; noise 2000000 > big; session 'cp ../big .'; held=$(du -sk c | cut -f1)
        without c session 'rm big'
        without c ply passwd vault --new-passphrase-file new --kdf cheap
        status 12 ply ls packed:c; status 12 elsewhere ply ls packed:c
        cp pw old; cp new pw; ply check vault --repair
        test "$(du -sk c | cut -f1)" -lt $((held - 900))
        without 'vault a b' status 12 by old ls packed:c; without 'vault a' whole packed:c"#,
    );
}

#[test]
fn a_url_that_has_lost_its_record_is_known_by_its_objects() {
    run(r#"make_volume --split a packed:b; before=$(objects b)
        ply passwd vault --new-passphrase-file new --kdf cheap; cp new pw
        (cd b; rm $(added . "$before" | grep ^log/))
        whole vault; ply import vault in; says ' 0 notices' ply check vault; whole packed:b"#);
}

#[test]
fn lost_stores_are_rebuilt_under_nested_codes_and_file_plies() {
    run(r#"stack 'a b c d e f' "top = { kind = 'erasure', over = ['shares', 'secret', 'deep'] }" \
          "shares = { kind = 'split', over = ['a', 'b'] }" \
          "secret = { kind = 'encrypt', over = 'copies' }" "copies = { kind = 'mirror', over = ['c', 'd'] }" \
          "deep = { kind = 'encrypt', over = 'inner' }" "inner = { kind = 'split', over = ['e', 'f'] }"
        make_volume --stack stack
        for lost in a c e; do rm -r $lost; ply store replace vault $lost $lost-new; done
        says ' 0 notices' ply check vault
        without 'b d' whole vault; without 'd f' whole vault"#);
}

#[test]
fn plies_inside_a_group_are_measured() {
    let scene = Scene::empty();
    let script = r#"stack 'a b c' "top = { kind = 'erasure', over = ['a', 'watch', 'secret'] }" \
          "watch = { kind = 'trace', over = 'b' }" "secret = { kind = 'encrypt', over = 'c' }"
        ply init vault --stack stack --kdf cheap > key; ply mount vault mnt --stats
        noise 1900000 > mnt/file; sync mnt/file; "$PLYFS" stats mnt --json; "$PLYFS" unmount mnt"#;
    let report: serde_json::Value =
        serde_json::from_str(&scene.script(&[STACK, script].concat()).out).unwrap();
    let written =
        |ply: &str| report["stack"].pointer(ply).unwrap()["figures"]["written_bytes"].as_u64().unwrap();
    assert_eq!(written(""), 1_900_000);
    for ply in ["/over/0", "/over/1", "/over/1/over/0", "/over/2", "/over/2/over/0"] {
        assert!((950_000..1_900_000).contains(&written(ply)), "{ply}: {report}");
    }
}

#[test]
fn a_short_form_has_an_encrypt_ply_only_for_the_deterministic_cipher() {
    run(r#"make_volume --split a b --cipher chacha20-poly1305; ply mount vault mnt
        says 'shares: split, chacha20-poly1305, commit ' "$PLYFS" status mnt; "$PLYFS" unmount mnt
        fails 'further keys' ply key new vault --new-passphrase-file new
        make_at same --split packed:c d --cipher deterministic; whole same
        fails 'cannot be mounted locked' "$PLYFS" mount same mnt --locked
        stack 'e f' "top = { kind = 'split', over = ['e', 'f'], tree = 'mine' }"
        fails 'is set by `init`' ply init other --stack stack"#);
}

//! `plyfs store`.

use crate::scene::Scene;

/// Runs `script` offline, and then again with the volume mounted from `up` to `down`.
fn both_ways(script: &str) {
    for functions in [
        "up() { :; }; down() { :; }",
        r#"up() { ply mount "$1" mnt; }
           down() { echo more | tee -a in/more >> mnt/more; healthy; "$PLYFS" unmount mnt; }"#,
    ] {
        Scene::empty().script(&format!("{functions}\n{script}"));
    }
}

#[test]
fn a_volume_moves_to_another_disk() {
    both_ways(
        "make_volume; up vault
        ply store add vault b
        says 'no longer a store' ply store remove vault vault
        fails 'only copy' ply store remove vault b
        down; whole vault; rm -r vault; whole b
        up b; ply store replace b b c; down
        rm -r b; whole c; ply check c",
    );
}

#[test]
fn a_lost_store_is_rebuilt_even_in_its_own_place() {
    both_ways(
        "make_volume --erasure a b c d --parity 2
        rm -r a b; mkdir b; up vault
        ply store replace vault store-1 x
        ply store replace vault b b
        says 'already' ply store replace vault a x
        down; without 'vault c d' whole x",
    );
}

#[test]
fn a_share_moves_and_gains_a_copy() {
    both_ways(
        "make_volume --split a b; up vault
        fails '--beside' ply store add vault x
        fails 'only a mirror' ply store remove vault a
        ply store replace vault a x; test ! -e a/plyfs.toml
        ply store add vault y --beside b
        down; rm -r a b; whole y",
    );
}

#[test]
fn a_whole_branch_is_rebuilt_from_the_mirror_above() {
    both_ways(
        r#"echo "top = { kind = 'mirror', over = ['secret', 'shares'] }
              secret = { kind = 'encrypt', over = 'a' }
              shares = { kind = 'split', over = ['b', 'c', 'd'] }" > stack
        for n in a b c d; do echo "$n = { kind = 'folder', path = '../$n' }" >> stack; done
        make_volume --stack stack
        rm -r b c; up vault
        fails 'replace that store too' ply store replace vault b x
        ply store replace vault c y
        down; without a whole vault
        up vault; ply store remove vault shares; down; rm -r x y d; whole vault"#,
    );
}

#[test]
fn a_new_store_must_be_empty_and_apart() {
    both_ways(
        r#"make_volume --mirror a b; ply init other --kdf cheap
        without b ply store remove vault b
        before=$(manifest in; manifest b); up vault
        fails 'not empty' ply store add vault in
        fails 'already a volume' ply store add vault other
        fails 'already a volume' ply store add vault b
        fails 'is inside' ply store add vault a/x
        fails 'no store `typo`' ply store replace vault typo x
        status 12 "$PLYFS" store add vault x --passphrase-file new
        if mountpoint -q mnt; then fails 'own mount' ply store add vault mnt/x; fi
        test ! -e x; equal "$(manifest in; manifest b)" "$before"
        ply store remove vault b; test ! -e b/plyfs.toml; down; whole vault"#,
    );
}

#[test]
fn stores_change_under_a_writer() {
    Scene::empty().script(
        r#"make_volume --erasure a b c; ply mount vault mnt
        for ((n = 0; ; n++)); do
          head -c 30000 /dev/urandom | tee -a "in/f$((n % 5))" >> "mnt/f$((n % 5))"
          test ! -e stop || break
          sleep 0.02
        done &
        ply store replace vault a x
        rm -rf b || rm -rf b; ply store replace vault b y
        touch stop; wait $!; "$PLYFS" unmount mnt
        ply check vault; without c whole y"#,
    );
}

#[test]
fn a_volume_that_is_mounted_on_itself_gains_a_copy() {
    Scene::empty().script(
        r#"make_volume; ply mount vault vault
        ply store add vault b; echo more | tee in/more > vault/more
        "$PLYFS" unmount vault; without vault whole b; without b whole vault"#,
    );
}

/// Every durable step ends in an `fsync`, on whichever thread. strace holds each back, while the command is killed at one.
#[test]
fn a_change_that_is_killed_anywhere_loses_nothing_and_resumes() {
    for (shape, loss, change, spare) in [
        ("", "", "add vault x", "vault"),
        ("--erasure a b c", "rm -r a", "replace vault a x", "b"),
        ("--split a b", "", "replace vault a x", "a"),
    ] {
        Scene::empty().script(&format!(
            r#"make_volume {shape}; {loss}
            kill_at() {{
              local seen=0 thread line
              while read -r thread line; do
                if [[ $line == *DELAYED* ]] && ((++seen == $1)); then kill -9 "$thread" || true; fi
              done
            }}
            mkdir start; for folder in vault [a-c]; do test ! -e "$folder" || mv "$folder" start; done
            for ((call = 1; ; call += {step})); do
              rm -rf vault [a-c] x; cp -a start/* .
              rm -rf state
              if strace -f -o >(kill_at $call) -e trace=fsync -e inject=fsync:delay_exit=5ms \
                "$PLYFS" store {change} --passphrase-file pw; then break; fi
              whole vault
              ply store {change}
              without {spare} whole x
            done
            test "$call" -gt 5"#,
            step = std::env::var("PLYFS_KILL_STEP").unwrap_or("7".into()),
        ));
    }
}

#[test]
fn prefer_settles_stores_that_diverged_and_keeps_both_versions() {
    Scene::empty().script(
        r#"make_volume --mirror a b
        edit() { ply mount vault mnt --degraded; echo "$1" > mnt/note; "$PLYFS" unmount mnt; }
        says 'nothing to choose' ply store prefer vault a
        without a edit second; without b edit first
        fails 'store prefer' ply check vault
        ply store prefer vault b
        without b ply export vault out
        equal "$(cat out/note)" second
        equal "$(cat out/note*conflict*)" first"#,
    );
}

#[test]
fn a_dropped_store_that_keeps_its_passphrases_is_warned_of() {
    Scene::empty().script(
        r#"make_volume --mirror a b
        trap 'umount b/plyfs.toml' EXIT; mount --bind b/plyfs.toml b/plyfs.toml
        says 'warning: a former store keeps its volume file' ply store remove vault b"#,
    );
}

//! A volume that is known by the URL of its one store.

use crate::scene::Scene;

#[test]
fn every_command_takes_a_url() {
    Scene::empty().script(
        r#"make_at album:store
        equal "$(ply cat album:store link)" canary
        says deep/er/large ply ls album:store --recursive
        says '0 damaged, 0 repaired, 0 notices' ply check album:store
        mv store moved; whole ALBUM:moved
        ply key recovery album:moved | cmp - key
        equal "$(cat pw | "$PLYFS" cat album:moved note)" canary
        equal "$(by key cat album:moved note)" canary

        cat pw new | "$PLYFS" passwd album:moved --kdf cheap
        status 12 ply ls album:moved
        id=$(by new slot add album:moved --new-passphrase-file pw --kdf cheap)
        equal "$(ply slot list album:moved | wc -l)" 2
        by new slot remove album:moved "$id"
        status 12 ply ls album:moved
        by key recover album:moved --new-passphrase-file pw --kdf cheap
        ply passwd album:moved --new-passphrase-file pw --kdf cheap
        whole album:moved; by new ls album:moved"#,
    );
}

#[test]
fn what_makes_no_sense_at_a_url_says_why() {
    Scene::empty().script(
        r#"make_at packed:store; age-keygen -o identity; public=$(age-keygen -y identity)
        before=$(objects store)
        fails 'public key cannot' "$PLYFS" ls packed:store --identity identity
        fails 'public key cannot' ply slot add packed:store --recipient "$public"
        fails 'no one store holds' ply share packed:store note --to "$public" --output grant
        fails 'cannot be mounted locked' "$PLYFS" mount packed:store mnt --locked
        fails 'takes a folder' ply unlock packed:store
        fails 'only folders' ply init packed:other --engine kernel
        fails 'encrypt by themselves' ply init packed:other --cipher deterministic
        fails 'not transparent' ply adopt packed:store
        fails 'further keys' ply key new packed:store --new-passphrase-file new
        fails 'name it as packed:' ply ls store
        fails 'no store of the kind' ply init ftp://host/path
        fails 'does not exist' "$PLYFS" mount packed:absent mnt
        fails 'is inside the store' "$PLYFS" mount packed:store store/mnt
        fails 'inside the mount' ply mount packed:store mnt --cache mnt/cache
        fails 'not a file that plyfs remembers' ply mount packed:store mnt --remember pw
        fails 'contains the store' ply import packed:store .
        fails 'neither empty nor' ply init packed:in
        fails 'only an object store' "$PLYFS" chaff store --size 1M
        for size in 0 -1 1X nan 99999T ''; do fails 'give a size' "$PLYFS" chaff packed:store --size="$size"; done
        equal "$(objects store)" "$before"; test ! -e other; test ! -e mnt"#,
    );
}

#[test]
fn a_device_has_one_writer_and_any_number_of_readers() {
    let script = r#"mkdir home temporary; export HOME=$PWD/home TMPDIR=$PWD/temporary
        make_at packed:store $flags; ply mount packed:store mnt
        echo synced > mnt/file; sync mnt/file
        pid=$(daemon_of packed:store)
        fails "already mounted on $PWD/mnt (process $pid)" ply mount packed:store second
        fails "process $pid" ply import packed:store in
        ply mount packed:store reader --read-only
        equal "$(cat reader/file; ply cat packed:store file)" $'synced\nsynced'
        "$PLYFS" unmount reader
        says 'store: objects, packed:' "$PLYFS" status mnt
        says '"advisory_lease": false' "$PLYFS" status mnt --json
        ply passwd packed:store --new-passphrase-file new --kdf cheap

        kill_daemon
        by new mount packed:store mnt; equal "$(cat mnt/file)" synced; "$PLYFS" unmount mnt
        rmdir home temporary"#;
    Scene::empty().script(&format!("flags=; {script}"));
    Scene::empty().script(&format!("flags=--deniable; {script}; test ! -e state"));
}

#[test]
fn a_writer_by_the_folder_keeps_out_one_by_the_url() {
    Scene::empty().script(
        r#"make_volume --mirror packed:a packed:b; ln -s b alias
        ply mount vault mnt; fails "already mounted on $PWD/mnt" ply mount packed:alias second
        "$PLYFS" unmount mnt; ply mount packed:a mnt
        fails "already mounted on $PWD/mnt" ply import vault in; "$PLYFS" unmount mnt
        echo "copies = { kind = 'mirror', over = ['secret', 'd'] }
              secret = { kind = 'encrypt', over = 'c' }
              c = { kind = 'objects', url = 'packed:$PWD/c' }
              d = { kind = 'objects', url = 'packed:$PWD/d' }" > stack
        make_at files --stack stack; ply mount files mnt
        fails 'is writing to it' elsewhere ply mount packed:d second"#,
    );
}

#[test]
fn an_older_store_is_refused_if_a_newer_is_remembered() {
    Scene::empty().script(
        r#"make_at packed:store --deniable; cp -a store older
        ply mount packed:store mnt --remember seen; echo newer > mnt/file; "$PLYFS" unmount mnt
        sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' seen
        ply check packed:store --remember seen
        status 1 ply mount packed:older mnt --remember seen
        status 3 ply check packed:older --remember seen
        whole packed:older"#,
    );
}

#[test]
fn a_lost_commit_is_damage_and_repair_says_what_it_costs() {
    for (harm, refusal) in [("rm", "lacks commits"), ("cp pw", "has been changed")] {
        Scene::empty().script(&format!(
            r#"make_at packed:store; ply mount packed:store mnt
            before=$(objects store); mkdir mnt/lost; sync mnt/lost; commit=$(added store "$before" | grep ^log/)
            touch in/later mnt/later; sync mnt/later
            kill_daemon
            {harm} "store/$commit"
            fails '{refusal}' ply mount packed:store mnt
            status 3 ply check packed:store --json > report
            grep '"damage": 1' report; grep '"problem": .*{refusal}' report; grep '"stack": null' report
            status 3 elsewhere ply check packed:store
            says 'went on without' ply check packed:store --repair
            ply check packed:store; whole packed:store"#
        ));
    }
}

#[test]
fn the_volume_outlives_the_loss_of_any_small_object() {
    Scene::empty().script(
        r#"make_at packed:store
        # The salt, the pointers and the record are what changing the passphrase needs, writes or leaves.
        before=$(objects store); ply passwd packed:store --new-passphrase-file new --kdf cheap
        written=$(added store "$before")
        equal "$(wc -w <<< "$written")" 4
        cp -a store sound
        for name in $written; do for harm in 'rm' 'cp pw'; do
            rm -r store; cp -a sound store; $harm "store/$name"
            says 'a mount' by new check packed:store
            elsewhere by new import packed:store in; rm -rf other-state other-cache
            says ' 0 notices' elsewhere by new check packed:store; rm -rf other-state other-cache state cache
        done; done
        rm -r store; mv sound store
        for name in $written; do rm "store/$name"; done
        status 12 by new ls packed:store
        says 'usual one' by key recover packed:store --new-passphrase-file pw --kdf cheap
        whole packed:store"#,
    );
}

#[test]
fn an_object_store_takes_the_other_cipher_and_passes_it_on() {
    Scene::empty().script(
        r#"ciphers() { ply mount "$1" mnt; "$PLYFS" status mnt --json | grep -o '"cipher": "[a-z]*' | cut -d'"' -f4 | xargs; "$PLYFS" unmount mnt; }
        make_at packed:a --cipher chacha20-poly1305; whole packed:a
        ply store add packed:a packed:b; ply store replace packed:a packed:b album:c
        mv c d; ply store move packed:a album:c album:d
        equal "$(ciphers packed:a)" 'chacha chacha chacha'; without a whole album:d
        make_volume --cipher chacha20-poly1305; ply store add vault packed:e
        equal "$(ciphers vault)" 'chacha chacha'
        make_at packed:usual; equal "$(ciphers packed:usual)" aes
        echo "store = { kind = 'objects', url = 'packed:$PWD/f', cipher = 'deterministic' }" > stack.toml
        fails 'must be aes-256-gcm or chacha20-poly1305' ply init other --stack stack.toml"#,
    );
}

//! Slots, identities and pins, with the keys of the real `age-keygen` and `ssh-keygen`.

use age::secrecy::ExposeSecret;

use crate::scene::Scene;

/// Makes the identities `ann`, `bob` and `pq`, the SSH key `ssh` and the token `toy`, each with its `.pub`.
const KEYS: &str = r#"
for who in ann bob; do age-keygen -o $who 2> /dev/null; age-keygen -y $who > $who.pub; done
ssh-keygen -q -t ed25519 -N '' -C 'a comment' -f ssh
echo AGE-PLUGIN-TOY-1QQQQQQQQVU3TN7 > toy; echo age1toy1qqqqqqqqw54saa > toy.pub
chmod +x bin/*; PATH=$PWD/bin:$PATH
note() { "$PLYFS" cat "${VAULT:-vault}" note --identity "$@"; }
opens() { equal "$(note "$@")" canary; }
slots() { "$PLYFS" slot list "${1:-vault}" | wc -l; }
"#;

pub fn with_keys(script: &str) -> Scene {
    let scene = Scene::empty();
    // Debian's age-keygen is too old for these.
    let key = age::pq::Identity::generate();
    scene.write("pq", key.to_string().expose_secret());
    scene.write("pq.pub", key.to_public().to_string());
    scene.write("bin/age-plugin-toy", include_str!("age-plugin-toy"));
    scene.script(&[KEYS, script].concat());
    scene
}

#[test]
fn every_kind_of_key_opens_its_slot_until_that_is_removed() {
    let scene = with_keys(
        r#"make_volume
        for who in ann pq ssh; do
          status 12 note $who
          id=$(ply slot add vault --recipient "$(< $who.pub)")
          opens $who
          status 12 note bob
          says 'revokes nothing' "$PLYFS" slot remove vault "${id^^}" --identity $who
          status 12 note $who
        done
        ply slot add vault --recipients-file ann.pub --recipient "$(< ann.pub)"
        ply slot add vault --recipients-file ann.pub
        "$PLYFS" mount vault mnt --identity ann; equal "$(< mnt/note)" canary; "$PLYFS" unmount mnt
        "$PLYFS" mount --locked vault mnt; status 12 "$PLYFS" key add mnt --identity bob
        "$PLYFS" key add mnt --identity ann; equal "$(< mnt/note)" canary; "$PLYFS" unmount mnt
        "$PLYFS" check vault --identity ann
        status 2 "$PLYFS" init other --identity ann
        status 2 ply slot add vault --new-identity ann
        status 2 ply slot add vault --recipients-file bob.pub --new-passphrase-file new"#,
    );
    let list: serde_json::Value =
        serde_json::from_str(&scene.run("slot list vault --json").ok().out).unwrap();
    let [passphrase, recipient] = &list["slots"].as_array().unwrap()[..] else { panic!("{list}") };
    assert_eq!(passphrase["kdf"]["memory_kib"], 64);
    assert_eq!(recipient["recipient"], scene.read("ann.pub").trim());
    assert_eq!(recipient["key"], passphrase["key"]);
}

#[test]
fn the_last_slot_of_a_key_stays() {
    with_keys(
        r#"make_volume
        first=$("$PLYFS" slot list vault | cut -c -8)
        fails 'last slot' ply slot remove vault "$first"
        fails 'no slot 123' ply slot remove vault 123
        fails 'already opens' ply slot add vault --new-passphrase-file pw --kdf cheap
        second=$(ply slot add vault --new-passphrase-file new --kdf cheap)
        # Each of two removals at once would leave the other's slot.
        fails 'last slot' "$PLYFS" slot remove vault "$first" \
          --passphrase-command "$PLYFS slot remove vault $second --passphrase-file pw; cat pw"
        echo other > other; ply key new vault --new-passphrase-file other --kdf cheap
        fails 'last slot' ply slot remove vault "$first"
        id=$("$PLYFS" slot add vault --passphrase-file other --recipients-file bob.pub)
        fails 'another key' ply slot remove vault "$id"
        fails 'already opens' ply slot add vault --recipients-file bob.pub
        ply slot add vault --recipients-file ann.pub; ply slot remove vault "$first"
        status 12 ply cat vault note
        "$PLYFS" chain add vault --identity bob --new-identity ann
        opens bob"#,
    );
}

#[test]
fn key_files_work_as_people_save_them_and_bad_ones_are_named() {
    with_keys(
        r#"make_volume
        messy() { printf '\xef\xbb\xbf# mine\r\n\r\n'; for file; do sed 's/$/ \r/' "$file"; done; }
        messy ann.pub ssh.pub > all.pub; equal "$(ply slot add vault --recipients-file all.pub | wc -l)" 2
        messy bob ann > both; opens both
        messy ssh > ssh.dos; opens ssh.dos
        opens <(cat ann)
        ssh-keygen -q -p -a 1 -N sesame -f ssh
        echo sesame | opens ssh
        opens ssh --passphrase-command 'echo sesame'
        status 12 note ssh --passphrase-file pw
        fails 'needs its passphrase' note ssh
        ssh-keygen -q -t ecdsa -N '' -f curve; : > empty
        fails 'kind of SSH key' note curve
        fails 'kind of SSH key' ply slot add vault --recipients-file curve.pub
        fails 'line 1' note ann.pub
        fails 'holds no key' note empty
        fails 'larger than' note /dev/zero
        fails 'holds no recipient' ply slot add vault --recipients-file empty
        fails 'line 3: the recipient is a private key' ply slot add vault --recipients-file ann
        fails mistyped ply slot add vault --recipient "$(< bob.pub)q"
        equal "$(slots)" 3
        # A spoilt slot hides no other, and can be removed.
        sed -i '0,/^wrapped = "YWdl/s//wrapped = "!/' vault/plyfs.toml
        fails 'base 64' note ann
        echo sesame | opens ssh
        ply slot remove vault "$("$PLYFS" slot list vault | grep damaged | cut -c -8)"
        status 12 note ann"#,
    );
}

#[test]
fn a_plugin_runs_only_when_the_user_names_it() {
    with_keys(
        r#"make_volume
        ply slot add vault --recipients-file toy.pub --recipient "$(< ann.pub)"
        echo 1234 | opens toy
        echo 1234 | says 'touch\u{1b} the toy' "$PLYFS" mount vault mnt --identity toy
        equal "$(< mnt/note)" canary; "$PLYFS" unmount mnt
        echo 0000 | fails 'bad PIN' note toy
        rm runs
        opens ann; status 12 note bob; equal "$(slots)" 3
        ply slot add vault --recipients-file bob.pub
        ply passwd vault --new-passphrase-file pw --kdf cheap
        test ! -e runs
        rm bin/*
        fails age-plugin-toy note toy
        fails age-plugin-toy ply slot add vault --recipients-file toy.pub"#,
    );
}

#[test]
fn a_swapped_volume_is_refused() {
    with_keys(
        r#"make_volume; ply slot add vault --recipients-file ann.pub
        real=$(ply slot fingerprint vault)
        mv vault real; make_volume
        XDG_STATE_HOME=$PWD/elsewhere ply slot add vault --recipients-file ann.pub
        fake=$(ply slot fingerprint vault)
        fails swapped note ann
        mv vault fake; ln -s fake vault; fails swapped note ann; rm vault
        mv real vault; opens ann
        fails swapped note ann --volume-fingerprint "$fake"
        fails hexadecimal note ann --volume-fingerprint 12

        export XDG_STATE_HOME=$PWD/fresh
        says "pinned its fingerprint, $real" note ann
        equal "$(note ann 2>&1)" canary
        mv vault real; mv fake vault
        fails --volume-fingerprint note ann
        opens ann --volume-fingerprint "${fake^^}"; opens ann

        unset XDG_STATE_HOME
        HOME=$PWD/home opens ann; test -d home/.local/state/plyfs/pins
        export HOME=$PWD/pw
        says 'not pinned' note ann; opens ann
        says 'not pinned' ply slot add vault --recipients-file bob.pub
        fails swapped note ann --volume-fingerprint "$real""#,
    );
}

#[test]
fn a_pin_that_cannot_be_understood_is_not_taken_for_none() {
    with_keys(
        r#"make_volume; ply slot add vault --recipients-file ann.pub; pin=$(echo state/plyfs/pins/id-*)
        sed -i 's/pin 1/pin 2/' "$pin"; fails 'is of format 2' note ann
        : > "$pin"; fails swapped note ann
        rm "$pin"; mkdir "$pin"; fails 'cannot read the pin' note ann"#,
    );
}

#[test]
fn changes_reach_every_store_while_mounted_and_one_that_was_away_undoes_none() {
    with_keys(
        r#"make_volume --mirror a b; ply mount vault mnt
        id=$(ply slot add vault --recipients-file ann.pub)
        cmp vault/plyfs.toml a/plyfs.toml; cmp vault/plyfs.toml b/plyfs.toml
        "$PLYFS" unmount mnt
        VAULT=b opens ann
        without b ply slot remove vault "$id"
        status 12 note ann; VAULT=b status 12 note ann
        rm -r vault; make_volume; ply mount vault vault
        ply slot add vault --recipients-file bob.pub
        "$PLYFS" unmount vault; opens bob"#,
    );
}

#[test]
fn a_kill_during_a_change_leaves_the_old_file_or_the_new() {
    with_keys(
        r#"make_volume; id=$(ply slot add vault --recipients-file ann.pub); mv vault start
        for change in "3 add vault --recipients-file bob.pub" "1 remove vault $id"; do
          read -r after words <<< "$change"
          for calls in write fsync rename,renameat,renameat2; do
            for ((call = 1; ; call++)); do
              rm -rf vault; cp -a start vault
              if strace -o /dev/null -e trace=$calls -e inject=$calls:signal=KILL:when=$call \
                "$PLYFS" slot $words --passphrase-file pw; then break; fi
              cmp -s start/plyfs.toml vault/plyfs.toml || equal "$(slots)" "$after"
              equal "$(ply cat vault note)" canary
            done
            test "$call" -gt 1; equal "$(slots)" "$after"
          done
        done"#,
    );
}

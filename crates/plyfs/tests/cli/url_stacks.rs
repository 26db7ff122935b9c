//! Object stores under a mirror, an erasure code or a split, and beside folders.

use crate::scene::Scene;

#[test]
fn any_surviving_url_is_the_volume() {
    Scene::empty().script(
        r#"make_volume --erasure packed:a album:b packed:c
        fails 'neither empty nor' ply init packed:b
        rm -r vault; without a whole album:b
        mv c moved; whole packed:moved; mv moved c
        cp -a a copy; fails 'is a copy of the store' ply import packed:copy in
        ln -s a alias; ply import packed:alias in
        mv a away; says degraded ply mount packed:c mnt
        echo more | tee in/more > mnt/more
        mv away a; healthy; "$PLYFS" unmount mnt
        without c whole packed:a
        without 'b c' fails 'too few stores' ply ls packed:a"#,
    );
}

#[test]
fn a_volume_needs_no_folder() {
    Scene::empty().script(
        r#"fails 'none of the stack' ply init packed:x --split packed:a packed:b
        fails 'named twice' ply init vault --mirror packed:a packed:a
        fails 'contains the store' ply init vault --mirror packed:a a/b
        test ! -e a
        make_at packed:a --split packed:a packed:b
        whole packed:b; without a status 1 ply ls packed:b"#,
    );
}

#[test]
fn a_new_passphrase_reaches_stores_that_were_away() {
    Scene::empty().script(
        r#"cat > stack.toml <<END
        secret = { kind = "encrypt", over = "copies" }
        copies = { kind = "mirror", over = ["near", "far"] }
        near = { kind = "folder", path = "data" }
        far = { kind = "Objects", URL = "packed:$PWD/far" }
END
        make_volume --stack stack.toml
        fails 'cannot be mounted locked' "$PLYFS" mount vault mnt --locked
        without far says 'keeps its passphrases' ply passwd vault --new-passphrase-file new --kdf cheap
        status 12 by new ls packed:far
        by new import vault in
        status 12 ply ls packed:far
        without vault by new passwd packed:far --new-passphrase-file pw --kdf cheap
        fails 'changed by way of a URL' by new ls vault
        whole vault

        ply key new vault --new-passphrase-file new --kdf cheap
        ply mount packed:far mnt; by new key add mnt
        equal "$("$PLYFS" key list mnt | wc -l)" 2; "$PLYFS" unmount mnt
        without vault by new slot list packed:far"#,
    );
}

#[test]
fn an_altered_stack_sends_nothing_to_its_urls() {
    Scene::empty().script(
        r#"make_volume --mirror packed:a packed:b; cp -a a trap; before=$(objects trap)
        sed -i "s|$PWD/a|$PWD/trap|" vault/plyfs.toml
        fails altered ply import vault in
        equal "$(objects trap)" "$before"
        by key recover vault --new-passphrase-file new --kdf cheap
        by new ls packed:b; whole vault"#,
    );
}

#[test]
fn stores_come_and_go_by_url() {
    for functions in [
        "up() { :; }; down() { :; }",
        r#"up() { ply mount "$1" mnt; }; down() { healthy; "$PLYFS" unmount mnt; }"#,
    ] {
        let script = r#"make_at packed:a; up packed:a
            fails 'would receive plaintext' ply store add packed:a plain
            ply store replace packed:a packed:a packed:b
            down; status 12 ply ls packed:a; up packed:b
            ply store add packed:b packed:c
            down; rm -r b/*; up packed:c
            ply store replace packed:c packed:b packed:b
            ply store remove packed:c packed:c
            down; status 12 ply ls packed:c
            whole packed:b; says ' 0 notices' ply check packed:b"#;
        Scene::empty().script(&format!("{functions}\n{script}"));
    }
}

#[test]
fn a_former_store_stays_a_way_in_for_a_passphrase_that_has_no_other() {
    Scene::empty().script(
        "make_at packed:a; ply slot add packed:a --new-passphrase-file new --kdf cheap
        says 'only way in' ply store replace packed:a packed:a packed:b
        status 12 by new ls packed:b
        by new import packed:a in
        ply store remove packed:b packed:a
        status 12 by new ls packed:a; by new ls packed:b",
    );
}

#[test]
fn a_folder_volume_gains_a_copy_in_an_object_store() {
    Scene::empty().script("make_volume; ply store add vault album:copy; rm -r vault; whole album:copy");
}

#[test]
fn a_copy_that_has_lost_a_commit_is_not_taken_for_current() {
    Scene::empty().script(
        r#"make_at packed:a --mirror packed:a packed:b --deniable; ply mount packed:a mnt
        both 'mkdir first; sync first'; before=$(objects a); both 'mkdir lost; sync lost'; lost=$(added a "$before")
        both 'mkdir later; sync later'; kill_daemon
        (cd a; rm $lost)
        "$PLYFS" unmount mnt; warns '`store-1` at' ply check packed:b; whole packed:a
        ply check packed:b --repair; without b whole packed:a"#,
    );
}

#[test]
fn a_copy_of_files_that_has_lost_a_commit_is_rebuilt() {
    Scene::empty().script(
        r#"make_at packed:a --mirror packed:a b --deniable; ply mount packed:a mnt
        both 'mkdir first; sync first'; before=$(objects a); both 'mkdir lost; sync lost'; lost=$(added a "$before")
        both 'mkdir later; sync later'; kill_daemon
        (cd a; rm $lost)
        status 3 ply check b > said; grep 'store replace' said
        status 3 ply check b --repair; whole b
        ply store replace b packed:a packed:a; without b whole packed:a"#,
    );
}

//! The volume file in an object store: records that are written once, and changes that were made apart.

use crate::scene::Scene;

/// Runs a script for a volume with a log area and for one with flat names. It is in `packed:store`, with a copy in
/// `copy`. `merge` takes every object of the copy, and `change FROM TO STORE` changes a passphrase.
fn in_both_layouts(script: &str) {
    for flags in ["", "--deniable"] {
        Scene::empty().script(&format!(
            r#"make_at packed:store {flags}; cp -a store copy; echo third > third; echo fourth > fourth
            merge() {{ cp -a --no-clobber copy/. store/ || true; }}
            change() {{ by "$1" passwd "packed:$3" --new-passphrase-file "$2" --kdf cheap "${{@:4}}"; }}
            opens() {{ for secret; do equal "$(by "$secret" cat packed:store note)" canary; done; }}
            shut() {{ for secret; do status 12 by "$secret" ls packed:store; done; }}
            visit() {{ by "$1" mount packed:store mnt; "$PLYFS" unmount mnt; }}
            {script}"#
        ));
    }
}

#[test]
fn a_change_replaces_no_object_and_leaves_no_old_record() {
    in_both_layouts(
        r#"before=$(objects store); change pw new store
        for name in $(added store "$before"); do test ! -e "copy/$name"; done
        # Two copies each of the pointer and of the record come, and as many go.
        record=$(added store "$before"); equal "$(wc -w <<< "$record")" 4
        equal "$(objects store | wc -l)" "$(wc -l <<< "$before")"
        visit new; elsewhere visit new
        for name in $record; do test -e "store/$name"; done
        opens new key; shut pw"#,
    );
}

#[test]
fn an_old_record_that_returns_opens_nothing_and_is_deleted() {
    in_both_layouts(
        r#"change pw new store; change new third store
        gone=$(added copy "$(objects store)"); equal "$(wc -w <<< "$gone")" 4
        merge; shut pw new; opens third
        says 'a mount renews it' by third check packed:store
        visit third
        for name in $gone; do test ! -e "store/$name"; done
        says ' 0 notices' by third check packed:store"#,
    );
}

#[test]
fn two_changes_of_passphrase_made_apart_both_count_until_they_are_settled() {
    for (how, outcome) in [("keep", "opens fourth third"), ("drop", "opens fourth; shut third")] {
        in_both_layouts(&format!(
            r#"change pw new store; elsewhere change pw third copy; merge
            opens new third key; shut pw
            says 'holds a conflict copy' visit new; opens new third
            says 'holds a conflict copy' by third check packed:store
            fails --conflicts change new fourth store
            fails --conflicts by new slot add packed:store --new-passphrase-file fourth --kdf cheap
            change new fourth store --conflicts {how}
            {outcome}; shut pw new
            merge; {outcome}
            visit fourth; says ' 0 notices' by fourth check packed:store"#
        ));
    }
}

#[test]
fn one_new_passphrase_that_was_set_twice_keeps_its_pointer() {
    in_both_layouts(
        r#"ply slot add packed:store --new-passphrase-file new --kdf cheap
        elsewhere ply slot add packed:copy --new-passphrase-file new --kdf cheap
        merge; opens pw new
        change pw third store --conflicts keep
        slots=$(by third slot list packed:store | cut -d' ' -f1 | tail -n 2)
        by third slot remove packed:store "$(head -n 1 <<< "$slots")"; opens new
        count=$(objects store | wc -l)
        by third slot remove packed:store "$(tail -n 1 <<< "$slots")"; shut new
        equal "$(objects store | wc -l)" $((count - 2))"#,
    );
}

#[test]
fn a_conflict_in_a_store_is_settled_by_way_of_the_folder() {
    Scene::empty().script(
        r#"echo "store = { kind = 'objects', url = 'packed:$PWD/store' }" > stack.toml
        make_volume --stack stack.toml; cp -a store copy; echo third > third
        without vault elsewhere ply passwd packed:copy --new-passphrase-file third --kdf cheap
        ply passwd vault --new-passphrase-file new --kdf cheap
        cp -a --no-clobber copy/. store/ || true
        says 'holds a conflict copy' by new check vault
        fails --conflicts by new passwd vault --new-passphrase-file pw --kdf cheap
        by new passwd vault --new-passphrase-file pw --kdf cheap --conflicts keep
        whole vault; by third ls vault; by third ls packed:store; status 12 by new ls packed:store"#,
    );
}

#[test]
fn a_conflict_over_the_stack_can_be_settled() {
    Scene::empty().script(
        r#"make_at packed:store; cp -a store copy; echo third > third
        elsewhere ply passwd packed:copy --new-passphrase-file new --kdf cheap
        ply store add packed:store packed:more; ply slot add packed:store --new-passphrase-file third --kdf cheap
        cp -a --no-clobber copy/. store/ || true
        fails 'has another stack' by new passwd packed:store --new-passphrase-file new --kdf cheap
        by new passwd packed:store --new-passphrase-file new --kdf cheap --conflicts keep
        by third ls packed:store; without store by new ls packed:more"#,
    );
}

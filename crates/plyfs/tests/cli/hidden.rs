//! Several volumes in one object store, and chaff.

use crate::scene::Scene;

#[test]
fn volumes_share_a_store_and_know_nothing_of_each_other() {
    Scene::empty().script(
        r#"mkdir store; empty=$(by new ls packed:store 2>&1 || echo $?)
        make_at packed:store
        equal "$(by new ls packed:store 2>&1 || echo $?)" "$empty"; [[ $empty == *12 ]]
        first=$(objects store); log=$(ls store/log); kept=$(traces)
        by new init packed:store --kdf cheap > second-key
        equal "$(by new ls packed:store)" ''
        by new mount packed:store hidden; noise 3000000 > hidden/secret
        equal "$(grep -vxFf <(objects store) <<< "$first" || true)" ''
        equal "$(ls store/log)" "$log"; equal "$(traces)" "$kept"
        ply mount packed:store mnt; test ! -e mnt/secret
        "$PLYFS" unmount mnt; "$PLYFS" unmount hidden
        ply check packed:store --repair
        by second-key cat packed:store secret | cmp - <(noise 3000000)

        equal "$(ply init packed:store --kdf cheap 2> said || true)" ''; grep 'already opens a volume' said
        fails 'already opens a volume' ply passwd packed:store --new-passphrase-file new --kdf cheap
        whole packed:store; equal "$(by new ls packed:store)" secret
        equal "$(find store -mindepth 1 -printf '%P\n' | grep -vE '^(log/)?[0-9a-f]{64}$')" log
        (($(find store -type f -printf '%s\n' | sort -u | wc -l) <= 8))"#,
    );
}

#[test]
fn chaff_comes_with_every_volume_and_on_demand() {
    Scene::empty().script(
        r#"bytes() { cat store/* | wc -c; }
        "$PLYFS" chaff packed:store --size '1.5 MiB'; equal "$(bytes)" $((3 << 19))
        status 12 ply ls packed:store
        ply init packed:store --kdf cheap > key; made=$(bytes)
        # The chaff so far, the 4.5 MiB of the reserve, and from 1 to 16 MiB more.
        ((made >= 7 << 20 && made <= 23 << 20))
        "$PLYFS" chaff packed:store --size 5m; equal "$(bytes)" $((made + (5 << 20)))
        fails 'no room' "$PLYFS" chaff packed:store --size 16T
        (($(cat store/* | head -c 2M | gzip -1 | wc -c) > 2 << 20))
        ply check packed:store"#,
    );
}

#[test]
fn the_standard_cost_is_found_beside_the_cheap_one() {
    Scene::empty().script(
        "make_at packed:store; by new init packed:store > second-key
        says '256.0 MiB' by new slot list packed:store
        whole packed:store",
    );
}

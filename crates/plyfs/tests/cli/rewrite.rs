//! `rekey`, `upgrade` and `import --from plyfs`.

use plyfs_testkit::{Proxy, Webdav};

use crate::scene::Scene;

/// What the scripts here may use beside the preludes.
const TOOLS: &str = r#"
    rekey() { ply rekey "$@" --new-passphrase-file new --kdf cheap; }
    # rich: fills `in` with all that a copy can lose.
    rich() {
        mkdir -p in/deep/shut in/empty; echo inner > in/deep/shut/inner; noise 200000 > in/deep/noise
        ln in/deep/noise in/twin; ln in/deep/noise "in/deep/$(printf 'long%.0s' {1..50})"; ln -s deep/noise in/link
        echo start > in/holes; truncate -s 300K in/holes; mkfifo in/fifo; chown 12:34 in/holes; chmod 4751 in/holes
        setfattr -n user.colour -v blue in/holes in/deep; setfacl -d -m u:56:r in/deep; chmod 500 in/deep/shut in/empty
    }
    fill() { ply init "$@" --kdf cheap > key; ply import "$1" in; }
    # holds VOLUME SECRET: it has just what `in` has, and no damage.
    holds() {
        rm -rf out; by "$2" export "$1" out --keep-privileges; same_trees in out
        equal "$(mtimes out)" "$(mtimes in)"; says ' 0 damaged' by "$2" check "$1"
    }
    # killed_often STEP ARGUMENT...: runs plyfs until it succeeds, and kills it a little later each time.
    killed_often() {
        local calls=(fsync unlinkat 'renameat,renameat2' syncfs fallocate) kills=0 got call
        while call=${calls[kills % 5]}; do
            got=0
            strace -f -o /dev/null -e "trace=$call" -e "inject=$call:signal=KILL:when=$((1 + kills * $1 / 10))" \
                "$PLYFS" "${@:2}" >> printed 2> said || got=$?
            [ $got = 137 ] || break
            kills=$((kills + 1))
        done 2> /dev/null
        # A kill may come after the last write.
        [ $got = 0 ] || grep 'has finished' said || { cat said >&2; return 1; }
        [ $kills -ge 1 ]
    }
"#;

#[track_caller]
fn run(script: &str) {
    Scene::empty().script(&[TOOLS, script].concat());
}

/// Runs a script beside a sample of 0.1.0, where `intact` compares the volume with the tree that was stored.
#[track_caller]
fn with_sample(name: &str, script: &str) {
    println!("{name}");
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/0.1.0");
    let setup = format!(
        r#"tar -xf {samples}/{name}.tar.gz --xattrs --xattrs-include='*' --numeric-owner --no-overwrite-dir
        volume=$(cat volume); cp passphrase pw
        intact() {{
            rm -rf out; by recovery-key export "$volume" out --keep-privileges; describe out | diff {samples}/tree.txt - >&2
        }}
        "#
    );
    run(&[include_str!("../samples/describe.sh"), &setup, script].concat());
}

/// The volume and the flags that make it, and how much later each kill comes, in tenths of a call.
const STACKS: [(&str, u32); 6] = [
    ("vault", 20),
    ("vault --mirror a packed:b", 100),
    ("packed:vault --cipher chacha20-poly1305", 30),
    ("a --erasure a b packed:c", 60),
    ("vault --split a b --cipher deterministic", 150),
    ("vault --stack stack.toml", 200),
];

const STACK_FILE: &str = r#"
    top = { kind = "mirror", over = ["secret", "shares"] }
    secret = { kind = "encrypt", over = "a", names = false }
    shares = { kind = "split", over = ["b", "inner"] }
    inner = { kind = "encrypt", over = "c" }
    a = { kind = "folder", path = "a" }
    b = { kind = "objects", url = "packed:b" }
    c = { kind = "folder", path = "c" }
"#;

#[test]
fn after_a_rekey_with_many_kills_all_is_there_and_nothing_old_opens_it() {
    for (stack, step) in STACKS {
        println!("{stack}");
        run(&format!(
            r#"echo '{STACK_FILE}' > stack.toml; rich; set -- {stack}; fill "$@"
            mkdir before; find . -path ./before -prune -o -name plyfs.toml -exec cp --parents {{}} before \;
            killed_often {step} rekey "$1" --passphrase-file pw --new-passphrase-file new --kdf cheap
            holds "$1" new; equal "$(by new key recovery "$1")" "$(tail -1 printed)"
            for secret in pw key; do status 12 by $secret ls "$1"; done
            equal "$(find . -name next -o -name ready -o -name left-behind)" ''
            cp -r before/. .
            for secret in pw key; do fails error elsewhere by $secret cat "$1" twin; done"#
        ));
    }
}

#[test]
fn no_stored_name_or_object_outlives_a_rekey() {
    run(r#"rich; fill vault --mirror a b; echo other > other; echo third > third
        session 'setfattr -n user.top -v 1 .; rm deep/long*'
        ply slot add vault --new-passphrase-file other --kdf cheap > slot
        by key recover a --new-passphrase-file third --kdf cheap
        cp vault/plyfs.toml 'vault/plyfs (conflicted copy).toml'; echo mine > b/README
        sealed() { { find a b -printf '%f\n'; getfattr -hR -m user.plyfs a b; } | grep -oE '[a-z2-7]{26,}' | sort -u; }
        sealed > before; id=$(sed -n 's/^fingerprint = "\(.*\)"/\1/p' vault/plyfs.toml)
        says "dropping the slot $(cat slot)" rekey vault
        equal "$(sealed | comm -12 - before)" ''; equal "$(grep -rl "$id" vault a b)" ''
        status 12 by other ls vault; test -e b/README
        by new mount b mnt; healthy; equal "$(getfattr --only-values -n user.top mnt)" 1; cmp mnt/twin in/twin
        "$PLYFS" unmount mnt"#);
    run(r#"rich; fill vault --split a b; names() { find a b -path '*/plyfs.objects/*' -type f | sort; }
        names > before; rekey vault; by new rekey vault --new-passphrase-file pw --kdf cheap
        equal "$(names | comm -12 - before)" ''; holds vault pw"#);
}

#[test]
fn a_rekey_needs_little_room() {
    for volume in ["disk/vault", "packed:disk/vault"] {
        run(&format!(
            r#"mkdir disk; mount -t tmpfs -o size=64M none disk
            head -c 20M /dev/urandom > in/large; ln in/large in/twin; noise 1500000 > in/medium; fill {volume}
            fallocate -l $(($(df -B1 --output=avail disk | tail -1) - 6000000)) disk/filler
            fallocate -l 3M disk/more; fails 'spare room' rekey {volume}; rm disk/more
            killed_often 60 rekey {volume} --passphrase-file pw --new-passphrase-file new --kdf cheap
            holds {volume} new"#
        ));
    }
}

#[test]
fn a_file_is_moved_from_one_tree_to_the_next_in_pieces() {
    run(r#"mkdir disk; mount -t tmpfs -o size=140M none disk; head -c 45M /dev/urandom > in/large
        printf 'top = { kind = "encrypt", over = "store" }\nstore = { kind = "objects", url = "packed:store" }' > stack.toml
        fill disk/vault --stack stack.toml; fallocate -l $(($(df -B1 --output=avail disk | tail -1) - 35000000)) disk/filler
        rekey disk/vault; by new cat disk/vault large | cmp - in/large"#);
}

#[test]
fn an_unfinished_rekey_keeps_other_commands_out() {
    run(r#"rich; fill vault
        status 137 strace -f -o /dev/null -e trace=mkdirat -P "$PWD/vault/.plyfs/next" -e inject=mkdirat:signal=KILL \
            "$PLYFS" rekey vault --passphrase-file pw --new-passphrase-file new --kdf cheap > printed
        for secret in pw new; do fails '`plyfs rekey` has not finished' by $secret ls vault; done
        fails 'not finished' "$PLYFS" mount vault mnt --locked; fails 'not finished' ply upgrade vault
        echo other > other; status 12 ply rekey vault --new-passphrase-file other
        cp vault/plyfs.toml good; sed -i -E 's/^stage = "[a-z]+"/stage = "moved"/' vault/plyfs.toml
        fails altered rekey vault; cp good vault/plyfs.toml
        equal "$(by printed rekey vault)" "$(cat printed)"; holds vault new"#);
}

#[test]
fn a_rekey_refuses_what_it_could_not_finish() {
    run(r#"make_volume --mirror a b; before=$(cat vault/plyfs.toml)
        without b fails 'without its store `store-2`' rekey vault
        fails 'has already' ply rekey vault --new-passphrase-file pw
        ply mount vault mnt; fails mounted rekey vault; "$PLYFS" unmount mnt
        equal "$(cat vault/plyfs.toml)" "$before"
        mkdir open; echo plain > open/plain; ply init open --transparent --kdf cheap; mkdir open/.stfolder
        fails adopt rekey open; ply adopt open; rekey open; equal "$(by new cat open plain)" plain; test -d open/.stfolder
        says 'run `plyfs rekey`' ply passwd vault --new-passphrase-file new --kdf cheap"#);
}

#[test]
fn damage_stops_a_rekey_until_it_is_accepted() {
    run(r#"make_volume; spoil 300000 9000; before=$(objects vault)
        fails deep/er/large rekey vault; equal "$(objects vault)" "$before"
        status 3 rekey vault --salvage 2> said; grep 'deep/er/large: bytes 8080 to 12143' said
        head -c 4064 /dev/zero | dd of=in/deep/er/large bs=1 seek=8080 conv=notrunc status=none
        cp new pw; whole vault"#);
    run(
        r#"ply init packed:vault --kdf cheap; before=$(objects vault); noise 900000 > in/large; ply import packed:vault in
        pack=$(cd vault; ls -S $(added . "$before") | sed -n 1p)
        printf rot | dd of="vault/$pack" bs=1 seek=9000 conv=notrunc status=none
        fails --salvage rekey packed:vault; test -e "vault/$pack"
        status 3 rekey packed:vault --salvage; test ! -e "vault/$pack"
        status 1 by new export packed:vault out; cmp -i 13000 in/large out/large"#,
    );
}

#[test]
fn further_keys_stay_apart() {
    run(
        r#"make_volume; echo second > second; two=$(ply key new vault --new-passphrase-file second --kdf cheap)
        by second mount vault mnt; echo top > mnt/theirs; "$PLYFS" unmount mnt
        fails "does not lead to its key $two" rekey vault
        ply chain add vault --new-passphrase-file second
        ply mount vault mnt; by second key set mnt/deep; echo inner > mnt/deep/theirs; "$PLYFS" unmount mnt
        rm -r in; ply export vault in
        killed_often 20 rekey vault --passphrase-file pw --new-passphrase-file new --kdf cheap
        holds vault new; status 12 by second ls vault
        tail -1 printed > further
        equal "$(by further ls vault | xargs; by further ls vault deep)" $'deep theirs\ntheirs'"#,
    );
}

#[test]
fn a_mount_with_the_old_key_stops_writing_and_hands_in_what_it_has_accepted() {
    for volume in ["packed:a", "packed:a --erasure packed:a packed:b packed:c"] {
        run(&format!(
            r#"make_at {volume}; elsewhere ply mount packed:a mnt
            daemon=$(elsewhere daemon_of mnt); echo late | tee in/late > mnt/late; kill -STOP "$daemon"
            rekey packed:a 2> said || cat said >&2; before=$(objects a)
            kill -CONT "$daemon"; grep 'has to mount it again' said
            status 4 elsewhere "$PLYFS" unmount mnt; equal "$(objects a)" "$before"
            elsewhere by new sync packed:a; cp new pw; whole packed:a"#
        ));
    }
    // A sync client carries the volume file to the other device's copy.
    run(r#"make_volume; cp -a vault copy; ply mount copy mnt; rekey vault; cp vault/plyfs.toml copy
        soon fails Read-only touch mnt/late; "$PLYFS" unmount mnt"#);
}

#[test]
fn a_device_that_was_offline_hands_in_its_work_with_the_new_passphrase() {
    let hand_in = |flags: &str| {
        let (scene, server) = (Scene::empty(), Webdav::start());
        let proxy = Proxy::start(server.address());
        let variables =
            String::from_iter(Webdav::environment().iter().map(|(name, value)| format!(" {name}={value}")));
        let url = format!("webdav://{}/v", proxy.address());
        let run = |script: &str| scene.script(&format!("{TOOLS}export{variables} url={url}\n{script}"));
        run(&format!(
            r#"printf 'top = {{ kind = "encrypt", over = "store" }}\nstore = {{ kind = "objects", url = "%s" }}' $url > stack.toml
            echo old | tee in/gone in/both > in/edited; make_at $url {flags}
            elsewhere ply mount $url mnt; cat mnt/both mnt/edited mnt/note; "$PLYFS" unmount mnt"#
        ));
        proxy.set_outage(true);
        run(r#"PLYFS_PATIENCE=0.1 elsewhere ply mount $url mnt; echo theirs > mnt/both
            both 'mkdir made; echo late > made/late; echo more >> edited; rm gone; mv deep/er moved'
            both 'touch -r note ../times; printf parrot 1<> note; touch -r ../times note'
            status 4 "$PLYFS" unmount mnt"#);
        proxy.set_outage(false);
        run(r#"ply mount $url mnt; echo ours > mnt/both; "$PLYFS" unmount mnt; rekey $url
            status 12 elsewhere ply sync $url
            says 'hands them in' elsewhere by new ls $url; elsewhere by new sync $url
            by new export $url out; equal "$(sort out/both*)" $'ours\ntheirs'
            rm {in,out}/both*; diff -r --no-dereference in out"#);
    };
    // Each waits for other devices to see the marker.
    std::thread::scope(|scope| {
        for flags in ["", "--stack stack.toml"] {
            scope.spawn(move || hand_in(flags));
        }
    });
}

#[test]
fn new_bytes_that_a_device_has_lost_are_not_made_up_from_old_ones() {
    let (scene, server) = (Scene::empty(), Webdav::start());
    let proxy = Proxy::start(server.address());
    let variables =
        String::from_iter(Webdav::environment().iter().map(|(name, value)| format!(" {name}={value}")));
    let url = format!("webdav://{}/v", proxy.address());
    let run = |script: &str| scene.script(&format!("{TOOLS}export{variables} url={url}\n{script}"));
    run(
        r#"printf 'top = { kind = "encrypt", over = "store" }\nstore = { kind = "objects", url = "%s" }' $url > stack.toml
        make_at $url --stack stack.toml
        elsewhere ply mount $url mnt; cat mnt/deep/er/large > /dev/null; "$PLYFS" unmount mnt"#,
    );
    proxy.set_outage(true);
    run(r#"PLYFS_PATIENCE=0.1 elsewhere ply mount $url mnt
        head -c 200000 /dev/urandom | dd of=mnt/deep/er/large bs=50000 seek=1 conv=notrunc status=none
        status 4 "$PLYFS" unmount mnt"#);
    proxy.set_outage(false);
    run(r#"rekey $url
        find other-state other-cache -type f -size +500k | while read -r pack; do
            dd if=/dev/zero of="$pack" bs=100000 seek=1 count=4 conv=notrunc status=none
        done
        says 'not handed in whole' elsewhere by new sync $url
        by new export $url out; cmp in/deep/er/large out/deep/er/large; ls out/deep/er/large?*"#);
}

#[test]
fn a_rekey_waits_for_shares_that_are_late() {
    run(r#"make_volume --split a b; cp -a a a.early; cp -a b b.early; mkdir more
        noise 200000 | tee in/late > more/late; elsewhere ply import vault more
        # One sync client has brought what is new, and the other nothing.
        cp -an a.early/. a; mv b b.late; mv b.early b
        fails 'have not arrived whole' rekey vault
        cp -an b.late/. b
        pack=$(find b -type f -newer more/late -size +100k); mv "$pack" pack
        fails 'have not arrived whole' rekey vault
        mv pack "$pack"; rekey vault; cp new pw; whole vault"#);
}

#[test]
fn damaged_history_leaves_no_rekey_unfinished() {
    run(r#"ply init packed:a --kdf cheap; before=$(objects a); noise 900000 > in/large
        for number in {1..300}; do touch "in/$(sha256sum <<< $number)"; done; ply import packed:a in
        rot() { printf rot | dd of="$1" bs=1 seek=100 conv=notrunc status=none; }
        # A damaged pack stops the first run, and the history rots before the second.
        pack=a/$(cd a; ls -S $(added . "$before") | sed -n 1p); rot "$pack"; fails --salvage rekey packed:a
        cp -a a backup; for object in $(find a/log -type f -size +5k); do rot "$object"; done
        status 3 rekey packed:a --salvage 2> said; grep 'check --repair' said
        for object in $(cd a; find log -type f -size +5k); do cp "backup/$object" "a/$object"; done
        by new check packed:a --repair || equal $? 3; by new ls packed:a"#);
}

#[test]
fn an_old_device_puts_no_volume_file_back() {
    run(r#"make_volume --mirror "packed:$PWD/a" "packed:$PWD/b"; cp -a vault old; rekey vault
        before=$(objects a; objects b); fails error elsewhere ply sync old
        equal "$(objects a; objects b)" "$before""#);
}

#[test]
fn an_upgrade_deletes_no_copy_that_it_could_not_read() {
    with_sample(
        "mirror-objects",
        r#"ply import vault in; before=$(objects vault/b); echo only > in/only
        mv vault/a a; ply import vault in || equal $? 4; mv a vault/a; cp -a vault/b good
        for object in $(added vault/b "$before"); do
            printf rot | dd of="vault/b/$object" bs=1 seek=100 conv=notrunc status=none
        done
        fails 'not current' elsewhere ply upgrade vault; fails 'not current' elsewhere ply upgrade vault --degraded
        cp -a good/. vault/b; ply upgrade vault; equal "$(ply cat vault only)" only"#,
    );
    with_sample("mirror-objects", "rm -r vault/b; mkdir vault/b; ply upgrade vault --degraded; intact");
}

#[test]
fn an_upgrade_names_an_entry_that_too_few_stores_have() {
    with_sample(
        "split",
        r#"rm "$(find vault/a -maxdepth 1 -type l -print -quit)"
        fails 'too few stores have it' ply upgrade vault
        status 3 ply upgrade vault --salvage 2> said; grep 'too few stores have it' said"#,
    );
}

#[test]
fn released_volumes_are_upgraded() {
    let killed = ["erasure", "split-killed"].map(|name| (name, "killed_often 80"));
    let others = [
        "erasure-killed",
        "erasure-objects",
        "erasure-renaming",
        "erasure-stale",
        "split",
        "encrypt-twice",
        "nested",
        "mirror-objects",
    ];
    for (name, runner) in killed.into_iter().chain(others.map(|name| (name, r#""$PLYFS""#))) {
        with_sample(
            name,
            &format!(
                r#"{runner} upgrade "$volume" --passphrase-file pw
                intact; grep '^tree = ' vault/plyfs.toml; says 'nothing to upgrade' ply upgrade "$volume"
                equal "$(find vault -name next -o -name left-behind)" ''
                echo more > in/more; ply import "$volume" in; says ' 0 damaged' ply check "$volume""#
            ),
        );
    }
}

#[test]
fn an_upgrade_rebuilds_a_store_that_is_lost() {
    with_sample(
        "erasure",
        r#"fails 'plyfs upgrade' rekey vault
        rm -r vault/b; mkdir vault/b; fails 'without its store `b`' ply upgrade vault
        ply upgrade vault --degraded; without vault/a intact
        equal "$(ls -A vault/c | xargs)" '.plyfs plyfs.objects plyfs.toml'"#,
    );
}

#[test]
fn another_volume_is_imported() {
    run(r#"rich; fill packed:other; by new init vault --kdf cheap > key
        status 12 by new import vault packed:other --from plyfs --from-passphrase-file new
        by new import vault packed:other --from plyfs --from-passphrase-file pw; holds vault new
        ply init third --kdf cheap; ply import third vault --from plyfs --from-passphrase-file key --keep-privileges
        holds third pw; fails 'the volume itself' ply import third third --from plyfs"#);
}

//! `ls`, `cat`, `export` and `import`.

use serde_json::{Value, json};

use crate::scene::Scene;

#[test]
fn a_tree_goes_in_and_comes_out_whole() {
    Scene::new().script(
        r#"
        mkdir -p in/{.plyfs,sub/empty,locked,team}; cd in
        noise 3000000 > sub/big; ln sub/big twin; ln sub/big locked/third; : > empty; echo mine > plyfs.toml
        noise 9000 > "$(printf 'n%.0s' {1..255})"; echo odd > $'\xff\n'
        ln -s sub/big link; ln -P link link2; ln -s "$(printf 't%.0s' {1..3000})" long; mkfifo fifo; mknod device c 1 3
        truncate -s 30M holes; echo middle >> holes; truncate -s 60M holes
        echo run > program; chown -h 1001:1002 program link sub; chmod 6755 program
        setfattr -n user.a -v 1 sub/big sub; setfattr -h -n trusted.b -v 2 link
        echo before > team/file; setfacl -m u:1001:rw empty; setfacl -d -m g:1002:rwx team; chmod 0 locked
        find . -depth -exec touch -h -d '2001-02-03 04:05:06.123456789' {} +; cd ..

        ply import vault in; ply export vault out --keep-privileges
        same_trees in out; cmp <(mtimes in) <(mtimes out)
        [ "$(du -sk vault | cut -f1)" -lt 5000 ]; [ "$(du -k out/holes | cut -f1)" -lt 100 ]
        ply check vault | grep '0 damaged, 0 repaired, 0 notices'
        ply import vault in; ply export vault out; same_trees in out
        ply mount vault mnt --allow-other; same_trees in mnt; "$PLYFS" unmount mnt
        "#,
    );
}

#[test]
fn depth_and_breadth_need_few_descriptors() {
    Scene::new().script(
        r#"
        deep=in$(printf '/d%.0s' {1..400}); mkdir -p "$deep" in/{1..150}; echo bottom > "$deep/f"; touch in/{1..150}/f
        (ulimit -n 100; ply import vault in; ply check vault | grep '^checked 701 entries'; ply export vault out)
        cmp <(cd in; find . | sort) <(cd out; find . | sort)
        equal "$(ply cat vault "${deep#in}/f")" bottom
        "#,
    );
}

#[test]
fn nothing_is_replaced_and_no_symlink_is_followed() {
    Scene::new().script(
        r#"
        mkdir -p in/{dir,both} out/both outside; echo volume | tee in/{file,dir/file,both/new,pointer} > in/same
        ply import vault in
        echo VOLUME > out/file; touch -r in/file out/file; cp in/same out; echo old > out/both/old
        ln -s ../outside out/dir; ln -s ../outside/made out/pointer
        status 1 ply export vault out 2> said
        equal "$(grep -o '^problem: [a-z]*' said | sort | xargs)" 'problem: dir problem: file problem: pointer'
        equal "$(ls -A outside)" ''; equal "$(cat out/file out/both/{new,old} | xargs)" 'VOLUME volume old'
        fails 'problem: file: ' ply import vault out; equal "$(ply cat vault file)" volume
        "#,
    );
}

#[test]
fn bad_folders_are_refused_before_the_passphrase() {
    let scene = Scene::new();
    scene.script(
        "ln -s vault alias; mkdir bound part; mount --bind vault bound; mount --bind vault/.plyfs part",
    );
    for (words, error) in [
        ("export vault vault", "is in the store"),
        ("export vault alias/new/deeper", "is in the store"),
        ("export vault bound/new", "is in the store"),
        ("export vault part/new", "is in the store"),
        ("mount vault part/new", "is inside the store"),
        ("export vault .", "contains the store"),
        ("export vault pw", "Not a directory"),
        ("import vault vault/.plyfs", "is in the store"),
        ("import vault .", "contains the store"),
        ("import vault missing", "No such file"),
    ] {
        scene.run(words).fails(1, error);
    }
    scene.run("export vault out --passphrase-file new").fails(12, "wrong passphrase");
    assert!(!scene.path("vault/new").exists() && !scene.path("out").exists());
}

#[test]
fn export_keeps_every_readable_byte_and_lists_the_rest() {
    Scene::new().script(
        r#"
        noise 3000000 > in/middle; noise 60000 > in/cut; noise 30000 > in/gone; noise 8081 > in/short
        noise 15000 > in/tagged; setfattr -n user.a -v 1 in/tagged; noise 20000 > in/hidden; ln -s x in/link; echo ok > in/good
        ply import vault in
        spoil 3000000 9000; spoil 3000000 13000; spoil 3000000 21000; spoil 30000 20; spoil 8081 5000
        truncate -s 8192 "$(stored_of_size 60000)"; ln -sfn AAAA "$(find vault -type l)"
        setfattr -n "$(getfattr "$(stored_of_size 15000)" | grep ^user)" -v junk "$(stored_of_size 15000)"
        mv "$(stored_of_size 20000)" "vault/$(printf 'a%.0s' {1..64})"

        status 1 ply export vault out 2> said
        for line in 'middle: bytes 8080 to 16207' 'middle: bytes 20272 to 24335' 'short: bytes 4016 to 8079' \
            'cut: bytes 8080 to 59999' 'gone: bytes 0 to 29999' 'tagged: an extended' 'link: ' 'aaaa*: this stored name'; do
          grep "^problem: $line" said
        done
        grep 'met 8 problems' said
        status 1 ply cat vault middle > start; cmp start <(noise 8080)
        zero() { dd if=/dev/zero of="in/$1" bs=1 seek="$2" count="$3" conv=notrunc status=none; }
        zero middle 8080 8128; zero middle 20272 4064; zero short 4016 4064; zero cut 8080 51920; rm in/{gone,hidden,link}
        diff -r in out
        "#,
    );
}

#[test]
fn a_bad_block_at_the_end_of_a_file_costs_only_itself() {
    Scene::new().script(
        r#"
        # The last block of `tail` is 8 bytes long, and follows a bad one.
        noise 2000000 > in/last; noise $((4016 + 300 * 4064 + 8)) > in/tail; ply import vault in
        spoil 2000000 $((492 * 4096 + 100)); spoil 1223224 $((300 * 4096 + 100))
        status 1 ply export vault out 2> said
        grep '^problem: last: bytes 1999440 to 1999999: .*zeros' said; grep '^problem: tail: bytes 1219152 to 1223215' said
        grep 'met 2 problems' said
        cmp out/last <(noise 1999440; head -c 560 /dev/zero)
        cmp out/tail <(noise 1219152; head -c 4064 /dev/zero; tail -c 8 in/tail)
        status 1 ply cat vault last > start 2> said; cmp start <(noise 1999440); grep 'from byte 1999440 on' said
        "#,
    );
}

#[test]
fn a_bad_first_block_of_a_large_file_costs_only_itself() {
    Scene::new().script(
        r#"
        noise 2000000 > in/first; ply import vault in
        dd if=/dev/zero of="$(find vault -type f -size +1M)" bs=512 count=1 conv=notrunc status=none
        status 1 ply export vault out 2> said
        grep '^problem: first: bytes 0 to 4015: .*zeros' said; grep 'met 1 problem' said
        cmp out/first <(head -c 4016 /dev/zero; tail -c +4017 in/first)
        fails 'from byte 0 on' ply cat vault first
        "#,
    );
}

/// Makes `in`'s entries, and checks a copy of them.
const PRIVILEGED: &str = r#"
    capable=0x0100000200200000000000000000000000000000
    mkdir -m 2775 in/team; echo run | tee in/{user,group} > in/capable; mknod in/disk b 7 200; mknod in/null c 1 3; mkfifo in/fifo
    chmod 4755 in/user; chmod 2755 in/group; ln in/user in/twin
    setfattr -n security.capability -v $capable in/capable; setfattr -n user.kept -v 1 in/capable
    is_harmless() {
      equal "$(cd "$1"; stat -c '%n %a' -- * | xargs)" 'capable 644 fifo 644 group 755 team 2775 twin 755 user 755'
      equal "$(getfattr -m - "$1/capable" | grep -v '^#' | xargs)" user.kept
      for line in 'group: its set-id' 'capable: its capabilities' 'disk: it is a device' 'null: it is a device'; do
        grep "^note: $line" said
      done
      grep 'left out of 5 entries' said; grep -e --keep-privileges said
    }
"#;

#[test]
fn root_exports_no_privileges_from_a_stack_with_a_folder_unless_asked() {
    Scene::empty().script(&format!(
        r#"{PRIVILEGED}
        ply init lone --kdf cheap; ply init mixed --mirror packed:objects folder --kdf cheap
        for volume in lone mixed; do
          ply import $volume in; ply export $volume out 2> said; is_harmless out; rm -r out
          ply export $volume out --keep-privileges; same_trees in out; rm -r out
        done
        # An object store authenticates them.
        ply init packed:alone --kdf cheap; ply import packed:alone in; ply export packed:alone out; same_trees in out
        "#
    ));
}

#[test]
fn root_imports_no_privileges_from_gocryptfs_unless_asked() {
    Scene::empty().script(&format!(
        r#"{PRIVILEGED}
        mkdir old mnt; gocryptfs -init -q -scryptn 10 -passfile pw old
        gocryptfs -q -nosyslog -passfile pw old mnt &> log; cp -a in/. mnt; umount mnt
        copy() {{
          rm -rf vault out; ply init vault --kdf cheap
          ply import vault old --from gocryptfs --from-passphrase-file pw "$@" 2> said; ply export vault out --keep-privileges
        }}
        copy; is_harmless out; copy --keep-privileges; same_trees in out
        "#
    ));
}

#[test]
fn a_full_target_gets_no_half_file_and_the_copy_resumes() {
    Scene::new().script(
        r#"
        mkdir out; for n in {1..9}; do noise "40000$n" > "in/$n"; done; ply import vault in
        mount -t tmpfs -o size=2M,mode=700 none out
        fails 'full' ply export vault out
        for name in $(ls -A out); do cmp "out/$name" "in/$name"; done
        mount -o remount,size=9M out; ply export vault out; same_trees in out
        "#,
    );
}

#[test]
fn a_killed_import_leaves_no_half_file() {
    Scene::new().script(
        r#"
        for n in {1..40}; do noise "50000$((n % 10))" > "in/$n"; done
        # The kernel ends the process at its first write past the limit.
        (ulimit -c 0 -f 300; status $((128 + $(kill -l XFSZ))) ply import vault in)
        ply check vault; equal "$(ply ls vault)" ''
        ply import vault in; ply export vault out; same_trees in out
        "#,
    );
}

#[test]
fn a_user_copies_what_is_permitted_and_the_source_is_untouched() {
    Scene::new().script(
        r#"
        mkdir -p in/sealed home; echo roots > in/program; chmod 4755 in/program; echo mine > in/sealed/file; echo no > in/secret
        chown -R 1001:1001 vault home pw in/{sealed,secret}; chmod 200 in/secret; chmod 555 in/sealed; chmod 755 . in
        install -m 755 "$PLYFS" binary; changed=$(stat -c %z in/secret)
        fails 'problem: secret: cannot copy it: Permission denied' as 1001 ./binary import vault in --passphrase-file pw
        equal "$(stat -c %z in/secret)" "$changed"
        as 1001 ./binary export vault home/out --passphrase-file pw
        equal "$(stat -c '%a %u' home/out/{program,sealed} | xargs)" '755 1001 555 1001'
        equal "$(cat home/out/sealed/file)" mine
        "#,
    );
}

#[test]
fn cat_follows_symlinks_only_inside_the_volume() {
    Scene::new().script(
        r#"
        mkdir -p in/a/b; noise 2500000 > in/a/file; ln -s a/b in/down; ln -s ../file in/a/b/up; mkfifo in/fifo
        ln -s "$PWD/pw" in/absolute; ln -s ../pw in/relative; ln -s loop in/loop; ply import vault in
        for path in a/file /a//./file down/up down/../file; do ply cat vault $path | cmp - in/a/file; done
        for path in absolute relative ../pw a/../../pw; do fails 'leads out of the volume' ply cat vault $path; done
        for path in a fifo; do fails 'not a regular file' ply cat vault $path; done
        fails 'Too many levels' ply cat vault loop; fails 'Not a directory' ply cat vault a/file/
        fails 'No such file' ply cat vault missing
        ply cat vault a/file | head -c 1 > /dev/null
        status 1 ply cat vault a/file > /dev/full
        "#,
    );
}

#[test]
fn ls_tells_true_sizes_and_escapes_names() {
    let scene = Scene::new();
    scene.script(
        r#"
        mkdir -p in/dir; printf %20000s "" > in/dir/file; ln -s dir in/link; touch in/$'\e\xff'
        chmod 640 in/dir/file; ply import vault in
        file=$(stored_of_size 20000); truncate -s -5 "$file"; touch -d @86400.5 "$file"
        "#,
    );
    let ls = |words: &str| scene.run(&format!("ls vault {words} --passphrase-file pw")).ok().out;
    assert_eq!(ls(""), "\\u{1b}\\xff\ndir\nlink\n");
    assert_eq!(ls("--recursive"), "\\u{1b}\\xff\ndir\ndir/file\nlink\n");
    assert_eq!(
        ls("link/ --long"),
        "- 0640   1     0     0        20000 1970-01-02T00:00:00Z -                file\n"
    );
    assert!(ls("link --long").ends_with(" link -> dir\n"));
    let entries = serde_json::from_str::<Value>(&ls("--json -R")).unwrap()["entries"].take();
    assert_eq!([&entries[0]["path_base64"], &entries[3]["target"]], ["G/8=", "dir"]);
    let file = json!({
        "path": "dir/file", "kind": "file", "mode": 0o640, "links": 1, "uid": 0, "gid": 0,
        "size": 20000, "mtime": 86400, "mtime_nanos": 500_000_000,
    });
    assert_eq!(entries[2], file);
}

/// The target is a mount of gocryptfs, which has no `O_TMPFILE`.
#[test]
fn files_go_to_gocryptfs_and_come_back() {
    let scene = Scene::new();
    scene.script(
        r#"
        mkdir -p in/sub old mnt; noise 70001 > "in/sub/$(printf 'n%.0s' {1..240})"; echo text > in/plyfs.toml
        ln -s sub in/link; ln in/plyfs.toml in/twin; setfattr -n user.a -v 1 in/twin; truncate -s 9M in/holes
        "$PLYFS" init first --kdf cheap --passphrase-file pw; ply import first in
        printf 'caf\xc3\xa9\n' > exact; printf '\xef\xbb\xbfcafe\xcc\x81\r\n' > resaved
        gocryptfs -init -q -scryptn 10 -passfile exact old; gocryptfs -q -nosyslog -passfile exact old mnt &> log
        ply export first mnt; umount mnt
        ply import vault old --from gocryptfs --from-passphrase-file resaved
        ply export vault out; same_trees in out

        mkdir odd; gocryptfs -init -q -scryptn 10 -passfile resaved odd
        ply import vault odd --from gocryptfs --from-passphrase-command 'cat resaved'
        "#,
    );
    scene
        .run("import vault old --from gocryptfs --from-passphrase-file pw --passphrase-file pw")
        .fails(12, "gocryptfs");
    scene.run("import vault in --from gocryptfs").fails(1, "gocryptfs.conf");
    scene.run("import vault old --from-passphrase-file exact").fails(2, "--from");
}

#[test]
fn a_resumed_copy_keeps_hard_links_whichever_name_is_there() {
    Scene::empty().script(
        r#"
        mkdir -p in/{a,b}; noise 9000 > in/a/file; ln -s x in/a/link
        for name in file link; do ln -P in/a/$name in/b; ln -P in/a/$name in; done
        for part in a b; do
          rm -rf vault first out; mkdir -m 700 first; cp -a in/$part first
          ply init vault --kdf cheap; ply import vault first; ply import vault in
          ply export vault out; same_trees in out
          ply export vault first; same_trees in first
        done
        "#,
    );
}

#[test]
fn a_folder_in_the_place_of_the_volume_gets_the_right_hint() {
    let scene = Scene::filled();
    for command in ["mount", "import", "export"] {
        for folder in ["mnt", "missing"] {
            scene
                .run(&format!("{command} {folder} vault"))
                .fails(1, &format!("`plyfs {command} vault {folder}`"));
        }
    }
    scene.mount("");
    for command in ["ls", "passwd", "slot list"] {
        scene
            .run(&format!("{command} mnt"))
            .fails(1, &format!("name the volume: {}", scene.path("vault").display()));
    }
    scene.run("ls vault").fails(1, "use the files there");
    scene.script(r#"(cd mnt; exec "$PLYFS" unmount .)"#);
}

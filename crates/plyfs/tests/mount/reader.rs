//! The way out: `tools/plyfs_read.py`, which follows the documents alone, extracts what a mount shows.

use crate::harness::{Setup, Volume};

/// Debian's Python, because it sees the packages that `scripts/test` installs.
const TOOLS: &str = concat!(
    "tools='",
    env!("CARGO_MANIFEST_DIR"),
    r#"/../../tools'
    careful_reader() { /usr/bin/python3 -B "$tools/plyfs_read.py" "$@"; }
    reader() { careful_reader --keep-privileges "$@"; }
    with_key() {
        PYTHONPATH=$tools /usr/bin/python3 -Bc "import os, sys
from plyfs_reader.crypto import *
from plyfs_reader.volume import *
key = recovery_key(Path('recovery-key').read_text())
$1" "${@:2}"
    }
    # made FLAG...: makes the volume `vault`, with a small tree that `plain` has too.
    made() {
        [ -e plain/noise ] || {
            noise 300000 > plain/noise; seq 30000 > plain/text; mkdir plain/folder; ln plain/text plain/folder/hard
            ln -s "$(printf 'far/%.0s' {1..300})" plain/link; setfattr -n user.note -v text plain/text
        }
        rm -rf vault a b c d e f g
        plyfs init vault --kdf cheap --passphrase-file passphrase "$@" > recovery-key
        attach vault mount; cp -a plain/. mount; plyfs unmount mount
    }
    gives_plain() { rm -rf out; reader "$@" out < passphrase; same_trees plain out; }
    # rot FOLDER PAGE: spoils that page of each large file.
    rot() {
        find "$1" -type f -size +40k | while read -r file; do
            touch -r "$file" times
            echo rot | dd of="$file" bs=1 seek=$(($2 * 4096 + 99)) conv=notrunc status=none
            touch -r times "$file"
        done
    }
    # stored_at TIME: the stored entry with that mtime.
    stored_at() { find store -newermt "@$(($1 - 1))" ! -newermt "@$1"; }
    mtimes() (cd "$1"; find . -printf '%p %T@\n' | sort)
    extracted() { same_trees mount "$1"; diff --text <(mtimes mount) <(mtimes "$1"); }
    "#
);

const TREE: &str = r#"
    for size in 0 1 4015 4016 4017 8080 8081 300000; do noise $size > size-$size; done
    mkdir -p a/b/empty
    for len in 1 16 17 96 97 255; do
        name=$(printf "%${len}s" | tr ' ' n)
        mkdir a/$name; echo $len > a/$name/$name
    done
    touch $'odd \n\xff name' .DS_Store a/plyfs.toml a/file.partial
    for len in 1 725 726 4095; do ln -s $(printf "%${len}s" | tr ' ' t) link-$len; done
    ln size-4017 a/hard; ln -P link-1 a/hard-link
    mkfifo fifo
    truncate -s 9M hole
    echo middle | dd of=hole bs=1M seek=5 conv=notrunc status=none
    noise 100000 > punched; sync punched; fallocate -p -o 5000 -l 50000 punched
    setfattr -n user.note -v text . size-1; setfattr -n user.empty a; setfattr -h -n trusted.t -v 1 link-1 fifo
    setfacl -m u:1234:r size-4016; setfacl -d -m g:1234:rx a/b
    chown 12:34 size-0; chmod 4751 size-8080; chmod 500 a/b
    touch -h -d @1234567890.123456789 size-1 link-725 a"#;

fn run(volume: &Volume, script: &str) {
    volume.outside(&format!("{TOOLS}{script}"));
}

/// A mounted volume that `plyfs init` made with these arguments.
fn made_with(arguments: &str) -> Volume {
    let mut volume = Volume::shared();
    volume.unmount();
    volume.outside(&format!(
        "rm -r store
        plyfs init store --kdf cheap --passphrase-file passphrase {arguments} > recovery-key"
    ));
    volume.mount();
    volume
}

#[test]
fn every_cipher_and_secret_gives_the_tree() {
    for cipher in plyfs_volume::CIPHERS {
        let mut volume = made_with(&format!("--cipher {}", cipher.name));
        volume.inside(TREE);
        volume.remount();
        run(
            &volume,
            r#"sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' store/plyfs.toml
            sed 's/^/\xef\xbb\xbf/; s/$/\r/' passphrase | reader store first
            extracted first
            [ "$(stat -c %b first/hole)" -lt 200 ]
            tr 'A-Z01-' 'a-zol ' < recovery-key > typed
            reader store second --passphrase-file typed
            extracted second"#,
        );
    }
}

#[test]
fn conflict_copies_get_the_names_that_a_mount_shows() {
    let mut volume = Volume::new();
    volume.inside(
        r#"for name in a.txt .hidden none a.123456789012345 a.1234567890123456 a.b.c end. \
            "$(printf 'x%.0s' {1..251}).txt" "$(printf 'é%.0s' {1..127})" "x$(printf 'é%.0s' {1..127})"; do
            echo "$name" > "$name"
        done
        for folder in p q r s; do mkdir $folder; echo $folder > $folder/same; done
        touch -d @1000 p; touch -d @2000 q; touch -d @3000 r; touch -d @4000 s
        echo lost > "$(printf 'y%.0s' {1..200})"; touch -d @5000 y*
        echo spared > "$(printf 'z%.0s' {1..200})"; touch -d @6000 z*"#,
    );
    volume.unmount();
    run(
        &volume,
        r#"p=$(stored_at 1000) q=$(stored_at 2000) r=$(stored_at 3000) s=$(stored_at 4000) lost=$(stored_at 5000)
        cp "$q"/* "$r"/* "$s"/* "$p"
        rm "$s"/*; cp "$p"/* "$s"; rm "$s/$(ls "$q")"; mv "$r"/* "$q/$(ls "$r" | tr a-z A-Z)"
        spared=$(stored_at 6000)
        rm store/{,.plyfs/plies/long-names/used/}"1${lost#store/0}" "store/1${spared#store/0}"
        cd store
        for name in [0a-z2-7]*; do
            [[ $name != plyfs.toml ]] || continue
            cp -a "$name" "$name (Ann's Conflicted Copy)"
            cp -a "$name" "$name.sync-conflict-20240101-120000-ABCDEFG"
            cp -a "$name" "${name^^}"
            cp -a "$name" "$name.1a2b.partial"
        done
        for side in 1*; do [[ $side == *[!a-z1-7]* ]] || mv "$side" "$side..path1"; done
        cp plyfs.toml 'plyfs (conflicted copy).toml'
        touch .DS_Store stranger"#,
    );
    // Before a mount puts the side file back.
    run(&volume, "fails 'its long name is lost' reader store out < passphrase");
    volume.mount();
    run(&volume, "extracted out");
}

#[test]
fn damage_is_reported_and_the_rest_extracted() {
    let mut volume = Volume::new();
    volume.inside(
        r#"time=1000
        for name in changed zeroed cut header stump good; do
            noise 20000 > $name; touch -d @$time $name; time=$((time + 1000))
        done
        ln -s target link; touch -h -d @7000 link
        noise 1100000 > large; touch -d @8000 large
        setfattr -n user.note -v text good"#,
    );
    volume.unmount();
    run(
        &volume,
        r#"echo spoilt | dd of="$(stored_at 1000)" bs=1 seek=5000 conv=notrunc status=none
        dd if=/dev/zero of="$(stored_at 2000)" bs=4096 seek=2 count=1 conv=notrunc status=none
        truncate -s 8192 "$(stored_at 3000)"
        echo spoilt | dd of="$(stored_at 4000)" conv=notrunc status=none
        truncate -s 100 "$(stored_at 5000)"
        head -c 512 /dev/zero | dd of="$(stored_at 8000)" conv=notrunc status=none
        setfattr -n "$(getfattr "$(stored_at 6000)" | grep ^user)" -v spoilt "$(stored_at 6000)"
        ln -sfn "$SANDBOX/plain" "$(stored_at 7000)"
        status=0; reader store out < passphrase 2> said || status=$?
        equal $status 1
        equal "$(sort said | cut -d: -f2,3)" " ./changed: bytes 4016..8080 are damaged
 ./cut: bytes 8080..20000 are damaged
 ./good: an extended attribute
 ./header: bytes 0..4016 are damaged
 ./large: bytes 0..4016 are damaged
 ./link: not extracted
 ./stump: not extracted
 ./zeroed: bytes 8080..12144 are damaged"
        equal "$(ls out | xargs)" 'changed cut good header large zeroed'
        cmp -i 4016 out/large <(noise 1100000)
        cmp out/good <(noise 20000)
        cmp out/cut <(noise 8080)
        cmp out/changed <(noise 4016; head -c 4064 /dev/zero; noise 20000 | tail -c +8081)"#,
    );
}

#[test]
fn root_gets_no_set_id_file_or_device_unless_it_asks() {
    let mut volume = Volume::new();
    volume.inside("echo x > program; chmod 6755 program; mknod null c 1 3; mkdir -m 2755 team");
    volume.unmount();
    run(
        &volume,
        r#"careful_reader store out < passphrase 2> said
        equal "$(grep -c keep-privileges said)" 2
        equal "$(cd out; stat -c '%n %a' * | xargs)" 'program 755 team 2755'"#,
    );
}

#[test]
fn bad_input_is_refused_and_the_recovery_key_is_enough() {
    let mut volume = Volume::new();
    volume.inside("echo text > file");
    volume.unmount();
    run(
        &volume,
        r#"status=0; reader store out <<< wrong || status=$?
        equal $status 12
        fails 'File exists' reader store plain < passphrase
        fails 'inside the store' reader store store/out < passphrase
        sed -i 's/^kind = "encrypt"/&\nnames = false/' store/plyfs.toml
        fails 'changed without a key' reader store out < passphrase
        sed -i 's/^memory_kib.*/memory_kib = 4000000000/' store/plyfs.toml
        fails 'beyond the limits' reader store out < passphrase
        rm store/plyfs.toml
        fails without-volume-file reader store out < recovery-key
        reader store out --without-volume-file sealed-names < recovery-key
        equal "$(cat out/file)" text"#,
    );
}

#[test]
fn no_sealed_name_leads_out_of_the_target() {
    let mut volume = Volume::new();
    volume.inside(r#"echo text > file; touch -d @1000 file; ln -s "$SANDBOX/plain" door"#);
    volume.unmount();
    run(
        &volume,
        r#"with_key '
for name in b"../plain/out", b"door/out", b"..", b".", b"", b"a\0b":
    sealed = AESSIV(derive(key, "names", n=64)).encrypt(bytes(8) + name.ljust(16, b"\0"), None)
    os.link(sys.argv[1], b"store/" + base32(sealed))' "$(stored_at 1000)"
        fails 'no entry can have that name' reader store out < passphrase
        equal "$(ls -A out | xargs)/$(ls -A plain)" 'door file/'"#,
    );
}

/// The MAC is renewed as the document says, so this also holds plyfs to that.
#[test]
fn plain_names_give_the_tree() {
    let mut volume = Volume::shared();
    volume.unmount();
    run(
        &volume,
        r#"sed -i 's/^kind = "encrypt"/&\nnames = false/' store/plyfs.toml
        with_key '
path = Path("store/plyfs.toml")
document = tomllib.loads(path.read_text())
entry = document["key"][0]
message = bytes.fromhex("00000001" + document["id"] + entry["fingerprint"]) + encode(document["stack"])
mac = hmac.digest(derive(derive(key, "stack key"), "stack mac"), message, "sha256")
path.write_text(path.read_text().replace(entry["mac"], mac.hex()))'
        cp store/plyfs.toml 'store/plyfs (conflicted copy).toml'; cp store/plyfs.toml store/plyfs-HOST.toml"#,
    );
    volume.mount();
    volume.inside(TREE);
    volume.remount();
    run(&volume, "[ -e store/size-1 ]; reader store out < passphrase; extracted out");
}

#[test]
fn what_a_newer_version_wrote_is_refused_by_name_and_not_repaired() {
    let mut volume = Volume::new();
    volume.inside(
        "noise 9000 > file; touch -d @1000 file; ln -s target link; touch -h -d @2000 link
        mkdir folder; setfattr -n user.note -v text folder; touch -d @3000 folder",
    );
    volume.unmount();
    run(
        &volume,
        r#"with_key '
file, link, folder = sys.argv[1:]
def newer(kind):
    prefix = b"\2" + bytes(8)
    return prefix + AESSIV(derive(derive(key, kind), "values", n=64)).encrypt(b"unknown", [prefix])
old = Path(file).read_bytes()
Path(file).write_bytes(b"plyf\2" + old[5:32] + os.urandom(len(old) - 32))
os.unlink(link)
os.symlink(base64.urlsafe_b64encode(newer("symlinks")).rstrip(b"="), link)
os.setxattr(folder, os.listxattr(folder)[0], newer("xattrs"))' $(stored_at 1000) $(stored_at 2000) $(stored_at 3000)
        cp -a store before
        plyfs check store --repair --passphrase-file passphrase > said || true
        equal "$(grep -c '^damage.*newer plyfs' said)" 3
        diff -r --no-dereference before store
        equal "$(getfattr -R store | grep -c ^user)" 1
        reader store out < passphrase 2> said || true
        equal "$(grep -c 'newer format\|unknown version' said)" 3"#,
    );
}

#[test]
fn plain_entries_of_a_transparent_volume_are_not_left_out_in_silence() {
    let mut volume = made_with("--transparent");
    volume.unmount();
    run(&volume, "echo text > store/old; fails 'it is plain' reader store out < passphrase");
}

/// Runs a script beside no mount.
fn run_alone(script: &str) {
    let mut volume = Volume::new();
    volume.unmount();
    run(&volume, script);
}

#[test]
fn the_samples_give_their_tree() {
    let script = r#"
        for archive in "$tools"/../crates/plyfs/tests/samples/*/*.tar.gz; do
            # The reader takes one key, and neither plain entries nor the kernel's.
            [[ ! $archive =~ /(keys|transparent|kernel).tar.gz ]] || continue
            echo "$archive"; mkdir sample; cd sample
            tar --extract --file "$archive" --xattrs --xattrs-include='*' --numeric-owner --no-overwrite-dir
            secret=recovery-key
            [[ ! $archive =~ /(album|packed-killed).tar.gz ]] || secret=passphrase
            [[ $archive != */nested.tar.gz ]] || rm -r vault/{a,d,f,g}
            [[ $archive != */erasure-stale.tar.gz ]] || rot vault/b 1
            if [[ $archive = */erasure-diverged.tar.gz ]]; then
                fails 'changed apart' reader vault out < $secret
                mkdir none; reader vault out --store c=none --store d=none < $secret; rm out/first
            else
                reader "$(cat volume)" out < $secret
            fi
            describe out | diff "${archive%/*}/tree.txt" - >&2
            cd ..; rm -r sample
        done"#;
    run_alone(&[include_str!("../samples/describe.sh"), script].concat());
}

#[test]
fn an_object_store_gives_the_tree_by_either_secret() {
    for (url, flags) in [("packed:store", "--cipher chacha20-poly1305"), ("album:store", "")] {
        let mut volume = Volume::at(Setup::shared(), url, Vec::new());
        volume.unmount();
        volume.outside(&format!(
            "rm -r store; plyfs init {url} --kdf cheap --passphrase-file passphrase {flags} > recovery-key"
        ));
        volume.mount();
        volume.inside(TREE);
        // Commits after a checkpoint, which change a file that has too many extents to be stated whole.
        volume.remount();
        volume.inside(
            "for round in 0 1 2; do
                for at in {0..140}; do
                    echo $round | dd of=scattered bs=1 seek=$((at * 70000 + round)) conv=notrunc status=none
                    [ $round = 0 ] || break
                done
                sync scattered
            done
            seq 40000 > text; echo changed | dd of=text bs=1 seek=70000 conv=notrunc status=none
            mv size-1 a/moved; rm size-4015; truncate -s 5000 size-300000; chmod 600 size-8081; sync .",
        );
        volume.kill();
        run(&volume, r#"reader "$STORE" first < passphrase; reader "$STORE" second < recovery-key"#);
        volume.mount();
        run(
            &volume,
            r#"extracted first; extracted second; [ "$(stat -c %b first/hole)" -lt 200 ]
            exits 12 reader "$STORE" third <<< wrong"#,
        );
    }
}

#[test]
fn object_stores_that_were_changed_apart_give_the_tree_that_a_mount_shows() {
    let mut volume = Volume::packed();
    volume.inside(
        "mkdir gone p q; for name in both edited moved twice mode gone/old linked; do echo start > $name; done
        ln linked link",
    );
    volume.unmount();
    run(
        &volume,
        r#"
        # on STORE SCRIPT: as a device of its own.
        on() { XDG_STATE_HOME=$SANDBOX/$1.state attach packed:$1 mount; (cd mount; eval "$2"); plyfs unmount mount; }
        cp -a store one; cp -a store two
        on one 'echo one >> both; echo one >> edited; rm moved; mv twice here; chmod 600 mode; rm -r gone; mv p q
            mkdir new; echo one > new/a; echo one > new/same; echo one > clash.txt; echo one >> linked'
        on two 'echo two >> both; rm edited; mv moved away; mv twice there; echo two >> mode; echo two > gone/new; mv q p
            mkdir new; echo two > new/b; echo two > new/same; mkdir clash.txt; echo two >> link'
        for round in 1 2; do
            cp -an one/. two/. store
            rm -rf out; reader packed:store out < passphrase
            attach packed:store mount --read-only; extracted out; plyfs unmount mount
            [ "$(find out -name '*(conflict*' | wc -l)" -ge 4 ]
            # One device commits its repairs, and the other goes on without them.
            cp -an two/. one; on one 'echo later > later; rm -f here there'
            on two 'echo again >> both; chmod 640 new/same'
        done"#,
    );
}

#[test]
fn lost_parts_of_an_object_store_are_reported() {
    let mut volume = Volume::packed();
    volume.inside("noise 300000 > large; sync large; echo small > small; sync small");
    volume.kill();
    run(
        &volume,
        r#"cp -a store whole; rot store 3
        exits 1 reader packed:store out < passphrase 2> said
        equal "$(cat out/small) $(grep -c '^error: ./large: bytes .* are damaged' said)" 'small 1'
        equal "$(cmp -l out/large <(noise 300000) | wc -l | awk '{ print ($1 > 4000 && $1 <= 4080) }')" 1
        last=$(ls -t whole/log/* | head -n 1)
        echo rot | dd of="$last" bs=1 seek=99 conv=notrunc status=none
        fails 'its changes are left out' reader packed:whole older < passphrase
        cmp older/large <(noise 300000)"#,
    );
}

#[test]
fn a_group_gives_the_tree_while_its_stores_are_enough() {
    run_alone(
        r#"made --erasure a packed:b c
        gives_plain vault; gives_plain packed:b
        rot a 1; rot c 2; gives_plain a
        mv b moved; fails 'are damaged' reader a partly < passphrase
        gives_plain packed:moved
        made --split a album:b
        gives_plain album:b
        mv a away; fails 'too few stores' reader vault none < passphrase
        gives_plain vault --store "$(sed -n 's/^name = "\(.*\)"/\1/p' away/.plyfs/store.toml)=away"
        made --erasure a b c --cipher deterministic
        rm -r a; gives_plain b"#,
    );
}

/// The Reed-Solomon code has two forms, and these widths are on either side of each rule that chooses one.
#[test]
fn erasure_of_any_parity_does_without_its_data_stores() {
    run_alone(
        r#"for code in '2 a b c d' '2 a b c d e' '3 a b c d e' '3 a b c d e f g'; do
            read -r parity stores <<< "$code"
            made --erasure $stores --parity "$parity"
            rm -r $(cut -d ' ' -f "1-$parity" <<< "$stores")
            gives_plain vault
        done"#,
    );
}

#[test]
fn a_nested_stack_gives_the_tree() {
    run_alone(
        r#"table() { printf '[%s]\nkind = "%s"\n%s\n' "$@"; }
        {
            table top split 'over = ["code", "copies"]'
            table code erasure 'over = ["a", "watch", "sealed"]'; table watch trace 'over = "b"'
            table sealed encrypt 'over = "twice"'; table twice encrypt 'over = "c"'
            table copies mirror 'over = ["d", "e"]'
            for name in a b c; do table $name folder "path = '$name'"; done
            table d objects 'url = "packed:d"'; table e objects 'url = "album:e"'
        } > stack.toml
        made --stack stack.toml
        rm -r vault/a vault/d; gives_plain vault"#,
    );
}

#[test]
fn a_mirror_of_folders_gives_its_newest_copy() {
    run_alone(
        r#"made --mirror a b c
        # alone STORE NAME: writes a file while the other stores are away.
        alone() {
            mkdir away; for store in a b c; do [ $store = "$1" ] || mv $store away; done
            attach "$1" mount --degraded; echo new > "mount/$2"; plyfs unmount mount
            mv away/* .; rmdir away
        }
        rot a 1; rot c 2; gives_plain vault
        alone b new; echo new > plain/new; gives_plain vault
        alone a other; fails 'it has changes that' reader vault partly < passphrase"#,
    );
}

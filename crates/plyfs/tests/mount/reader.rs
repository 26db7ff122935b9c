//! The way out: `tools/plyfs_read.py`, which follows the documents alone, extracts what a mount shows.

use crate::harness::Volume;

/// Debian's Python, because it sees the packages that `scripts/test` installs.
const TOOLS: &str = concat!(
    "tools='",
    env!("CARGO_MANIFEST_DIR"),
    r#"/../../tools'
    careful_reader() { /usr/bin/python3 "$tools/plyfs_read.py" "$@"; }
    reader() { careful_reader --keep-privileges "$@"; }
    with_key() {
        PYTHONPATH=$tools /usr/bin/python3 -Bc "from plyfs_read import *
key = recovery_key(Path('recovery-key').read_text())
$1" "${@:2}"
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

//! A store that sync clients and desktops have copied, merged and littered between two mounts.

use crate::harness::{Setup, Volume};

/// What Dropbox, Nextcloud, ownCloud, Syncthing, and old and new rclone append to a name with no extension.
const SUFFIXES: &str = r#"suffixes=(" (Ann's conflicted copy 2030-01-01)" " (conflicted copy 2030-01-01 093612)"
    _conflict-20300101-093612 .sync-conflict-20300101-093612-AAAAAAA ..path1 .conflict1)
    long=$(printf 'l%.0s' {1..251})
    "#;

#[test]
fn conflict_copies_can_be_listed_read_renamed_and_deleted() {
    let mut volume = Volume::new();
    volume.inside(&format!(
        r#"{SUFFIXES}
        mkdir -p short long tree/folder/inner
        seq 9000 | tee short/a.txt "long/$long.txt" > "tree/folder/inner/$long"
        for original in short/* long/* tree/*; do
            for suffix in "${{suffixes[@]}}"; do cp -r "$(stored "$original")"{{,"$suffix"}}; done
        done"#
    ));
    volume.remount();
    let listing = volume.inside("find . | sort");
    volume.remount();
    assert_eq!(volume.inside("find . | sort"), listing, "the names are not stable");
    volume.inside(
        r#"equal "$(ls short | grep -cE '^a \(conflict [0-9]+\)\.txt$')" 6
        equal "$(ls long | grep -cE '^l+ \(conflict [0-9]+\)\.txt$')" 6
        equal "$(ls tree | grep -cE '^folder \(conflict [0-9]+\)$')" 6
        for file in short/* long/* tree/*/inner/*; do cmp "$file" <(seq 9000); done
        for folder in short long; do
            copies=("$folder"/*conflict*)
            original=$(ls -d "$folder"/* | grep -v conflict)
            echo chosen >> "${copies[0]}"
            mv "${copies[0]}" "$original"
            equal "$(tail -n 1 "$original")" chosen
            mv "${copies[1]}" "$folder/renamed"
            rm "$original" "${copies[2]}"
        done
        copies=(tree/*conflict*)
        echo new > "${copies[0]}/new"
        mv "${copies[0]}" tree/renamed
        rm -r tree/folder "${copies[1]}""#,
    );
    volume.remount();
    volume.inside(
        r#"equal "$(ls short long | grep -c '(conflict')" 6
        equal "$(ls tree | wc -l) $(ls tree/renamed | xargs)" '5 inner new'
        for file in short/* long/* tree/*/inner/*; do cmp "$file" <(seq 9000); done
        rm -r ./*
        equal "$(ls "$STORE")" plyfs.toml"#,
    );
}

#[test]
fn a_long_name_survives_a_conflict_over_its_side_file() {
    let mut volume = Volume::new();
    volume.inside(&format!(
        r#"{SUFFIXES}
        for index in "${{!suffixes[@]}}"; do
            mkdir "$index"
            echo kept > "$index/$long"
            side=$(echo "$(stored "$index")"/1*)
            mv "$side" "$side${{suffixes[index]}}"
        done
        # A torn one must not hide a good copy.
        : > "$side""#
    ));
    volume.remount();
    volume.inside(&format!(
        r#"{SUFFIXES} for folder in *; do equal "$(ls "$folder")" "$long"; done; rm -r ./*"#
    ));
}

#[test]
fn a_long_name_survives_when_one_device_removes_what_another_edits() {
    let mut volume = Volume::new();
    let cases = r#"long=$(printf 'l%.0s' {1..120}); cases='deleted renamed moved folder-deleted folder-moved'
        "#;
    volume.inside(&format!(
        r#"{cases} for case in $cases; do
            mkdir -p "$case/$long"; echo old | tee "$case/$long.txt" > "$case/$long/inner"
        done"#
    ));
    volume.unmount();
    volume.outside(&format!(
        r#"{cases} cp -a store base; cp -a store other
        attach other mount
        for case in $cases; do seq 9000 | tee "mount/$case/$long.txt" > "mount/$case/$long/inner"; done
        plyfs unmount mount
        attach store mount
        (cd mount; rm -r deleted/* folder-deleted; mv moved/* .; mv folder-moved elsewhere
        mv "renamed/$long" renamed/a; mv "renamed/$long.txt" renamed/b)
        plyfs unmount mount
        # Only what the other device has changed comes back.
        rsync -a --prune-empty-dirs --compare-dest="$PWD/base" other/ changed/
        rsync -a changed/ store/
        plyfs check store --passphrase-file passphrase | grep ' 0 damaged, 0 repaired, 0 notices'"#
    ));
    let compare = format!(
        r#"{cases} for case in $cases; do cmp "$case/$long.txt" <(seq 9000); cmp "$case/$long/inner" <(seq 9000); done"#
    );
    volume.mount();
    volume.inside(&compare);
    // By now the side files are back.
    volume.outside("rm -r store/.plyfs/plies/long-names");
    volume.remount();
    volume.inside(&compare);
}

#[test]
fn a_deleted_long_name_is_kept_for_three_months_and_no_longer() {
    let mut volume = Volume::new();
    volume.inside(r#"touch "$(printf 'l%.0s' {1..120})"{1,2}; rm ./*1"#);
    volume.unmount();
    volume.outside(
        r#"cd store/.plyfs/plies/long-names
        now=$(echo [0-9]*)
        for age in 2 4; do cp -r "$now" $((now - age)); done"#,
    );
    volume.mount();
    volume.unmount();
    volume.outside(
        r#"equal "$(ls store | wc -l) $(find store/.plyfs/plies/long-names -type f | wc -l)" '3 3'"#,
    );
}

#[test]
fn a_copy_of_the_volume_file_is_hidden_and_a_users_own_toml_is_not() {
    let stack = r#"printf '%s\n' 'top = { kind = "encrypt", names = false, over = "disk" }' \
        'disk = { kind = "folder", path = "." }' > stack"#;
    for (script, flags) in [(stack, "--stack stack"), ("", "--transparent"), ("", "")] {
        let mut volume = Volume::prepared(Setup::default(), &format!("mkdir store; {script}"), flags);
        volume.inside("echo mine > plyfs-notes.toml");
        volume.outside("cp store/plyfs{,-HOST-safeBackup-0001}.toml");
        volume.remount();
        volume.inside(r#"equal "$(ls -A): $(cat plyfs-notes.toml)" 'plyfs-notes.toml: mine'"#);
        volume.unmount();
        volume.outside("plyfs check store --passphrase-file passphrase | grep ' 0 notices'");
    }
}

#[test]
fn merged_directories_show_every_entry_and_duplicates_as_conflicts() {
    let mut volume = Volume::new();
    volume.inside(
        r#"for side in left right; do
            mkdir -p "$side/both"
            echo "$side" | tee "$side/$side" "$side/same.txt" > "$side/both/$side"
        done
        mv "$(stored right)"/* "$(stored left)""#,
    );
    volume.remount();
    volume.inside(
        r#"cd left
        equal "$(cat left right | xargs) $(cat same*.txt | sort | xargs)" 'left right left right'
        equal "$(cat both*/* | sort | xargs)" 'left right'
        fails 'cannot overwrite' bash -Cc ': > right'
        echo more | tee -a left >> right
        rm same.txt
        equal "$(ls same*)" same.txt
        mv both\ */* both
        rmdir both\ *"#,
    );
    volume.remount();
    volume.inside(
        r#"equal "$(ls left left/both | xargs)" 'left: both left right same.txt left/both: left right'
        equal "$(cat left/left left/right | xargs)" 'left more right more'
        rm -r left right"#,
    );
}

#[test]
fn litter_goes_with_its_directory_and_unknown_files_stay() {
    Volume::new().inside(
        r#"mkdir littered replaced unknown archive fresh
        touch fresh/file
        for folder in littered replaced unknown; do
            touch "$(stored "$folder")"/{.DS_Store,._x,Desktop.ini,Thumbs.db,.syncthing.x.tmp}
            touch "$(stored "$folder")/$(basename "$(stored fresh/file)").1a2b3c4d.partial"
            # rclone puts its suffix in the place of the end of a name over 100 bytes.
            for len in 116 141 167 192; do touch "$(stored "$folder")/$(printf 'x%.0s' $(seq $((len - 17)))).1a2b3c4d.partial"; done
            mkdir "$(stored "$folder")/@eaDir"
        done
        mkdir "$STORE/.stfolder" "$(stored archive)/.stversions"
        echo mine | tee "$STORE/notes.txt" "$(stored unknown)/notes.txt" > "$(stored archive)/.stversions/old"
        equal "$(find . -mindepth 1 | wc -l)" 6
        rmdir littered
        mv -T fresh replaced
        fails 'not empty' rmdir unknown
        fails 'not empty' rmdir archive
        grep -q 'unknown files' "$SANDBOX/daemon.log"
        equal "$(grep -rlx mine "$STORE" | wc -l)" 3"#,
    );
}

#[test]
fn a_careless_copy_opens_the_same() {
    let mut volume = Volume::new();
    volume.like_a_plain_folder(
        r#"mkdir -p a/b
        noise 9000 | tee a/b/file "a/$(printf 'l%.0s' {1..200})" > sparse
        truncate -s 3M sparse
        noise 100K > punched
        fallocate --punch-hole -o 10K -l 50K punched
        : > empty"#,
    );
    volume.inside("setfattr -n user.note -v lost a sparse");
    volume.unmount();
    // Holes filled, attributes and times lost, and every name in capitals.
    volume.outside(
        r#"cp -r --sparse=never store copy
        find copy -depth -mindepth 1 | while read -r path; do
            name=${path##*/}
            [ "$name" = "${name^^}" ] || mv "$path" "${path%/*}/${name^^}"
        done
        rm -r store
        mv copy store"#,
    );
    volume.mount();
    volume.outside("same_trees plain mount");
    volume.like_a_plain_folder(
        "for file in a/l* a/b/file sparse; do echo more >> $file; done; mv a/l* a/b; mv punched empty; touch a/new",
    );
    volume.inside("rm -r ./*");
}

#[test]
fn rclone_bisync_merges_two_devices() {
    let mut volume = Volume::new();
    let work = |side: &str| {
        format!(
            r#"long=$(printf 'l%.0s' {{1..200}})
            mkdir both
            echo {side} | tee {side} both/{side} both/same "both/$long" >> shared.txt"#
        )
    };
    volume.inside("for file in shared.txt gone {1..9}; do echo base > $file; done");
    volume.unmount();
    let bisync = "rclone bisync store other --quiet --workdir state";
    volume.outside(&format!("mkdir other; {bisync} --resync"));
    let change = |store: &str, side: &str| {
        format!(
            "echo {side} > {side}
            plyfs passwd {store} --passphrase-file passphrase --new-passphrase-file {side} --kdf cheap"
        )
    };
    volume.outside(&format!(
        r#"attach store mount; (cd mount; rm gone; {}); plyfs unmount mount
        attach other mount; (cd mount; {}); plyfs unmount mount
        {}
        {}
        {bisync}
        for store in store other; do for side in left right; do
            plyfs mount $store mount --passphrase-file $side 2> said
            grep -q 'conflict copy of the volume file' said
            equal "$(cd mount; cat left right both/left both/right | xargs)" 'left right left right'
            equal "$(cat mount/shared*.txt | sort | xargs)" 'base base left right'
            equal "$(cat mount/both/same* mount/both/lll* | sort | xargs)" 'left left right right'
            test ! -e mount/gone
            plyfs unmount mount
        done; done
        plyfs passwd other --conflicts drop --passphrase-file left --new-passphrase-file passphrase --kdf cheap
        {bisync}
        fails 'wrong passphrase' plyfs mount store mount --passphrase-file right"#,
        work("left"),
        work("right"),
        change("store", "left"),
        change("other", "right"),
    ));
    volume.mount();
    volume.inside("rm -r ./*");
}

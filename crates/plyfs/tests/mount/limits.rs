//! Far more files, directories and depth than the daemon has descriptors.

use std::fs;

use crate::harness::{Setup, Volume};

fn with_few_descriptors() -> Volume {
    Volume::with(Setup { descriptors: Some(256), ..Setup::default() })
}

#[test]
fn thousands_of_files_and_directories() {
    let mut volume = with_few_descriptors();
    volume.like_a_plain_folder(
        r#"mkdir -p wide {1..40}/{1..40}
        for folder in {1..40}/{1..40}; do echo "$folder" > "$folder/file"; done
        for number in {1..3000}; do echo $number > wide/$number; done
        cp -al wide linked
        mkdir moved
        mv {1..20} moved
        find . | wc -l"#,
    );
    assert_eq!(volume.inside("rm -r ./*; ls -A"), "");
}

#[test]
fn a_listing_misses_nothing_while_its_entries_are_removed() {
    let volume = with_few_descriptors();
    volume.inside("mkdir wide; cd wide; touch {1..3000}");
    let remove = |entry: std::io::Result<fs::DirEntry>| fs::remove_file(entry.unwrap().path()).unwrap();
    assert_eq!(fs::read_dir(volume.path("wide")).unwrap().map(remove).count(), 3000);
    fs::remove_dir(volume.path("wide")).unwrap();
}

#[test]
fn a_path_deeper_than_path_max() {
    let mut volume = with_few_descriptors();
    let descend = |step: &str| {
        format!("hundred=$(printf 'level/%.0s' {{1..100}}); for _ in {{1..15}}; do {step}; done")
    };
    volume.inside(&(descend("mkdir -p $hundred; cd $hundred") + "; echo bottom > file"));
    volume.remount();
    assert_eq!(
        volume.inside(&(descend("cd $hundred") + r#"; mv "$MOUNT"/{level,moved}; cat file"#)),
        "bottom\n"
    );
    assert_eq!(volume.inside("find . -name file -printf '%d\n'; rm -r moved; ls -A"), "1501\n");
}

#[test]
fn files_beyond_the_cache_are_forgotten_and_lose_nothing() {
    let volume = Volume::with(Setup { flags: &["-o", "cached_files=20"], ..Setup::default() });
    volume.inside(
        r#"echo first > first; cat first; echo held > held; exec 3>> held; echo unwritten >&3
        pages() { equal "$(fincore --noheadings --raw --output PAGES "$1")" "$2"; }
        pages first 1
        for number in {1..300}; do echo $number > $number; read -r < $number; done
        # Looking makes a file recent, so each try takes another.
        oldest=0
        forgotten() { pages $((++oldest)) 0; }
        # An older kernel cannot be asked to forget.
        if dpkg --compare-versions "$(uname -r)" ge 6.18; then soon forgotten; fi
        echo more >&3; exec 3>&-
        equal "$(cat first held | xargs)" 'first held unwritten more'
        equal "$(cat {1..300})" "$(seq 300)""#,
    );
}

//! When reading moves an atime, under each mount option.

use crate::harness::{Setup, Volume};

/// Prints, for a first and a second read of a file and of a directory, which of the atime and the ctime moved.
const READS: &str = r#"
    mkdir folder; echo text > file; touch -d @1 file folder
    moved() {
        read -r atime ctime < <(stat -c '%.9X %.9Z' "$2"); sleep 0.02
        "$@" > /dev/null
        [ "$atime" = "$(stat -c %.9X "$2")" ] && echo -n - || echo -n a
        [ "$ctime" = "$(stat -c %.9Z "$2")" ] && echo -n '- ' || echo -n 'c '
    }
    moved cat file; moved cat file; moved ls folder"#;

/// The store is a tmpfs, so that its own rule is known.
fn on_store(store: &str, flags: &'static [&'static str]) -> String {
    let script = format!("mkdir store; mount -t tmpfs -o {store} store store");
    let volume = Volume::prepared(Setup { flags, ..Setup::default() }, &script, "");
    volume.inside(&format!(r#"trap 'umount --lazy "$STORE"' EXIT{READS}"#))
}

#[test]
fn every_option_is_honoured() {
    assert_eq!(on_store("relatime", &[]), "a- -- a- ");
    assert_eq!(on_store("relatime", &["-o", "relatime,lazytime"]), "a- -- a- ");
    assert_eq!(on_store("relatime", &["-o", "noatime"]), "-- -- -- ");
    assert_eq!(on_store("relatime", &["-o", "nodiratime"]), "a- -- -- ");
    assert_eq!(on_store("relatime", &["-o", "strictatime"]), "a- ac a- ");
    assert_eq!(on_store("strictatime", &["-o", "strictatime"]), "a- a- a- ");
    let undone = &["-o", "noatime,strictatime,nodiratime,atime,nostrictatime,diratime,norelatime,nolazytime"];
    assert_eq!(on_store("strictatime", undone), "a- -- a- ");
}

#[test]
fn a_store_that_keeps_no_atimes_is_written_to_only_if_an_option_asks() {
    assert_eq!(on_store("noatime", &[]), "-- -- -- ");
    assert_eq!(on_store("noatime", &["-o", "relatime"]), "ac -- ac ");
    assert_eq!(Volume::packed().inside(READS), "-- -- -- ");
}

#[test]
fn nothing_but_a_users_read_moves_an_atime() {
    let mut volume = Volume::new();
    volume.inside("mkdir folder; noise 9000 > folder/file; touch -d @1 folder/file folder");
    volume.remount();
    volume.inside(
        "touch -m folder/file folder; echo more >> folder/file; truncate -s 5000 folder/file
        dd if=folder/file of=/dev/null iflag=noatime status=none",
    );
    volume.unmount();
    volume.outside("plyfs check store --passphrase-file passphrase");
    volume.mount();
    assert_eq!(volume.inside("stat -c %X folder/file folder"), "1\n1\n");
}

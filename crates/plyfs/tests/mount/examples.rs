//! The stack files in `examples/stacks`: each through a mount, and then what has reached its stores.

use std::path::Path;

use crate::harness::{Setup, Volume};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/stacks");

const TOOLS: &str = r#"cd store
    # big STORE: the sums of its large files. shows STORE: whether it holds any of their text.
    big() { find "$1" -name .plyfs -prune -o -type f -size +100k -exec sha256sum {} + | cut -c1-64; }
    shows() { grep -rqF 'a canary' "$1"; }
    hides() { ! shows "$1"; }
    nameless() { equal "$(find "$1" -name one -o -name folder)" ''; }
    # packs STORE: it has gained an object of some size, but far less than the text, which compresses.
    packs() { find "$1" -type f -newer "$1/plyfs.toml" -size +15k | grep .; equal "$(find "$1" -newer "$1/plyfs.toml" -size +300k)" ''; }
    as_is() { cmp "$1/one" ../plain/one; diff -r "$1/folder" ../plain/folder; }
"#;

/// Fills a volume of this stack, and runs `stores` in its folder. Without `spare`, it must still hold everything.
fn run(name: &str, stores: &str, spare: &str) {
    let copy = format!("cp '{EXAMPLES}/{name}.toml' stack.toml");
    let mut volume = Volume::prepared(Setup::default(), &copy, "--stack stack.toml");
    volume.like_a_plain_folder(
        "chmod 755 .
        seq -f 'a canary %08g' 50000 > one
        dd if=one of=two bs=1000 status=none
        mkdir folder; echo small > folder/file; ln -s file folder/link",
    );
    volume.unmount();
    volume.outside(&format!("{TOOLS}{stores}"));
    volume.outside(&format!("cd store; rm -rf {spare}"));
    volume.mount();
    volume.outside("same_trees plain mount");
}

macro_rules! examples {
    ($($name:ident: $stores:literal, without $spare:literal;)*) => {
        $(#[test]
        fn $name() {
            run(stringify!($name), $stores, $spare);
        })*

        #[test]
        fn every_example_is_run() {
            for entry in Path::new(EXAMPLES).read_dir().unwrap() {
                let name = entry.unwrap().file_name();
                assert!([$(concat!(stringify!($name), ".toml")),*].contains(&name.to_str().unwrap()), "{name:?}");
            }
        }
    };
}

examples! {
    plain: "as_is a", without "";
    identity: "as_is a", without "";
    randomized: "hides a; nameless a; equal $(big a | sort -u | wc -l) 2", without "";
    deterministic: "hides a; nameless a; equal $(big a | wc -l) 2; equal $(big a | sort -u | wc -l) 1", without "";
    xor: "for s in a b c; do hides $s; nameless $s; packs $s; done
        equal $({ big a; big b; big c; } | sort | uniq -d | wc -l) 0", without "";
    replicated: "as_is a; as_is b; as_is c", without "a b";
    erasure: "for s in a b c; do hides $s; nameless $s; packs $s; done", without "a";
}

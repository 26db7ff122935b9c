//! What a user plainly did not mean is refused before the passphrase is asked for, with a step that works.

use crate::scene::Scene;

const STACK: &str = r#"stack() { printf 'top = { kind = "encrypt", over = "low" }\nlow = { kind = "%s", %s = "%s" }\n' "$@" > stack; }"#;

#[test]
fn a_remote_or_an_unexpanded_home_does_not_become_a_folder() {
    let scene = Scene::new();
    let before = scene.shell("ls -AR").ok().out;
    for (name, cause) in [
        ("gdrive:backup", "rclone mount"),
        ("gdrive:", "rclone mount"),
        ("me@nas:/srv/vault", "sshfs"),
        ("packed:gdrive:backup", "gdrive:backup"),
        ("~/backup", "nothing has expanded"),
        ("$HOME/backup", "nothing has expanded"),
    ] {
        for (status, words) in [
            (1, "init @"),
            (1, "init @ --mirror a b"),
            (2, "init made --mirror a @"),
            (2, "init made --split @ b"),
            (2, "init made --erasure a b @"),
            (1, "store add vault @"),
            (1, "store replace vault store @"),
            (1, "mount @ mnt"),
            (1, "check @"),
            (1, "recover @"),
            (1, "export vault @"),
            (1, "import vault @"),
        ] {
            scene.run(&words.replace('@', name)).fails(status, cause).says("write ./");
        }
    }
    assert_eq!(scene.shell("ls -AR").ok().out, before);
}

#[test]
fn a_folder_with_a_colon_works_if_it_exists_or_starts_with_a_dot() {
    Scene::empty().script(
        r#"
        mkdir a:b c:d; make_at a:b; ply store add a:b ./e:f; ply store add a:b c:d/inner; ply store add a:b sub/g:h
        whole e:f; whole c:d/inner; ply export a:b ./out:put; ply import a:b out:put
        rm -r e:f; ply store remove a:b e:f
        "#,
    );
}

#[test]
fn a_stack_files_paths_are_expanded_or_refused() {
    Scene::empty().script(&format!(
        r#"{STACK}
        for path in gdrive:backup me@nas:/srv '~bob/data' '$HOME/data'; do
          stack folder path "$path"; fails "write ./$path" ply init vault --stack stack
          stack objects url "packed:$path"; fails "write ./$path" ply init vault --stack stack
          test ! -e vault
        done
        export HOME=$PWD/home; stack folder path '~/data'; make_at vault --stack stack
        test -e home/data/plyfs.toml; test ! -e 'vault/~'; HOME=/nonexistent whole vault
        stack folder path ./a:b; make_at dotted --stack stack; test -d dotted/a:b
        stack folder path a:b; mkdir -p there/a:b; make_at there --stack stack
        "#
    ));
}

#[test]
fn an_encrypted_folder_is_not_imported_as_plain_files() {
    let scene = Scene::new();
    scene.script(
        r#"
        mkdir old; gocryptfs -init -q -scryptn 10 -passfile pw old; mkdir keyless; cp old/gocryptfs.diriv keyless
        make_at other; cp -a other lost; rm lost/plyfs.toml; cp -a other damaged; echo '<' > damaged/plyfs.toml
        make_at packed:objects
        "#,
    );
    for (dir, step) in [
        ("old", "--from gocryptfs"),
        ("keyless", "--from gocryptfs"),
        ("other", "--from plyfs"),
        ("lost", "--from plyfs"),
        ("damaged", "--from plyfs"),
        ("objects", "plyfs import vault packed:"),
    ] {
        scene.run(&format!("import vault {dir}")).fails(1, step).says("--as-is");
    }
    scene.run("import vault packed:objects").fails(1, "plyfs import vault packed:");
    scene.script(
        r#"
        ply mount other MOUNT --read-only; ply import vault MOUNT; "$PLYFS" unmount MOUNT; whole vault
        ply init second --kdf cheap; ply import second other --as-is; ply export second copy; whole copy
        # One name like an object's makes no store.
        cp "$(find objects -type f -print -quit)" in; ply import vault in
        "#,
    );
}

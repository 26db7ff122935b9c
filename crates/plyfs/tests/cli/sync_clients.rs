//! A folder that a sync client manages cannot be one copy of a mirror.

use crate::scene::Scene;

#[test]
fn init_knows_each_client_by_its_marker() {
    let scene = Scene::empty();
    for (index, (marker, client)) in [
        (".dropbox", "Dropbox"),
        (".dropbox.cache/x", "Dropbox"),
        (".stfolder/x", "Syncthing"),
        (".sync_0123456789ab.db", "Nextcloud"),
        ("._sync_0123456789ab.db", "Nextcloud"),
        (".tmp.driveupload/x", "Google Drive"),
        (".insync-trash/x", "Insync"),
        (".849C9593-D756-4E56-8D6E-42412F2A707B", "OneDrive"),
        (".sync/ID", "Resilio"),
        (".debris/x", "MEGA"),
    ]
    .into_iter()
    .enumerate()
    {
        scene.write(&format!("{index}/{marker}"), "");
        for store in [format!("{index}"), format!("{index}/deep/er")] {
            scene.run(&format!("init vault --mirror a {store}")).fails(1, client).says("packed:");
            assert!(!scene.path("a").exists() && !scene.path(&format!("{index}/deep")).exists());
        }
    }
    scene.script(
        r#"mkdir -p home/{.config/onedrive,OneDrive,.dropbox,.sync}; ln -s 2 link
        fails OneDrive ply init vault --mirror a home/OneDrive/b
        fails Syncthing ply init vault --mirror a link/b
        echo "top = { kind = 'mirror', over = ['a', 'secret'] }
              secret = { kind = 'encrypt', over = 'b' }
              a = { kind = 'folder', path = 'a' }
              b = { kind = 'folder', path = '../2/b' }" > stack
        fails Syncthing ply init vault --stack stack
        ply init settings --kdf cheap --mirror home/a home/b
        ply init shares --kdf cheap --split 0/share 2/share
        ply init objects --kdf cheap --mirror near packed:2/objects"#,
    );
}

#[test]
fn no_change_of_stores_makes_such_a_copy() {
    Scene::empty().script(
        r#"mkdir -p synced/.stfolder; make_volume --mirror a b
        fails Syncthing ply store add vault synced/c
        fails Syncthing ply store replace vault b synced/c
        mv b synced/b; fails Syncthing ply store move vault store-2 synced/b; mv synced/b b
        ply mount vault mnt; fails Syncthing "$PLYFS" store add mnt synced/c; "$PLYFS" unmount mnt
        test ! -e synced/c

        make_at synced/alone
        fails 'store replace' ply store add synced/alone copy; test ! -e copy
        ply store replace synced/alone synced/alone moved
        ply store add moved packed:synced/objects; whole moved"#,
    );
}

#[test]
fn a_mirror_that_has_one_opens_with_a_warning() {
    Scene::empty().script(
        r#"make_volume --mirror a synced/b; mkdir synced/.stfolder
        says "warning: Syncthing syncs $PWD/synced/b" ply ls vault
        says 'Syncthing syncs' ply mount vault mnt
        says '"sync_client": "Syncthing"' "$PLYFS" status mnt --json
        "$PLYFS" store replace mnt synced/b c; "$PLYFS" unmount mnt
        equal "$(ply ls vault 2>&1 > /dev/null)" ''"#,
    );
}

//! The Debian package, laid over `/usr` in a mount namespace of its own, and used through mount(8).

use crate::scene::Scene;

const ASSEMBLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/assemble");

const INSTALLED: &str = r#"
mount -t overlay -o "lowerdir=$PWD/root/usr:/usr" package /usr
PATH=/usr/bin:/usr/sbin
trap 'plyfs unmount --lazy "my files" 2> /dev/null || :' EXIT
mkdir 'my files'
secret=passphrase_file=$PWD/pw
is_gone() { ! grep -qs VmRSS "/proc/$1/status"; }

mount -t plyfs -o "$secret" vault 'my files'
echo canary > 'my files/note'
daemon=$(daemon_of 'my files')
options() { findmnt --noheadings --output VFS-OPTIONS "$PWD/my files"; }
equal "$(options)" rw,nosuid,nodev,relatime
fails 'open for writing' mount -o remount,ro 'my files' 3>> 'my files/note'
mount -o remount,ro,noexec,noatime 'my files'
equal "$(options)" ro,nosuid,nodev,noexec,noatime
fails 'Read-only file system' touch 'my files/note'
mount -o remount,rw,exec,atime,suid 'my files'
equal "$(options)" rw,nodev,relatime
touch 'my files/note'
mount -o remount,strictatime 'my files'; mount -o remount,nosuid 'my files'
equal "$(options)" rw,nosuid,nodev
fails 'cannot be added' mount -o remount,allow_other 'my files'
# As systemd calls it.
(cd 'my files'; fails 'it is busy' umount "$PWD" -c)
umount 'my files'
is_gone "$daemon"

for type in plyfs fuse.plyfs; do
    options='ro,noexec,allow_other,idle=1h,nofail,_netdev,x-systemd.requires=a.mount,comment=b,cached_files=9'
    echo "$PWD/vault $PWD/my\\040files $type passphrase-command=cat\\040$PWD/pw,$options 0 0" > fstab
    mount --fstab fstab --all
    mount --fstab fstab --all
    equal "$(as 1234 cat < 'my files/note')" canary
    [[ $(findmnt --noheadings --output OPTIONS "$PWD/my files") == ro,*noexec*allow_other* ]]
    fails 'opened read-only' mount -o remount,rw 'my files'
    umount 'my files'
    status 1 findmnt "$PWD/my files"
done

mount -t plyfs -o "$secret,dev,suid,strictatime,nodiratime" vault 'my files'
equal "$(options)" rw,nodiratime
umount 'my files'
echo "$PWD/vault $PWD/my\040files plyfs $secret,dev,suid 0 0" > fstab
mount --fstab fstab -o nodev "$PWD/my files"
equal "$(options)" rw,nodev,relatime
umount 'my files'

mount --fake -t plyfs -o "$secret" vault 'my files'
status 12 mount -t plyfs -o "passphrase_file=$PWD/new" vault 'my files'
fails 'unknown mount option `passphrase=x`' mount -t plyfs -o "$secret,passphrase=x" vault 'my files'
status 1 findmnt "$PWD/my files"

says --passphrase-file man plyfs-mount
says fstab man umount.fuse.plyfs
says --recipient man plyfs-slot-add
source /usr/share/bash-completion/completions/plyfs
COMP_WORDS=(plyfs mount --read) COMP_CWORD=2
_plyfs plyfs --read mount
equal "${COMPREPLY[*]}" --read-only
test -f /usr/lib/*/security/pam_plyfs.so
test -f /usr/lib/systemd/user/plyfs@.service
test -f /usr/lib/systemd/system/sleep.target.wants/plyfs-sleep.service
"#;

#[test]
fn the_package_mounts_from_fstab_and_has_its_manual() {
    let scene = Scene::new();
    scene.write("installed", INSTALLED);
    scene.script(&format!(
        r#"package=$('{ASSEMBLE}' "$PLYFS" "$(dirname "$PLYFS")/deps/libpam_plyfs.so" /dev/null .)
        says 'fuse3, libpam-runtime, libc6' dpkg-deb --field "$package" Depends
        dpkg-deb --extract "$package" root
        unshare --mount bash -euc "$(declare -f); $(cat installed)""#
    ));
}

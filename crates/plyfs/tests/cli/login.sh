# shellcheck shell=bash
# Starts each test of the PAM module, in a mount namespace whose /etc and /run are its own. There `alice` has the
# password in `pw`. $MODULE is the module.
umount -a -c -l -t fuse.plyfs || true
mkdir -p dev etc/pam.d home
mount -t tmpfs none dev && mknod -m 666 dev/fuse c 10 229 && mount --bind dev/fuse /dev/fuse
mount -t tmpfs -o mode=755 none /run
truncate -s 32M image && mkfs.ext4 -q -b 4096 -O encrypt image && mount -o loop image home
install -m 755 "$PLYFS" plyfs && install -m 644 "$MODULE" pam_plyfs.so && chmod 755 . && chown 54321:54321 home
cp -a /etc/{alternatives,ld.so.cache,security} etc && touch etc/environment && ln -s /proc/self/mounts etc/mtab
printf '%s\n' root:x:0:0::/:/bin/sh "alice:x:54321:54321::$PWD/home:/bin/sh" > etc/passwd
printf '%s\n' root:x:0: alice:x:54321: club:x:54322:alice > etc/group
echo 'alice:*:20000:0:99999:7:::' > etc/shadow
mount --bind etc /etc
trap 'touch over; umount -c -l home/private 2> /dev/null || true' EXIT

# A session lasts as long as this, its `account` step, does.
cat > hold << EOF
#!/bin/sh
touch $PWD/in.\$PPID
while [ -e $PWD/in.\$PPID ] && [ ! -e $PWD/over ]; do sleep 0.02; done
EOF
chmod 755 hold

# service ARGUMENT...: even as `required`, the module must refuse nothing.
service() {
  local line="required $PWD/pam_plyfs.so program=$PWD/plyfs $*"
  printf '%s\n' 'auth requisite pam_unix.so nodelay' "auth $line" "account required pam_exec.so $PWD/hold" \
    'password requisite pam_unix.so sha512 minlen=1' "password $line" "session $line" > /etc/pam.d/plyfs-test
}

pam() { pamtester plyfs-test alice "$@"; }
alice() { as 54321 ./plyfs "$@" < pw; }

# log_in PASSWORD_FILE: sets $session.
log_in() {
  pamtester plyfs-test alice authenticate open_session acct_mgmt close_session < "$1" &
  session=$!
  for _ in {1..600}; do if [ -e "in.$session" ]; then return; fi; sleep 0.05; done
  return 1
}

log_out() { rm "in.$1" && wait "$1"; }

service timeout=60
cat pw pw | pam chauthtok

# shellcheck shell=bash
# Functions for the scripts of a scene.
export SANDBOX=$PWD
umask 022
# The source of most copies, with the mode that `export` gives its folder.
mkdir -p in && chmod 700 in

ply() { "$PLYFS" "$@" --passphrase-file "$SANDBOX/pw"; }

# status N COMMAND...: the command must exit with status N.
status() {
  local got=0
  "${@:2}" || got=$?
  equal "$got" "$1"
}

# stored_of_size SIZE: the stored file in `vault` of the one file of that size, which must exceed a block.
stored_of_size() {
  local last=$((($1 + 47) / 4064))
  local payload=$(($1 - (last * 4064 - 48)))
  # A large file's spare id takes 16 bytes, so a shorter last payload is counted from 4064 on.
  if (($1 > 1 << 20 && payload < 16)); then payload=$((payload + 4064)); fi
  find vault -type f -size "$(((last + 1) * 4096 + payload))c" -print -quit
}

# spoil SIZE OFFSET: overwrites some bytes of that stored file.
spoil() { printf 'spoilt!!' | dd of="$(stored_of_size "$1")" bs=1 seek="$2" conv=notrunc status=none; }

# bulk STORE: the stored file or object in that folder that has the start of the large file of `make_at`.
bulk() { find "$1" -name .plyfs -prune -o -type f -size +100k -newer in/note -print; }

# make_volume FLAG...: makes `vault`, with the file `note` and the folder `in`'s files in it.
make_volume() { make_at vault "$@"; }

# make_at VOLUME FLAG...: the same, anywhere.
make_at() {
  ply init "$@" --kdf cheap > key
  printf canary > in/note
  mkdir -p in/deep/er && noise 300000 > in/deep/er/large && ln -sf note in/link
  ply import "$1" in
}

# whole VOLUME: it holds just what `in` does.
whole() {
  rm -rf out
  ply export "$1" out
  diff -r --no-dereference in out
}

# without FOLDERS COMMAND...: runs it while those are empty, as on unmounted disks. They must stay so.
without() {
  local folder
  for folder in $1; do mv "$folder" "$folder.away" && mkdir "$folder"; done
  "${@:2}"
  for folder in $1; do rmdir "$folder" && mv "$folder.away" "$folder"; done
}

# says TEXT COMMAND...: the command must succeed, and say TEXT.
says() {
  local said
  said=$("${@:2}" 2>&1) || { echo "${*:2} failed: $said" >&2; return 1; }
  [[ $said == *"$1"* ]] || { echo "${*:2} said '$said', not '$1'" >&2; return 1; }
}

# healthy: waits until the mount on `mnt` is not degraded.
healthy() { soon says '"degraded": false' "$PLYFS" status mnt --json; }

# warns TEXT COMMAND...: the command must exit with status 4, and say TEXT.
warns() {
  local said got=0
  said=$("${@:2}" 2>&1) || got=$?
  [[ $got == 4 && $said == *"$1"* ]] || { echo "${*:2} gave $got and said '$said', not '$1'" >&2; return 1; }
}

# elsewhere COMMAND...: runs it as another device.
elsewhere() { XDG_STATE_HOME=$SANDBOX/other-state XDG_CACHE_HOME=$SANDBOX/other-cache "$@"; }

# session SCRIPT [FLAG...]: mounts `vault` on `mnt`, runs the script there, and unmounts.
session() { ply mount vault mnt "${@:2}"; (cd mnt && eval "$1"); "$PLYFS" unmount mnt; }

# both SCRIPT: runs it in `in` and in `mnt`.
both() { (cd in && eval "$1"); (cd mnt && eval "$1"); }

# new_disk IMAGE: makes an empty ext4 image.
new_disk() { truncate -s 32M "$1"; mkfs.ext4 -q "$1"; }

# by FILE COMMAND...: runs a plyfs command with the secret in that file.
by() { "$PLYFS" "${@:2}" --passphrase-file "$1"; }

# mtimes FOLDER: the path and mtime of all that is in it.
mtimes() { (cd "$1" && find . -mindepth 1 -printf '%p %T@\n' | sort); }

# objects FOLDER: the names of the objects there, and the sums of their bytes.
objects() { (cd "$1" && find . -type f -printf '%P\0' | sort -z | xargs -0r cksum --); }

# added FOLDER BEFORE: the paths in it of the objects that are not as in that output of `objects`.
added() { objects "$1" | { grep -vxFf <(echo "$2") || true; } | cut -d' ' -f3; }

# traces: the files that this device keeps.
traces() { find "$SANDBOX/state" "$SANDBOX/cache" -type f 2> /dev/null || true; }

# daemon_of DIR: the process id of a mount's daemon.
daemon_of() { { "$PLYFS" status "$1" --json || equal $? 4; } | sed -n 's/.*"pid": \([0-9]*\).*/\1/p'; }

# kill_daemon: leaves a dead mount on `mnt`.
kill_daemon() {
  kill -9 "$(daemon_of mnt)"
  soon fails 'not connected' stat --file-system mnt
}

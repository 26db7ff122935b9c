# shellcheck shell=bash
# What the scripts that write samples share. They set `out` to the release's folder, and put the tree in $work/tree.

: "${out:?}"
work=$(mktemp -d)
export XDG_STATE_HOME=$work/state
mnt=$work/mnt
umask 022

ply() { plyfs "$@" --passphrase-file passphrase; }

# begin KIND VOLUME FLAG...: makes the volume, in a folder of its own that becomes the working directory.
begin() {
  mkdir -p "$work/$1" && cd "$work/$1" || exit
  echo "$2" > volume
  echo 'sample pässphrase' > passphrase
  ply init "${@:2}" > recovery-key 2> "$work/log" || { cat "$work/log" >&2; return 1; }
}

open() { ply mount "$(cat volume)" "$mnt" --allow-other; }

fill() {
  open
  cp -a "$work/tree/." "$mnt"
  plyfs unmount "$mnt"
}

pack() {
  tar --create --sparse --xattrs --xattrs-include='*' --numeric-owner --sort=name . |
    gzip -9 > "$out/${PWD##*/}.tar.gz"
}

# stacked KIND TABLES: begins a volume with that stack file.
stacked() {
  echo "$2" > "$work/stack.toml"
  begin "$1" vault --stack "$work/stack.toml" --kdf cheap
}

folder() { printf '[%s]\nkind = "folder"\npath = "%s"\n' "$1" "$1"; }
# table NAME KIND OVER [LINE]
table() { printf '[%s]\nkind = "%s"\nover = %s\n%s\n' "$1" "$2" "$3" "${4:-}"; }
# spread KIND: the tables of encryption over that ply, over three folders.
spread() { table top encrypt '"below"'; table below "$1" '["a", "b", "c"]'; folder a; folder b; folder c; }

# Chaff and the reserve are megabytes of noise. What `check` never reads is chaff, and a writer renews the reserve.
drop_padding() {
  local secret object
  for secret in passphrase recovery-key; do
    strace -f -A -s 4096 -e trace=%file -o "$work/opened" plyfs check "$(cat volume)" --passphrase-file $secret > /dev/null
  done
  find . -type f -regextype egrep -regex '.*/[0-9a-f]{64}(\.png)?' | while read -r object; do
    if ! grep -q "${object##*/}" "$work/opened" || [ "$(stat -c %s "$object")" -gt 200000 ]; then rm "$object"; fi
  done
}

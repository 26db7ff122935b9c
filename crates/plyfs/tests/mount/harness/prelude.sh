# shellcheck shell=bash
# Starts every test script, which then stops at its first failure. `plyfs` is on the PATH, $MOUNT is the mount
# of the volume in $STORE, and both lie in $SANDBOX, which is scratch space.
set -eEu -o pipefail
shopt -s inherit_errexit
trap 'echo "failed: $BASH_COMMAND" >&2' ERR

# equal GOT EXPECTED
equal() {
  [ "$1" = "$2" ] || { echo "got '$1', expected '$2'" >&2; return 1; }
}

# fails MESSAGE COMMAND...: the command must fail and say MESSAGE. A plain `! command` would not trip `set -e`.
fails() {
  local said
  if said=$("${@:2}" 2>&1); then echo "should have failed: ${*:2}" >&2; return 1; fi
  [[ $said == *"$1"* ]] || { echo "${*:2} said '$said', not '$1'" >&2; return 1; }
}

# exits STATUS COMMAND...
exits() {
  local status=0
  "${@:2}" || status=$?
  [ "$status" = "$1" ] || { echo "${*:2} ended with $status, not $1" >&2; return 1; }
}

# as ID COMMAND...: runs it as the user and group with that number, who need no account.
as() { setpriv --reuid="$1" --regid="$1" --clear-groups "${@:2}"; }

# noise BYTES: random bytes, the same in every call within one test.
noise() {
  [ -e "$SANDBOX/noise" ] || head -c 8M /dev/urandom > "$SANDBOX/noise"
  head -c "$1" "$SANDBOX/noise"
}

# manifest FOLDER: everything about a tree but its times.
manifest() (
  cd "$1" || exit
  each() { find . "${@:2}" -print0 | sort -z | xargs -0r bash -c "$1"' "$@"' bash; }
  each 'stat -c "%N %A %u:%g"' -type d
  each 'stat -c "%N %A %u:%g %h links, %s bytes, device %t:%T"' ! -type d
  each 'getfattr --no-dereference --dump --match=- --encoding=hex'
  each cksum -type f
)

# same_trees A B
same_trees() {
  manifest "$1" > "$SANDBOX/expected"
  manifest "$2" > "$SANDBOX/got"
  diff --text "$SANDBOX/expected" "$SANDBOX/got" >&2
}

# stored PATH: where the store keeps a file or directory of the mount, which shows the store's inode numbers.
stored() { find "$STORE" -inum "$(stat -c %i "$1")" | grep .; }

# soon COMMAND...: it must succeed within about ten seconds.
soon() {
  for _ in {1..100}; do "$@" 2> /dev/null && return; sleep 0.1; done
  "$@"
}

# attach VOLUME DIR [FLAG...]: mounts a further volume that has the same passphrase.
attach() { plyfs mount "$@" --passphrase-file "$SANDBOX/passphrase"; }

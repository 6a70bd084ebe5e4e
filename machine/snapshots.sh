# shellcheck shell=sh
# shellcheck disable=SC2154
# Loads a mirror's image into containerd without the copy of its layer that an import would store, read and hash again.
# The archive's digest has been checked, and mirror has checked that tar alone can unpack the layer. Needs images.sh.

snapshots() { runtime_cli "$LOAD_SECONDS" snapshots "$@"; }

# write_snapshot ARCHIVE LAYER OFFSET. ctr keeps what it makes from garbage collection, until that label is removed.
write_snapshot() (
  draft=trustygen-$2
  mount=$(snapshots prepare --target / "$draft" || { snapshots rm "$draft" && snapshots prepare --target / "$draft"; }) || exit
  folder=$(printf '%s\n' "$mount" | sed -n 's|^mount -t bind \(/.*/fs\) / -o .*|\1|p')
  umask 022
  # One of that name may be what a power cut left. It stays only if a container uses it.
  [ -d "$folder" ] &&
    { dd bs=1 skip="$3" count=0 status=none && tar -xpb 2048 -C "$folder" --numeric-owner --xattrs --xattrs-include '*'; } <"$1" &&
    { snapshots commit "$2" "$draft" || { snapshots rm "$2" && snapshots commit "$2" "$draft"; }; } && exit
  snapshots rm "$draft"
  exit 1
)

# import_directly ARCHIVE: false if it must be imported in the usual way. containerd 2 imports through another service.
import_directly() (
  # shellcheck disable=SC2046
  set -- "$1" $(head -c 65536 "$1" | tar -xO --occurrence trustygen-layer 2>/dev/null)
  [ "$#:${2:-}" = 4:1 ] && ctr --version | grep -q ' v\{0,1\}1\.[0-9]*\.' || exit 1
  exec 7>"$RUN/locks/$3"
  flock 7
  write_snapshot "$1" "$3" "$4" || exit
  # One at a time: containerd locks a member by its name, such as index.json, and sleeps over that with its database locked.
  exec 6>"$RUN/locks/import"
  flock 6
  # All that comes before the layer's header.
  head -c $(($4 - 512)) "$1" | runtime_cli "$LOAD_SECONDS" images import -
  status=$?
  flock -u 6
  snapshots label "$3" containerd.io/gc.root= || exit
  exit "$status"
)

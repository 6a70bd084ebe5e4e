# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Keeps each release whole in a folder named by its id, and installs one to the live paths. Needs download.sh.
# A line of files.list is `SHA256 MODE RESTARTS PATH`.

RELEASES=$STATE/releases
ORIGINALS=$STATE/originals # what the image had at the paths that a release has taken
RELEASE_FORMAT='# trustygen-files 1'

# first_word FILE: nothing if there is no such file.
first_word() {
  [ ! -f "$1" ] || sed -n '1s/ .*//; 1p' "$1"
}

current_release() { first_word "$STATE/current"; }

id_of_list() { sha256sum <"$1" | cut -c 1-16; }

paths_of_list() { [ ! -f "$1" ] || sed 1d "$1" | cut -d ' ' -f 4-; }

relative_paths() { paths_of_list "$1" | sed 's|^/|./|' | tr '\n' '\0'; }

# paths_of_release FOLDER: its files, and those that it makes from secrets.
paths_of_release() {
  paths_of_list "$1/files.list"
  [ ! -f "$1/files/etc/trustygen/secret-files" ] || cut -d ' ' -f 4- "$1/files/etc/trustygen/secret-files"
}

# is_whole FOLDER ID
is_whole() {
  [ -f "$1/files.list" ] && [ "$(id_of_list "$1/files.list")" = "$2" ] &&
    [ "$(head -n 1 "$1/files.list")" = "$RELEASE_FORMAT" ] &&
    sed -n 's|^\([0-9a-f]*\) [^ ]* [^ ]* /|\1  files/|p' "$1/files.list" | (cd "$1" && sha256sum --quiet --check) >&2
}

is_kept() { [ -n "$1" ] && is_whole "$RELEASES/$1" "$1"; }

# keep_release ID FILLER...: the filler puts files.list and files/ into $draft, which is verified and then moved.
keep_release() {
  _id=$1 draft=$RELEASES/.draft
  shift
  rm -rf "$draft" && mkdir -p "$draft" && chmod 700 "$RELEASES" && "$@" || return 1
  is_whole "$draft" "$_id" || { echo "release-corrupt its files do not match its id, or its format is newer" && return 1; }
  flush "$draft"
  rm -rf "${RELEASES:?}/$_id" && mv "$draft" "$RELEASES/$_id" && flush "$RELEASES" -maxdepth 0
}

# From the live paths, where cloud-init has just written it.
copy_delivered() {
  cp "$STATE/delivered" "$draft/files.list" && mkdir "$draft/files" &&
    relative_paths "$STATE/delivered" | (cd "$ROOT/" && xargs -0 cp --parents --target-directory "$draft/files")
}

# cloud-init writes its files again at each boot until the release is kept, so they must be on the disk by then.
flush_delivered() {
  [ -f "$STATE/delivered" ] || return 0
  relative_paths "$STATE/delivered" | (cd "$ROOT/" && xargs -0 sync 2>/dev/null) || sync
}

# Prints `CODE MESSAGE` for the first file of the user-data that is not on the disk.
explain_undelivered() {
  paths_of_list "$STATE/delivered" | while IFS= read -r _path; do
    if [ -d "$ROOT$_path" ]; then
      echo "file-unwritable cloud-init cannot write $_path, which is a folder"
    elif ! _said=$(mkdir -p "$ROOT${_path%/*}/" 2>&1 && _probe=$(mktemp "$ROOT${_path%/*}/.draft.XXXXXX" 2>&1) && rm "$_probe"); then
      echo "file-unwritable cloud-init cannot write $_path: ${_said:-its folder takes no files}"
    elif [ ! -f "$ROOT$_path" ]; then
      echo "release-unavailable the user-data has not brought $_path, and kube-env gives no address for the release"
    fi
  done | sort -s -k 1,1 | head -n 1
}

# download_named SECONDS: from the address in kube-env.
download_named() {
  [ -n "$(kube_env RELEASE_URL)" ] || { echo "release-unavailable kube-env gives no address for it" && return 1; }
  download "$draft/release.tar.gz" "sha256:$(kube_env RELEASE_SHA256)" "$1" "$(kube_env RELEASE_URL)" &&
    tar -xzmf "$draft/release.tar.gz" -C "$draft" && rm "$draft/release.tar.gz"
}

# obtain_release ID SECONDS: on failure it prints `CODE MESSAGE`.
obtain_release() {
  case $1 in '' | *[!0-9a-f]*) echo "release-corrupt that is not a release's id" && return 1 ;; esac
  is_kept "$1" && return
  if [ -f "$STATE/delivered" ] && [ "$(id_of_list "$STATE/delivered")" = "$1" ]; then
    flush_delivered
    keep_release "$1" copy_delivered >/dev/null && return
    [ -n "$(kube_env RELEASE_URL)" ] || ! explain_undelivered | grep . || return 1
  fi
  keep_release "$1" download_named "$2"
}

# keep_originals FOLDER: copy whatever that release is about to replace, and is not ours already.
keep_originals() (
  set -e
  mkdir -p "$STATE"
  [ -d "$ORIGINALS" ] || mkdir -m 700 "$ORIGINALS"
  { cat "$STATE/installed" 2>/dev/null || true; paths_of_list "$STATE/delivered"; } >"$RUN/ours.$$"
  paths_of_release "$1" | grep -vxFf "$RUN/ours.$$" | while IFS= read -r path; do
    [ -d "$ORIGINALS$path" ] || rm -f "$ORIGINALS$path"
    [ -f "$ROOT$path" ] || [ -L "$ROOT$path" ] || continue
    mkdir -p "$ORIGINALS${path%/*}" && cp -a "$ROOT$path" "$ORIGINALS$path" && flush "$ORIGINALS" || exit 1
  done
  rm "$RUN/ours.$$"
)

# withdraw PATH: put back what was there before us, or else remove it.
withdraw() {
  if [ -L "$ORIGINALS$1" ] || [ -f "$ORIGINALS$1" ]; then
    _restored=$ROOT${1%/*}/.draft.original
    cp -a --remove-destination "$ORIGINALS$1" "$_restored" && flush "$_restored" && mv -fT "$_restored" "$ROOT$1"
  else
    [ -d "$ROOT$1" ] || rm -f "$ROOT$1"
  fi
}

# is_in_place FOLDER: whether all of that release's files are at their live paths, as when cloud-init has written them.
is_in_place() (
  cd "$ROOT/" && sed -n 's|^\([0-9a-f]*\) [^ ]* [^ ]* /|\1  ./|p' "$1/files.list" | sha256sum --status --check &&
    [ "$(relative_paths "$1/files.list" | xargs -0 stat -L -c %04a)" = "$(sed 1d "$1/files.list" | cut -d ' ' -f 2)" ]
) 2>/dev/null

# install_release ID: on failure it prints `CODE MESSAGE`.
# Writing `current` is the switch. Whatever a power cut leaves undone after it, the next boot finishes.
install_release() (
  release=$RELEASES/$1 changed=
  keep_originals "$release" || exit 1
  # Every path that may be ours, so that none is forgotten if this is cut short.
  {
    cat "$STATE/installed" 2>/dev/null || true
    paths_of_list "$STATE/delivered"
    paths_of_release "$release"
  } | sort -u | replace "$STATE/installed" || exit 1
  switch_to "$1" || exit 1

  is_in_place "$release" || while read -r _ mode _ path; do
    [ -n "$path" ] || continue
    cmp -s "$release/files$path" "$ROOT$path" && [ "$((0$(stat -L -c %a "$ROOT$path")))" -eq "$((mode))" ] && continue
    said=$(replace "$ROOT$path" "$mode" <"$release/files$path" 2>&1) || {
      printf 'file-unwritable cannot write %s: %s\n' "$path" "$said"
      exit 1
    }
    changed=yes
  done <"$release/files.list"

  paths_of_release "$release" | sort | comm -23 "$STATE/installed" - >"$RUN/stale"
  while IFS= read -r path; do withdraw "$path" && changed=yes; done <"$RUN/stale"
  [ -z "$changed" ] || sync
  paths_of_release "$release" | replace "$STATE/installed"
  while IFS= read -r path; do [ -d "$ORIGINALS$path" ] || rm -f "$ORIGINALS$path"; done <"$RUN/stale"
  rm -f "$STATE/delivered" "$RUN/stale"
  enable_jobs "$changed" >&2
)

switch_to() {
  _before=$(current_release)
  [ "$_before" != "$1" ] || return 0
  [ -z "$_before" ] || echo "$_before" | replace "$STATE/previous"
  echo "$1" | replace "$STATE/current" && flush "$STATE" -maxdepth 0
}

# enable_jobs CHANGED
enable_jobs() {
  case $INIT in
    upstart) [ -z "$1" ] || initctl reload-configuration ;;
    systemd)
      _wants=$ROOT/etc/systemd/system/multi-user.target.wants
      [ -L "$_wants/trustygen.target" ] || { mkdir -p "$_wants" && ln -s ../trustygen.target "$_wants/"; }
      [ -n "$1" ] || return 0
      # An update starts new jobs itself, in their turn.
      systemctl daemon-reload && { [ -e "$RUN/updating" ] || systemctl start --no-block trustygen.target; }
      ;;
  esac
}

# Keep the current release, the one before it, and what those two downloaded.
prune_releases() (
  set -- "$(current_release)" "$(first_word "$STATE/previous")"
  for folder in "$RELEASES"/*; do
    case ${folder##*/} in "$1" | "$2") ;; *) rm -rf "$folder" ;; esac
  done
  for folder in "$STATE"/artifacts/*/; do
    digest=${folder%/}
    grep -qsF ":${digest##*-}" "$RELEASES"/*/files/etc/trustygen/artifacts || rm -rf "$folder"
  done
)

# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Keeps each release whole in a folder named by its id, and installs one to the live paths. Needs download.sh.
# A line of files.list is `SHA256 MODE RESTARTS PATH`.

RELEASES=$STATE/releases
RELEASE_FORMAT='# trustygen-files 1'

# first_word FILE: nothing if there is no such file.
first_word() {
  [ ! -f "$1" ] || sed -n '1s/ .*//; 1p' "$1"
}

current_release() { first_word "$STATE/current"; }

id_of_list() { sha256sum <"$1" | cut -c 1-16; }

paths_of_list() { [ ! -f "$1" ] || sed 1d "$1" | cut -d ' ' -f 4-; }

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
    paths_of_list "$STATE/delivered" | sed 's|^/|./|' | tr '\n' '\0' |
    (cd "$ROOT/" && xargs -0 cp --parents --target-directory "$draft/files")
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
  [ -f "$STATE/delivered" ] && [ "$(id_of_list "$STATE/delivered")" = "$1" ] &&
    keep_release "$1" copy_delivered >/dev/null && return
  keep_release "$1" download_named "$2"
}

# Writing `current` is the switch. Whatever a power cut leaves undone after it, the next boot finishes.
install_release() (
  release=$RELEASES/$1 changed=
  # Every path that may be ours, so that none is forgotten if this is cut short.
  {
    cat "$STATE/installed" 2>/dev/null || true
    paths_of_list "$STATE/delivered"
    paths_of_list "$release/files.list"
  } | sort -u | replace "$STATE/installed" || exit 1
  flush "$STATE/installed"
  switch_to "$1" || exit 1

  while read -r _ mode _ path; do
    [ -n "$path" ] || continue
    cmp -s "$release/files$path" "$ROOT$path" && [ "$((0$(stat -L -c %a "$ROOT$path")))" -eq "$((mode))" ] && continue
    replace "$ROOT$path" "$mode" <"$release/files$path" || exit 1
    flush "$ROOT$path"
    changed=yes
  done <"$release/files.list"

  paths_of_list "$release/files.list" | sort | comm -23 "$STATE/installed" - >"$RUN/stale"
  while read -r path; do rm -f "$ROOT$path" && changed=yes; done <"$RUN/stale"
  paths_of_list "$release/files.list" | replace "$STATE/installed"
  rm -f "$STATE/delivered" "$RUN/stale"
  enable_jobs "$changed"
)

switch_to() {
  _before=$(current_release)
  [ "$_before" != "$1" ] || return 0
  [ -z "$_before" ] || echo "$_before" | replace "$STATE/previous"
  # Not `replace`: the name must not point at bytes that are still only in memory.
  echo "$1" >"$STATE/current.new" && flush "$STATE/current.new" && mv -f "$STATE/current.new" "$STATE/current" &&
    flush "$STATE" -maxdepth 0
}

# enable_jobs CHANGED
enable_jobs() {
  case $INIT in
    upstart) [ -z "$1" ] || initctl reload-configuration ;;
    systemd)
      _wants=$ROOT/etc/systemd/system/multi-user.target.wants
      [ -L "$_wants/trustygen.target" ] || { mkdir -p "$_wants" && ln -s ../trustygen.target "$_wants/"; }
      [ -z "$1" ] || { systemctl daemon-reload && systemctl start --no-block trustygen.target; }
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

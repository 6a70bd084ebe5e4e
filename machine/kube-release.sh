#!/bin/sh
# Installs the release that the metadata names, or the last good one while that cannot be had.
# shellcheck source=/dev/null disable=SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
. "$SCRIPTS/metadata.sh"
. "$SCRIPTS/download.sh"
. "$SCRIPTS/releases.sh"

choose_release() {
  current=$(current_release)
  named=$(first_word "$RUN/user-data-release")
  if refresh_kube_env "$(patience "$STATE/current")"; then
    wanted=$(kube_env RELEASE_ID)
  else
    [ -n "$current" ] || metadata_unreachable
  fi
  wanted=${wanted:-${named:-$current}}
  # It has not passed its gate: boot the release before it, and leave the next try to kube-update.
  if [ -f "$STATE/trial" ] && read -r untried proven <"$STATE/trial"; then
    [ "$wanted" != "$untried" ] || wanted=$proven
    [ "$current" != "$untried" ] || current=$proven
  fi
}

obtain_or_fall_back() {
  seconds=$DEADLINE_DOWNLOAD
  [ -z "$current" ] || seconds=10
  problem=$(obtain_release "$wanted" "$seconds") && return
  if ! is_kept "$current"; then
    case $problem in digest-mismatch* | release-corrupt*) code='release-corrupt' ;; *) code='release-unavailable' ;; esac
    fail "$code" "release $wanted: ${problem#* }"
  fi
  log "release $wanted: ${problem#* }; booting $current"
  wanted=$current
}

load_overrides
choose_release
obtain_or_fall_back
install_release "$wanted"
[ "$wanted" = "${proven:-}" ] || rm -f "$STATE/trial"
log "release $wanted is installed"

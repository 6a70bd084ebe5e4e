#!/bin/sh
# Installs the release that the metadata names, or the last good one while that cannot be had.
# shellcheck source=/dev/null disable=SC2154
set -eu

# A power cut in an update may have left the scripts of two releases. The last good release's own copies are whole.
kept=${TRUSTYGEN_ROOT:-}/var/lib/trustygen
if [ -z "${SCRIPTS:-}" ] && [ -f "$kept/trial" ] && kept=$kept/releases/$(cut -d ' ' -f 2 "$kept/trial")/files &&
  [ -s "$kept/opt/trustygen/kube-release.sh" ]; then
  exec env SCRIPTS="$kept/opt/trustygen" SETTINGS="$kept/etc/trustygen" sh "$kept/opt/trustygen/kube-release.sh"
fi

. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
. "$SCRIPTS/releases.sh"

# A machine that has booted before needs no answer.
refresh_kube_env() {
  seconds=$DEADLINE_METADATA
  [ -z "$current" ] || seconds=2
  text=$(metadata_get instance/attributes/kube-env "$seconds") || {
    [ -n "$current" ] || fail metadata-unreachable "the metadata server gave no answer in $DEADLINE_METADATA s"
    return 1
  }
  case $(printf '%s\n' "$text" | sed -n "s/^TRUSTYGEN_FORMAT: '\(.*\)'.*/\1/p") in '' | 1) ;; *)
    log 'kube-env has a newer format, and is passed over'
    text=
    ;;
  esac
  printf '%s\n' "$text" | replace "$STATE/kube-env" 600
}

choose_release() {
  current=$(cat "$STATE/current" 2>/dev/null) || true
  ! refresh_kube_env || wanted=$(kube_env RELEASE_ID)
  wanted=${wanted:-$(cat "$RUN/user-data-release" 2>/dev/null || echo "$current")}
  # It has not passed its gate: boot the release before it, and leave the next try to kube-update.
  if [ -f "$STATE/trial" ] && read -r untried proven <"$STATE/trial"; then
    [ "$wanted" != "$untried" ] || wanted=$proven
    [ "$current" != "$untried" ] || current=$proven
  fi
}

# Each release installs itself, so that none has to know another's programs.
install() {
  # shellcheck disable=SC2016
  SCRIPTS=$RELEASES/$1/files/opt/trustygen SETTINGS=$RELEASES/$1/files/etc/trustygen \
    sh -euc '. "$SCRIPTS/lib.sh"; . "$SCRIPTS/releases.sh"; install_release "$0"' "$1"
}

# fall_back STATUS PROBLEM: install the current release. Without one, the task fails and is tried again.
fall_back() {
  code=${2%% *} message="release $wanted: ${2#* }"
  if [ "$wanted" != "$current" ] && is_kept "$current"; then
    log "$message; booting $current"
    wanted=$current
    problem=$(install "$wanted") || fall_back 1 "$problem"
  elif [ "$1" -eq 2 ] && [ $(($(now) - $(head -n 1 "$RUN/starts/$STEP" || now))) -lt "$DEADLINE_DOWNLOAD" ]; then
    record running - "$message"
    exit "$EXPLAINED"
  else
    [ -n "$code" ] || exit 1
    fail "$code" "$message"
  fi
}

choose_release
problem=$(obtain_release "$wanted" && install "$wanted") || fall_back $? "$problem"
[ "$wanted" = "${proven:-}" ] || rm -f "$STATE/trial"
log "release $wanted is installed"

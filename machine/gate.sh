#!/bin/sh
# Exits 0 once this machine's runtime, kubelet and static pods are healthy. Otherwise prints `CODE MESSAGE` and
# exits 1: at once where waiting cannot help, else at the deadline. It restarts nothing.
# shellcheck source=/dev/null disable=SC2154
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
set +eu
mkdir -p "$RUN"
MEMORY=$(mktemp -d "$RUN/gate.XXXXXX") || exit 1
trap 'rm -rf "$MEMORY"' EXIT
trap 'exit 143' TERM INT
. "$SCRIPTS/watch-judge.sh"
. "$SCRIPTS/watch-report.sh"

after_verdict() { :; }

# More than one look: a daemon may answer once before it exits, and kubelet needs a moment to refuse a pod.
good_looks=0
while :; do
  judge
  if [ -n "$FAILURE" ]; then
    printf '%s\n' "${FAILURE#* }" | redact
    exit 1
  fi
  good_looks=$((good_looks + 1))
  [ -z "$WAITING" ] || good_looks=0
  [ "$good_looks" -lt 3 ] || exit 0
  sleep 1
done

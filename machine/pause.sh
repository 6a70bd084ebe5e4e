#!/bin/sh
# Keeps the monitor from restarting anything for a while. It goes on judging and reporting.
# shellcheck source=/dev/null
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"

if [ "$*" = off ]; then
  rm -f "$RUN/paused" && echo "the monitor restarts things again"
  exit
fi
if [ $# -ne 1 ] || ! printf '%s\n' "$1" | grep -Eqx '[1-9][0-9]{0,5}[smh]?'; then
  echo "usage: $0 DURATION|off    for example 90s, 15m or 2h" >&2
  exit 2
fi
case $1 in
  *h) seconds=$((${1%h} * 3600)) ;;
  *m) seconds=$((${1%m} * 60)) ;;
  *) seconds=${1%s} ;;
esac
echo $(($(now) + seconds)) | replace "$RUN/paused" && echo "the monitor restarts nothing for $seconds s"

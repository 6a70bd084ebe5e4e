#!/bin/sh
# Publishes this machine's report once, for a step that fails before the monitor runs.
# shellcheck source=/dev/null disable=SC2034,SC2154
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
set +eu
. "$SCRIPTS/watch-report.sh"

# A running monitor knows more, and is about to say it.
first_line "$MONITOR/pid"
[ "$line" != - ] && kill -0 "$line" 2>/dev/null && exit 0

WAITING='kube-release - the monitor has not started'
compose
publish || { sleep 1 && publish; }
exit 0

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
# A step is retried often, and its repeats must not use up the rate limit.
news=$(printf '%s\n' "$HEADLINE" | cut -d ' ' -f 1-3)
first_line "$MONITOR/told"
[ "${line#* }" = "$news" ] && [ $(($(now) - ${line%% *})) -lt "$MONITOR_HEARTBEAT" ] && exit 0
publish || { sleep 1 && publish; }
[ -z "$SENT_AT" ] || echo "$SENT_AT $news" >"$MONITOR/told"
exit 0

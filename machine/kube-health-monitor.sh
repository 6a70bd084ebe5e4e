#!/bin/sh
# Judges this machine for as long as it runs, restarts what has stopped working, and reports.
# shellcheck source=/dev/null disable=SC2034,SC2154
STEP=kube-health-monitor
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
. "$SCRIPTS/watch-judge.sh"
. "$SCRIPTS/watch-report.sh"
. "$SCRIPTS/watch-heal.sh"

# milestone STEP STARTED: the timeline keeps the first time that each part was healthy.
milestone() {
  case $MILESTONES in *"step $1 "*) return ;; esac
  MILESTONES="${MILESTONES}step $1 done $2 $NOW -$NEWLINE"
  printf %s "$MILESTONES" >"$MONITOR/milestones"
}

after_verdict() {
  heal "$1" "$2"
  [ "$verdict" = ok ] && [ -n "$generation" ] || return 0
  case $2 in
    pod/*) first_line "$MONITOR/starts/${2#pod/}" ;;
    *) first_line "$RUN/starts/$2" ;;
  esac
  milestone "$2" "$line"
}

look() {
  if [ -e "$RUN/updating" ]; then
    # The update restarts things and runs the gate itself. What we knew will not hold afterwards.
    rm -f "$MONITOR"/*.since "$MONITOR"/*.strikes "$MONITOR"/*.sound "$MONITOR"/*.settled "$MONITOR"/*.first
    read_clock
    keep_house
    compose updating
    return
  fi
  . "$SETTINGS/release.env"
  judge
  keep_house
  _warnings=$(present_warnings && printf '%s\n' "$SLOW_WARNINGS")
  WARNINGS=$WARNINGS${_warnings:+$_warnings$NEWLINE}
  if [ -z "$FAILURE$WAITING" ] && [ ! -e "$MONITOR/passed" ]; then
    : >"$MONITOR/passed"
    milestone gate "$NOW"
  fi
  compose
}

# So that nobody takes this boot's last report for the next boot's.
say_goodbye() {
  [ -z "$nap" ] || kill "$nap" 2>/dev/null
  [ -e "$RUN/updating" ] || { compose stopping && RETRY_GAP=0 && publish; }
  rm -f "$MONITOR/pid"
  exit 0
}

set +eu
mkdir -p "$MONITOR/starts"
echo $$ >"$MONITOR/pid"
[ ! -s "$MONITOR/milestones" ] || MILESTONES=$(cat "$MONITOR/milestones")$NEWLINE
trap say_goodbye TERM INT

while :; do
  look
  pause=1
  # Each look takes processor time from the install.
  [ -z "$installing" ] || pause=3
  publish && case $HEADLINE in ready* | failed*) pause=$MONITOR_INTERVAL ;; esac
  sleep "$pause" &
  nap=$!
  wait "$nap"
  nap=
done

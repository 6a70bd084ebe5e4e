#!/bin/sh
# job.sh task|once|service NAME: what every job runs.
# A task is tried until it succeeds, so a job that ends has done its work, and what follows it may start.
# shellcheck source=/dev/null disable=SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
export STEP="$2"
mkdir -p "$RUN/starts" "$RUN/locks"

attempt() {
  recorded "$STEP" failed || record running
  status=0
  flock "$RUN/locks/$STEP" sh "$SCRIPTS/$STEP.sh" "$@" || status=$?
  case $status in
    0) record 'done' ;;
    "$EXPLAINED") ;;
    *) record failed step-failed "$STEP ended with status $status: $(tail -n 1 "$ROOT/var/log/$STEP.log" 2>/dev/null)" ;;
  esac
  return "$status"
}

run_task() {
  now >>"$RUN/starts/$STEP"
  pause=1
  until attempt; do
    sh "$SCRIPTS/report.sh" || true
    # The same download will most likely be wrong again, and is not free.
    longest=10
    ! grep -q '^failed [0-9]* digest-mismatch' "$RUN/steps/$STEP" || longest=300
    # An update may do the work meanwhile.
    wait_until "$pause" recorded "$STEP" 'done' && return
    pause=$((pause * 2 < longest ? pause * 2 : longest))
  done
}

run_service() {
  last=$(tail -n 1 "$RUN/starts/$STEP" 2>/dev/null) || last=-9
  [ $(($(now) - last)) -ge 2 ] || sleep 1
  now >>"$RUN/starts/$STEP"
  [ -f "$SETTINGS/$STEP.command" ] || exec sh "$SCRIPTS/$STEP.sh"

  # Set here, because as stanzas they stop the job wherever root may not raise them.
  { echo -999 >/proc/self/oom_score_adj; } 2>/dev/null || true
  # shellcheck disable=SC3045
  ulimit -n 1048576 2>/dev/null || ulimit -n "$(ulimit -Hn)"
  [ "$STEP" != kubelet ] || swap_off || true
  load_facts
  . "$SETTINGS/$STEP.command"
  exec "$@"
}

case $1 in
  task) run_task ;;
  once) shift 2 && attempt "$@" ;;
  service) run_service "$@" ;;
esac

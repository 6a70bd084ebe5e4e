#!/bin/sh
# job.sh task|once|service NAME: what every job runs. The work is the agent's, or a command in a file.
# A task is tried until it succeeds, so a job that ends has done its work, and what follows it may start.
# shellcheck source=/dev/null disable=SC2119,SC2120,SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
mode=$1
export STEP="$2"
mkdir -p "$RUN/starts" "$RUN/locks"

USERS_COMMAND=$SETTINGS/jobs/$STEP.command

exec_users_command() {
  . "$USERS_COMMAND"
  exec "$@" </dev/null >>"$ROOT/var/log/$STEP.log" 2>&1
}

# attempt ARGUMENT...: one try of a task, which the init system and an update never make at the same time.
attempt() (
  exec 8>"$RUN/locks/$STEP"
  flock 8
  # An init system may start a task again in the same boot. Only an update repeats one of the user's.
  [ "$mode" = task ] && [ -f "$USERS_COMMAND" ] && recorded 'done' && exit 0
  recorded failed || record running
  status=0 code=step-failed
  if [ -f "$USERS_COMMAND" ]; then
    (exec_users_command) 8>&- || status=$? code=job-failed
  elif [ "$STEP" = kube-release ]; then
    sh "$SCRIPTS/kube-release.sh" 8>&- || status=$?
  else
    (exec_agent "$STEP" "$@") 8>&- || status=$?
  fi
  case $status:$code in
    0:*) record 'done' ;;
    "$EXPLAINED:step-failed") ;;
    *) record failed "$code" "$STEP ended with status $status: $(tail -n 1 "$ROOT/var/log/$STEP.log" 2>/dev/null)" ;;
  esac
  exit "$status"
)

run_task() {
  now >>"$RUN/starts/$STEP"
  pause=1
  until attempt; do
    [ "$STEP" != kube-release ] || sh "$SCRIPTS/report.sh" || true
    # The same download will most likely be wrong again, and is not free.
    longest=10
    ! grep -q '^failed [0-9]* digest-mismatch' "$RUN/steps/$STEP" || longest=300
    for _ in $(seq "$pause"); do
      sleep 1
      ! recorded 'done' || return 0 # an update has done the work meanwhile
    done
    pause=$((pause * 2 < longest ? pause * 2 : longest))
  done
}

run_service() {
  last=$(tail -n 1 "$RUN/starts/$STEP" 2>/dev/null) || last=-9
  [ $(($(now) - last)) -ge 2 ] || sleep 1
  now >>"$RUN/starts/$STEP"
  [ ! -f "$USERS_COMMAND" ] || exec_users_command
  [ -f "$SETTINGS/$STEP.command" ] || exec_agent "$STEP"

  # Set here, because as stanzas they stop the job wherever root may not raise them.
  { echo -999 >/proc/self/oom_score_adj; } 2>/dev/null || true
  # shellcheck disable=SC3045
  ulimit -n 1048576 2>/dev/null || ulimit -n "$(ulimit -Hn)"
  [ "$STEP" != kubelet ] || (unset STEP && exec_agent before-kubelet) || true
  . "$STATE/facts.env"
  . "$SETTINGS/$STEP.command"
  exec "$@"
}

case $mode in
  task) run_task ;;
  once) shift 2 && attempt "$@" ;;
  service) run_service "$@" ;;
esac

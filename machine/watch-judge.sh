# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# One look at this machine's runtime, kubelet and static pods, for the gate and the monitor.

# shellcheck source=/dev/null
. "$SCRIPTS/watch-pods.sh"

MONITOR=$RUN/monitor
MEMORY=${MEMORY:-$MONITOR}
mkdir -p "$MONITOR" "$MEMORY"
[ -e "$MONITOR/booted" ] || : >"$MONITOR/booted"

# What one look must tell the next is kept in files. A look is frequent, so these fork nothing.
remember() { printf '%s\n' "$2" >"$MEMORY/$1"; }
forget() { [ ! -s "$MEMORY/$1" ] || : >"$MEMORY/$1"; }
# recall KEY [DEFAULT]: sets $value. A default is remembered.
recall() {
  value=
  [ -s "$MEMORY/$1" ] && read -r value <"$MEMORY/$1" && return
  [ $# -lt 2 ] || { value=$2 && remember "$1" "$2"; }
}

read_clock() {
  read -r NOW _ </proc/uptime
  NOW=${NOW%.*}
}

# step_is NAME STATE
step_is() {
  [ -f "$RUN/steps/$1" ] && read -r _state _ <"$RUN/steps/$1" && [ "$_state" = "$2" ]
}

# answers URL [OTHER_GOOD_STATUS]. A 401 is a live server whose owner has turned anonymous requests off.
answers() {
  case $(curl -ks --noproxy '*' -m "$MONITOR_TIMEOUT" -o /dev/null -w '%{http_code}' "$1") in
    200 | 401 | "${2:-200}") ;;
    *) return 1 ;;
  esac
}

# log_text FILE: its end, out of Docker's or containerd's wrapping, without usage texts and stack traces.
log_text() {
  tail -c 200000 "$1" 2>/dev/null | sed -r '
    s/^[^ ]+ std(out|err) [FP] //
    /^\{"log":"/{ s/^\{"log":"//; s/(\\n)?","stream":.*//; s/\\t/ /g; s/\\(["\\])/\1/g; }
    /^([ \t]|$|goroutine |created by |[^ ]+\(.*\)$|[A-Z][A-Za-z ]*:$)/d'
}

# Of a log on stdin, the line most likely to say why its writer ended.
last_words() {
  awk '{ last = $0 }
    /^(Error|error|panic|flag provided|unknown flag|F[0-9][0-9][0-9][0-9] |(failed|unable) to )/ { cause = $0 }
    /command failed|Failed to (run|start|parse|load|validate) |level=fatal|"level":"fatal"/ { cause = $0 }
    END {
      if (cause == "") cause = last
      # Without its time, a repeat is no news.
      if (cause ~ /^[IWEF][0-9]+ .*\] /) cause = substr(cause, index(cause, "] ") + 2)
      sub(/^time="[^"]*" /, "", cause)
      print substr(cause, 1, 600)
    }'
}

# A verdict is ok, waiting, excused (the fault is another part's) or failed.
rule() { verdict=$1 code=${2:--} message=${3:-}; }

# await KEY SECONDS CODE MESSAGE: waiting, and failed once that has lasted too long.
await() {
  [ -z "$installing" ] || forget "$1.since"
  recall "$1.since" "$NOW"
  if [ $((NOW - value)) -lt "$2" ]; then
    rule waiting - "$4"
  else
    rule failed "$3" "after $2 s, $4"
  fi
}

# conclude KEY STEP: the first failure and the first wait speak for the machine.
conclude() {
  case $verdict in
    failed) : "${FAILURE:=$2 $code $message}" ;;
    waiting) : "${WAITING:=$2 - $message}" ;;
    *) forget "$1.since" ;;
  esac
  after_verdict "$1" "$2"
}

# judge_daemon JOB DEADLINE DOWN_CODE LOOP_CODE PROBE...
judge_daemon() {
  job=$1 deadline=$2 down_code=$3 loop_code=$4 generation=0 began=0 sick=
  shift 4
  [ ! -f "$RUN/starts/$job" ] || read -r generation began <<END
$(awk '{ time = $1 } END { print NR, int(time) }' "$RUN/starts/$job")
END
  if [ "$generation" -eq 0 ]; then
    await "$job" "$deadline" "$down_code" "$job has not started"
  else
    "$@" || sick=yes
    read_clock
    # A run is sound once it has lasted: a daemon may answer just before it exits.
    [ -n "$sick" ] || [ $((NOW - began)) -lt 5 ] || remember "$job.sound" "$generation"
    recall "$job.sound" $((generation - 1))
    if [ $((generation - value)) -ge 3 ]; then
      rule failed "$loop_code" "$job keeps exiting: $(log_text "$ROOT/var/log/$job.log" | last_words)"
    elif [ -z "$sick" ]; then
      rule ok
    else
      await "$job" "$deadline" "$down_code" "$job does not answer"
      [ "$verdict" != failed ] || message="$message: $(log_text "$ROOT/var/log/$job.log" | tail -n 1)"
    fi
  fi
  conclude "$job" "$job"
}

# Sets FAILURE and WAITING (`STEP CODE MESSAGE`, or empty), PODS and WARNINGS (lines of a report).
# The caller defines after_verdict KEY STEP, which may read $verdict, $sick and $generation.
judge() {
  FAILURE='' WAITING='' PODS='' WARNINGS='' installing=''
  read_clock
  load_facts
  # These have deadlines of their own, and ours start when they end.
  for _step in kube-release kube-prepare kube-download kube-images; do
    [ ! -f "$RUN/steps/$_step" ] || step_is "$_step" 'done' || installing=yes
  done
  judge_daemon "$RUNTIME" "$DEADLINE_RUNTIME" runtime-down runtime-crash-loop runtime_answers "$MONITOR_TIMEOUT"
  if [ "$verdict" != ok ]; then
    # Nothing else can work, so nothing else is blamed, and its deadlines start afresh.
    for _file in "$MEMORY"/kubelet.s* "$MEMORY"/*.*.since; do forget "${_file##*/}"; done
    return
  fi
  judge_daemon kubelet "$DEADLINE_KUBELET" kubelet-down kubelet-crash-loop answers "${KUBELET_HEALTH:-http://127.0.0.1:10248/healthz}"
  kubelet_verdict=$verdict
  [ "$generation" -gt 0 ] || return 0
  while read -r namespace pod url manifest <&3; do
    [ -z "$manifest" ] || judge_pod
  done 3<"$SETTINGS/pods"
}

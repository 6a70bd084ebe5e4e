# shellcheck shell=sh
# shellcheck disable=SC2034
# What every script shares: places, settings, logging, step records, the init system and the agent.

# Like make's DESTDIR: lets the scripts work on a tree other than the running machine's.
ROOT=${TRUSTYGEN_ROOT:-}
SCRIPTS=${SCRIPTS:-$ROOT/opt/trustygen}
SETTINGS=${SETTINGS:-$ROOT/etc/trustygen}
STATE=$ROOT/var/lib/trustygen
RUN=$ROOT/run/trustygen
PKI=$ROOT/etc/kubernetes/pki
MANIFESTS=$ROOT/etc/kubernetes/manifests
MASTER_DISK=$ROOT/mnt/master-pd
BIN=$ROOT/opt/kubernetes/bin
EXPLAINED=90 # the status of a step that has recorded why it failed
started=
METADATA_HOST=${GCE_METADATA_HOST:-metadata.google.internal}

# upstart gives a job no HOME, and kubectl wants one.
export HOME="${HOME:-/root}" LC_ALL=C
export PATH="$BIN:$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# shellcheck source=/dev/null
. "$SETTINGS/release.env"

# NODE_NAME, NODE_ADDRESS, POD_CIDR, MTU and RESOLV_CONF, once kube-prepare has learnt them.
load_facts() {
  # shellcheck source=/dev/null
  [ -f "$STATE/facts.env" ] && . "$STATE/facts.env"
}

log() {
  printf '%s %s: %s\n' "$(date -u +%Y-%m-%dT%H:%M:%SZ)" "${STEP:-trustygen}" "$*" >&2
}

# Whole seconds on a clock that setting the time does not move.
now() {
  read -r _uptime _ </proc/uptime
  echo "${_uptime%.*}"
}

# replace PATH [MODE]: stdin becomes the file, whole or not at all. Its bytes reach the disk before its name does.
replace() {
  mkdir -p "${1%/*}" && _draft=$(mktemp "${1%/*}/.draft.XXXXXX") || return 1
  dd of="$_draft" bs=1M conv=fsync status=none && chmod "${2:-644}" "$_draft" && mv -fT "$_draft" "$1" && return
  rm -f "$_draft"
  return 1
}

# record STATE [CODE MESSAGE]: the current step is running, done or failed. The monitor reports these records.
record() {
  printf '%s %s %s %s\n' "$1" "$(now)" "${2:--}" "$(printf %s "${3:-}" | tr '\n' ' ')" | replace "$RUN/steps/$STEP"
}

# fail CODE MESSAGE: end the step, saying why. The codes are listed in trustygen/cluster/status/machine_codes.py.
fail() {
  log "failed [$1]: $2"
  record failed "$1" "$2"
  exit "$EXPLAINED"
}

# recorded STEP STATE
recorded() {
  [ -f "$RUN/steps/$1" ] && read -r _recorded _ <"$RUN/steps/$1" && [ "$_recorded" = "$2" ]
}

# flush PATH...: write them to the disk. Trusty's sync takes no names, says so, and flushes everything.
flush() {
  find "$@" \( -type f -o -type d \) -exec sync {} + 2>/dev/null || sync
}

# A first boot flushes what it installs only once: see agent/first_boot.py. Until then, this file stands for all of it.
UNFLUSHED=$STATE/unflushed
LOADING=$STATE/images-loading # a file for each load that has begun, and whose layers may not be on the disk

flush_first_boot() (
  [ -f "$UNFLUSHED" ] || exit 0
  exec 7>"$RUN/locks/kube-images" 5>"$RUN/locks/postponed-image"
  flock 7
  flock 5
  sync
  for mark in "$LOADING"/*; do [ ! -f "$STATE/images/${mark##*/}" ] || rm -f "$mark"; done
  rm -f "$UNFLUSHED"
  flush "$STATE" -maxdepth 0
)

# Wait for every process in $started. The status is that of the last to fail.
await_started() {
  _status=0
  for _pid in $started; do wait "$_pid" || _status=$?; done
  started=
  return "$_status"
}

# Call it after every other library is loaded: for old versions of Kubernetes it redefines some of their functions.
load_overrides() {
  # shellcheck source=/dev/null
  [ ! -f "$SCRIPTS/legacy.sh" ] || . "$SCRIPTS/legacy.sh"
}

# kubelet refuses to start while there is swap.
swap_off() {
  [ "$KEEP_SWAP" = true ] || [ "$(wc -l <"$ROOT/proc/swaps")" -le 1 ] || swapoff -a
}

# wait_until SECONDS COMMAND...: false if the command has not succeeded by then.
wait_until() {
  _limit=$(($(now) + $1))
  shift
  until "$@"; do
    [ "$(now)" -lt "$_limit" ] || return 1
    sleep 0.2
  done
}

# The main process of a job; empty when it has none.
job_pid() {
  case $INIT in
    upstart) initctl status "$1" 2>/dev/null | sed -n '1s/.*, process \([0-9]*\)$/\1/p' ;;
    systemd) systemctl show --property MainPID "$1" 2>/dev/null | sed -n 's/^MainPID=\([1-9][0-9]*\)$/\1/p' ;;
  esac
}

# Stop a service and start it from its present job file, whatever state it was in.
# Both init systems send SIGKILL after MONITOR_KILL_AFTER seconds.
job_restart() {
  case $INIT in
    upstart)
      initctl stop "$1" >/dev/null 2>&1 || true
      initctl start "$1" >/dev/null 2>&1 || [ -n "$(job_pid "$1")" ]
      ;;
    systemd) systemctl restart "$1" ;;
  esac
}

# runtime_cli SECONDS ARGUMENT...: docker or ctr, on kubelet's containers. A frozen runtime cannot hold it.
runtime_cli() {
  _seconds=$1
  shift
  case $RUNTIME in
    docker) timeout -s KILL "$_seconds" docker --host "unix://$ROOT$RUNTIME_SOCKET" "$@" ;;
    containerd) timeout -s KILL "$_seconds" ctr --address "$ROOT$RUNTIME_SOCKET" --namespace k8s.io "$@" ;;
  esac
}

# Lists containers: `docker version` still answers when Docker hangs.
runtime_answers() {
  case $RUNTIME in
    docker) runtime_cli "$1" ps --quiet ;;
    containerd) runtime_cli "$1" tasks list --quiet ;;
  esac >/dev/null 2>&1
}

NO_PYTHON='this image has no python3 (3.4 or later, with its whole standard library), which the agent needs'

# Sets $AGENT to a folder that holds this release's agent. False if this image cannot run it.
unpack_agent() {
  AGENT=$RUN/agent/$(sha256sum <"$SCRIPTS/agent.tar.bz2" | cut -c 1-16)
  [ ! -d "$AGENT" ] || return 0
  mkdir -p "$RUN/agent" && _unpacked=$(mktemp -d "$RUN/agent/.draft.XXXXXX") || return 1
  python3 -I -S -W ignore -c 'import ipaddress, ssl, sys, tarfile; tarfile.open(sys.argv[1]).extractall(sys.argv[2])' \
    "$SCRIPTS/agent.tar.bz2" "$_unpacked" && mv -T "$_unpacked" "$AGENT" 2>/dev/null
  rm -rf "$_unpacked"
  [ -d "$AGENT" ] # another job may have been first
}

# exec_agent COMMAND ARGUMENT...: the commands are in agent/__main__.py.
exec_agent() {
  unpack_agent || { echo "python-missing $NO_PYTHON" && exit 1; }
  cd "$AGENT" && exec python3 -E -s -S -m agent "$@"
}

agent() (exec_agent "$@")

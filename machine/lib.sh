# shellcheck shell=sh
# shellcheck disable=SC2034
# What every script shares: places, settings, the records of jobs, and the start of the agent.

# Like make's DESTDIR: lets the scripts work on a tree other than the running machine's.
ROOT=${TRUSTYGEN_ROOT:-}
SCRIPTS=${SCRIPTS:-$ROOT/opt/trustygen}
SETTINGS=${SETTINGS:-$ROOT/etc/trustygen}
STATE=$ROOT/var/lib/trustygen
RUN=$ROOT/run/trustygen
EXPLAINED=90 # the status of a job that has recorded why it failed

# upstart gives a job no HOME, and kubectl wants one.
export HOME="${HOME:-/root}" LC_ALL=C
export PATH="$ROOT/opt/kubernetes/bin:$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# shellcheck source=/dev/null
. "$SETTINGS/release.env"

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

# record STATE [CODE MESSAGE]: the current job is running, done or failed. The monitor reports these records.
record() {
  printf '%s %s %s %s\n' "$1" "$(now)" "${2:--}" "$(printf %s "${3:-}" | tr '\n' ' ')" | replace "$RUN/steps/$STEP"
}

# fail CODE MESSAGE: end the job, saying why. `trustygen explain CODE` describes each code.
fail() {
  log "failed [$1]: $2"
  record failed "$1" "$2"
  exit "$EXPLAINED"
}

# recorded STATE
recorded() {
  [ -f "$RUN/steps/$STEP" ] && read -r _recorded _ <"$RUN/steps/$STEP" && [ "$_recorded" = "$1" ]
}

# Sets $AGENT to a folder that holds this release's agent, and that no update changes. False without Python.
unpack_agent() {
  AGENT=$RUN/agent/$(sha256sum <"$SCRIPTS/agent.tar" | cut -c 1-16)
  [ ! -d "$AGENT" ] || return 0
  mkdir -p "$RUN/agent" && _unpacked=$(mktemp -d "$RUN/agent/.draft.XXXXXX") || return 1
  tar -xmf "$SCRIPTS/agent.tar" -C "$_unpacked" && (cd "$_unpacked" && python3 -E -s -S -c 'import agent.jobs') &&
    mv -T "$_unpacked" "$AGENT" 2>/dev/null
  rm -rf "$_unpacked"
  [ -d "$AGENT" ] # another job may have been first
}

# exec_agent COMMAND ARGUMENT...: the commands are in agent/jobs.py.
exec_agent() {
  unpack_agent || {
    set -- python-missing 'this image has no python3 (3.4 or later, with its whole standard library) for the agent'
    echo "$@"
    [ -z "${STEP:-}" ] || fail "$@"
    exit 1
  }
  cd "$AGENT" && exec python3 -E -s -S -m agent "${SCRIPTS%/opt/trustygen}" "$@"
}

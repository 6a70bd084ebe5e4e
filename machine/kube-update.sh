#!/bin/sh
# Watches the metadata, and hands a new release or new secrets to the agent.
# shellcheck source=/dev/null disable=SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
for library in metadata releases secrets; do . "$SCRIPTS/$library.sh"; done

# Prints a space and the digest of the secrets that have yet to pass the gate, if there are any.
untried_secrets() {
  recorded kube-prepare 'done' || return 0
  if fetch_secrets 0 && ! cmp -s "$OFFERED" "$SECRETS"; then
    echo " $(sha256sum <"$OFFERED")"
  elif [ -s "$REPLACED" ]; then
    echo " $(sha256sum <"$SECRETS")"
  fi
}

# `up` and `inject` change this key to have a failed update tried again.
heed_retry() {
  request=$(metadata_get instance/attributes/trustygen-retry 0) || return 0
  [ "$request" != "$(cat "$RUN/retry" 2>/dev/null)" ] || return 0
  printf %s "$request" >"$RUN/retry"
  rm -f "$RUN/rejected" "$RUN/steps/$STEP"
}

# Returns when any attribute differs from what $etag stood for, or after a while.
await_change() {
  etag=$(metadata_curl "instance/attributes/?recursive=true&wait_for_change=true&timeout_sec=$1&last_etag=${etag:-0}" \
    --fail --max-time $(($1 + 10)) --output /dev/null --dump-header - | sed -n 's/^etag: *\([^\r]*\).*/\1/Ip')
  [ -n "$etag" ] || sleep 5
}

reconcile() {
  refresh_kube_env 0 || return 0
  wanted=$(kube_env RELEASE_ID)
  heed_retry
  rm -f "$UNAVAILABLE"
  offer=$wanted$(untried_secrets)
  rm -f "$OFFERED"
  if [ -f "$UNAVAILABLE" ]; then
    record failed update-refused "$wanted waits for $(cat "$UNAVAILABLE")"
  elif [ "${offer:-$(current_release)}" = "$(current_release)" ] && [ ! -e "$RUN/updating" ]; then
    rm -f "$RUN/rejected"
    ! recorded "$STEP" failed || record 'done'
  elif [ "$offer" != "$(cat "$RUN/rejected" 2>/dev/null)" ]; then
    agent update "${wanted:-$(current_release)}" "$offer" || return 0
    exec sh "$SCRIPTS/kube-update.sh" # as the new release has it
  fi
}

load_overrides
while :; do
  if recorded "$STEP" failed || [ -z "${is_prepared:-}" ]; then await_change 30; else await_change 300; fi
  ! recorded kube-prepare 'done' || is_prepared=yes # before that, the secrets are not looked at
  reconcile
  sleep 1
done

#!/bin/sh
# Installs the static pod of kube-proxy and, unless told --no-wait, awaits it.
# shellcheck source=/dev/null disable=SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
. "$SCRIPTS/artifacts.sh"
. "$SCRIPTS/images.sh"

HELD=$SETTINGS/kube-proxy.manifest
LIVE=$MANIFESTS/kube-proxy.manifest

load_postponed_image() (
  tag=$(sed -n 's/^kube-proxy //p' "$SETTINGS/images")
  [ -f "$POSTPONED" ] && [ -n "$tag" ] || exit 0
  exec 5>"$RUN/locks/postponed-image" # flush_first_boot waits for it
  flock 5
  discard_interrupted_loads
  load_image "$(folders_of kubernetes)/kube-proxy.tar" "$tag"
  await_cri ''
  rm "$POSTPONED"
)

install_pod() {
  cmp -s "$HELD" "$LIVE" || replace "$LIVE" <"$HELD"
}

pod_is_up() {
  # Its log's link is the cheapest sign. A kubelet that ends while starting the container leaves none, so look further at times.
  set -- "$ROOT/var/log/containers/kube-proxy-${NODE_NAME}_"*
  looks=$((${looks:-0} + 1))
  [ -L "$1" ] || [ $((looks % 25)) = 0 ] || return 1
  url=$(awk -v manifest="${LIVE#"$ROOT"}" '$4 == manifest { print $3 }' "$SETTINGS/pods")
  # It cannot be healthy before this machine has joined, which is not for this job to wait for.
  if [ "$url" != - ] && recorded kube-join 'done'; then
    curl --silent --noproxy '*' --max-time 2 --output /dev/null "$url"
  else
    [ -L "$1" ]
  fi
}

load_facts
load_overrides
[ -f "$HELD" ] || exec rm -f "$LIVE"
load_postponed_image
install_pod
[ "${1:-}" = --no-wait ] || wait_until "$DEADLINE_PODS" pod_is_up ||
  fail kube-proxy-down "its pod has not come up in $DEADLINE_PODS s"

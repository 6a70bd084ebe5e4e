#!/bin/sh
# Puts in place what kubelet needs: its own program, the CNI plugins and the images of its pods.
# shellcheck source=/dev/null disable=SC2034,SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
. "$SCRIPTS/artifacts.sh"
. "$SCRIPTS/images.sh"

load_overrides
link_programs kubernetes "$BIN"
link_programs cni "$ROOT$CNI_BIN"
# Until its pod is installed, nothing needs kube-proxy's image, so it is loaded while kubelet starts.
# Not on a master, whose control plane needs the processors then.
if [ "$ROLE" = node ] && [ -f "$SETTINGS/kube-proxy.manifest" ] && [ ! -f "$MANIFESTS/kube-proxy.manifest" ]; then
  : >"$POSTPONED"
  load_images kube-proxy &
else
  load_images &
fi
started=$!
problem=$(kubelet --version 2>&1) || { wait && fail artifact-unusable "kubelet does not run here: $problem"; }
await_started

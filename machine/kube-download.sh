#!/bin/sh
# Downloads Kubernetes, the CNI plugins and image archives, while kube-prepare readies the host.
# shellcheck source=/dev/null disable=SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
. "$SCRIPTS/metadata.sh"
. "$SCRIPTS/download.sh"
. "$SCRIPTS/artifacts.sh"

load_overrides
obtain_all kubernetes cni image

#!/bin/sh
# Fetches all that a release needs and switches nothing. An update runs it from the new release's own folder.
# shellcheck source=/dev/null disable=SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
. "$SCRIPTS/metadata.sh"
. "$SCRIPTS/download.sh"
. "$SCRIPTS/releases.sh"
. "$SCRIPTS/artifacts.sh"
. "$SCRIPTS/images.sh"

load_overrides
if [ "$ROLE" = master ]; then
  . "$SCRIPTS/etcd-upgrade.sh"
  check_etcd_upgrade
fi
flush_first_boot
unpack_agent || fail python-missing "$NO_PYTHON"
# Here too, because the release that installs this one may be too old to do it.
keep_originals "${SCRIPTS%/files/opt/trustygen}"
obtain_runtime
obtain_all kubernetes cni image
# A runtime that is down may be the very thing that the new release mends.
! runtime_answers 10 || load_images

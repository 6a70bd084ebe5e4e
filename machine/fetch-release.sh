#!/bin/sh
# fetch-release.sh ID: keeps that release for an update, or prints `CODE MESSAGE`.
# shellcheck source=/dev/null
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
. "$SCRIPTS/releases.sh"
obtain_release "$1"

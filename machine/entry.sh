#!/bin/sh
# Runs the agent's command of this file's name.
# shellcheck source=/dev/null
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
exec_agent "$(basename "$0" .sh)" "$@"

#!/bin/sh
# Stops the containers of the named static pods, and returns when they have ended. kubelet starts new ones.
# shellcheck source=/dev/null disable=SC2034
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
set +eu
. "$SCRIPTS/watch-judge.sh"

[ $# -gt 0 ] || { echo "usage: $0 POD..." >&2 && exit 2; }
load_facts
while read -r namespace pod _ manifest; do
  case " $* " in *" $pod "*) ;; *) continue ;; esac
  for id in $(pod_containers | cut -d ' ' -f 4); do
    stop_container "$id" &
  done
done <"$SETTINGS/pods"
wait

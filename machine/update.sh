#!/bin/sh
# update.sh ID: moves the running machine to that release and to the secrets on offer, or leaves it as it was.
# shellcheck source=/dev/null disable=SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
for library in metadata download releases secrets api; do . "$SCRIPTS/$library.sh"; done
[ "$ROLE" != master ] || . "$SCRIPTS/etcd.sh"

new=$1 old=$(current_release)
# An update that was killed half way has left its trial open.
if [ -f "$STATE/trial" ] && read -r untried proven <"$STATE/trial" && [ "$untried" = "$old" ]; then old=$proven; fi

# setting ID NAME
setting() { sed -n "s/^$2=//p" "$RELEASES/$1/files/etc/trustygen/release.env"; }

# Until the metadata changes or the machine reboots, this offer is not tried again.
reject() {
  echo "${OFFER:-$new}" | replace "$RUN/rejected"
  fail "$1" "$new $2"
}

# While this record stands, a boot installs the old release.
open_trial() {
  [ "$new" = "$old" ] || { echo "$new $old" | replace "$STATE/trial" && flush "$STATE/trial"; }
}

check_in_place() {
  for name in CLUSTER_NAME ROLE INIT RUNTIME; do
    [ "$(setting "$new" "$name")" = "$(setting "$old" "$name")" ] ||
      reject update-refused "changes $name, so it takes effect at the next boot"
  done
  open_trial
  [ "$ROLE" != master ] || problem=$(check_version "$(setting "$new" KUBERNETES_VERSION)") || reject update-refused "$problem"
  ! fetch_secrets 0 || problem=$(check_offer) || { rm -f "$OFFERED" && reject update-refused "comes with bad secrets: $problem"; }
  rm -f "$OFFERED"
}

# These may fail for a passing reason, and are tried again.
fetch_everything() {
  problem=$(obtain_release "$new" 30) || fail update-refused "$new cannot be fetched: ${problem#* }"
  check_in_place
  files=$RELEASES/$new/files
  STEP=preload SCRIPTS=$files/opt/trustygen SETTINGS=$files/etc/trustygen sh "$files/opt/trustygen/preload.sh" && return
  problem=$(why preload)
  rm -f "$RUN/steps/preload"
  case $problem in digest-mismatch*) reject update-refused "cannot be installed: $problem" ;; esac
  fail update-refused "$new cannot be installed: $problem"
}

save_etcd() {
  [ "$ROLE" = master ] && mountpoint -q "$MASTER_DISK" || return 0
  snapshot_before "$(setting "$new" KUBERNETES_VERSION)" ||
    fail update-refused "$new changes the version of Kubernetes, and etcd gives no snapshot"
}

why() { cut -d ' ' -f 3- "$RUN/steps/$1" 2>/dev/null || echo "step-failed see /var/log/kube-update.log"; }

# step NAME [ARGUMENT]: sets $problem when it fails.
step() {
  sh "$SCRIPTS/job.sh" once "$@" || { problem=$(why "$1") && return 1; }
}

# A job that has never started is still waiting for its turn, and will read the new files then.
restart_if_changed() {
  echo "$changed" | grep -qxF "$1" && [ -f "$RUN/starts/$1" ] || return 0
  log "restarting $1"
  job_restart "$1"
}

# Old servers and clients read their certificates only when they start.
restart_pods_with_old_secrets() {
  [ -n "$secrets_before" ] && [ "$secrets_before" != "$(first_word "$RUN/secrets-stored")" ] || return 0
  awk '$3 != "-" { print $2 }' "$SETTINGS/pods" | xargs -r sh "$SCRIPTS/restart-pod.sh"
}

# converge ID: the ordinary steps of a boot, then the gate. Sets $problem when it fails.
converge() {
  problem='step-failed the release could not be installed'
  secrets_before=$(first_word "$RUN/secrets-stored")
  install_release "$1" && step kube-prepare && step kube-download || return 1
  restart_if_changed "$RUNTIME"
  step kube-images && step kube-proxy --no-wait || return 1
  restart_pods_with_old_secrets
  restart_if_changed kubelet
  problem=$(sh "$SCRIPTS/gate.sh") || return 1
  [ "$ROLE" != master ] || step kube-addons
}

# A kubelet that started while the API was down is slow to take up a changed manifest.
restart_kubelet_too() { changed="$changed
kubelet"; }

roll_back() {
  cause=$problem
  log "returning to $old: $cause"
  restart_kubelet_too
  [ "$ROLE" != master ] || ! mountpoint -q "$MASTER_DISK" || note_version "$(setting "$old" KUBERNETES_VERSION)"
  converge "$old" || cause="$cause; $old is not well either: $problem"
  reject update-rolled-back "failed, and $old is back: $cause"
}

load_overrides
trap 'rm -f "$RUN/updating"' EXIT
# A failure stays on record while the same release is tried again.
grep -qs "^failed .* $new " "$RUN/steps/$STEP" || record running
fetch_everything
save_etcd
record running
: >"$RUN/updating"
changed=$(sort "$RELEASES/$old/files.list" "$RELEASES/$new/files.list" | uniq -u | cut -d ' ' -f 3 | tr , '\n')
[ "$ROLE" != master ] || api_is_ready || restart_kubelet_too
converge "$new" || roll_back
rm -f "$STATE/trial" "$RUN/rejected"
flush "$STATE" -maxdepth 0
record 'done'
restart_if_changed kube-health-monitor
prune_releases
log "release $new is running"

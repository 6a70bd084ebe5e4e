#!/bin/sh
# Readies the host for the runtime and kubelet.
# shellcheck source=/dev/null disable=SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
for library in metadata download artifacts host network secrets; do . "$SCRIPTS/$library.sh"; done
[ "$ROLE" != master ] || { . "$SCRIPTS/disk.sh" && . "$SCRIPTS/etcd.sh"; }

prepare_host() {
  learn_facts
  check_address
  set_host_name
  swap_off || fail host-setup-failed "cannot switch swap off"
  tune_kernel
  mount_cgroups
  supply_nsenter
  prepare_network
  mkdir -p "$MANIFESTS"
}

prepare_storage() {
  if [ "$ROLE" = master ]; then
    require_tools blkid blockdev e2fsck mkfs.ext4
    mount_master_disk
    # A trial that is open may have to go back.
    [ -f "$STATE/trial" ] || problem=$(check_version "$KUBERNETES_VERSION") || fail version-skew "this release $problem"
    snapshot_before "$KUBERNETES_VERSION" || fail master-disk-failed "cannot save a copy of etcd's database"
    keep_newer_etcd
  fi
  prepare_secrets
}

load_overrides
require_tools cmp curl gzip ip iptables iptables-restore tar timeout
for part in prepare_host prepare_storage install_runtime; do
  "$part" &
  started="$started $!"
done
await_started
stop_foreign_runtime

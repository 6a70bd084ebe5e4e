#!/bin/sh
# Readies the host for the runtime and kubelet.
# shellcheck source=/dev/null disable=SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
for library in metadata download artifacts host host-settings network secrets; do . "$SCRIPTS/$library.sh"; done
[ "$ROLE" != master ] || for library in disk etcd-upgrade; do . "$SCRIPTS/$library.sh"; done
[ -z "${LOCAL_SSDS:-}" ] || . "$SCRIPTS/local-ssds.sh"

prepare_host() {
  learn_facts
  check_address
  set_host_name
  swap_off || fail host-setup-failed "cannot switch swap off"
  load_modules
  restore_sysctls
  tune_kernel
  set_sysctls
  reserve_ports
  mount_cgroups
  supply_nsenter
  prepare_network
  mkdir -p "$MANIFESTS"
}

prepare_storage() {
  if [ "$ROLE" = master ]; then
    require_tools blkid e2fsck mkfs.ext4
    mount_master_disk
    check_etcd_upgrade
    agent prepare-etcd
  fi
  [ -z "${LOCAL_SSDS:-}" ] || mount_local_ssds
  prepare_secrets
}

load_overrides
require_tools cmp curl gzip ip iptables iptables-restore tar timeout
for part in prepare_host prepare_storage trust_certificates install_runtime; do
  "$part" &
  started="$started $!"
done
await_started
stop_foreign_runtime

# shellcheck shell=sh
# shellcheck disable=SC2154
# etcd's rule for upgrades, held against the agent's note of the image that last used the data. Needs artifacts.sh.

check_etcd_upgrade() {
  [ -n "${ETCD_UPGRADES_FROM:-}" ] && [ -f "$MASTER_DISK/etcd-image" ] || return 0
  _last=$(sed -n 's/@.*//; s|.*:v\{0,1\}\([0-9][0-9]*\.[0-9][0-9]*\.[0-9][0-9]*\)[^/]*$|\1|p' "$MASTER_DISK/etcd-image")
  [ -z "$_last" ] || is_at_least "$_last" "$ETCD_UPGRADES_FROM" ||
    fail version-skew "etcd $_last last used the data, and this release's may only follow $ETCD_UPGRADES_FROM or later:\
 first apply the spec at Kubernetes $(cat "$MASTER_DISK/kubernetes-version" 2>/dev/null)"
}

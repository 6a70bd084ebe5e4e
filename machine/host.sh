# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# What the machine is, and the kernel settings that Kubernetes needs. Needs metadata.sh.

require_tools() {
  for _tool in "$@"; do
    command -v "$_tool" >/dev/null || fail tool-missing "this image has no $_tool, and nothing is installed at boot"
  done
}

supply_nsenter() {
  [ "$RUNTIME" != docker ] || command -v nsenter >/dev/null || { mkdir -p "$BIN" && ln -sf "$SCRIPTS/nsenter.sh" "$BIN/nsenter"; }
}

default_interface() {
  ip -4 route show | sed -n 's/^default .*dev \([^ ]*\).*/\1/p' | head -n 1
}

has_default_route() { [ -n "$(default_interface)" ]; }

# instance_value KEY: nothing if there is no such key, and status 2 when there is no answer.
instance_value() { metadata_get "instance/$1" "$(metadata_deadline "$STATE/facts.env")" || [ $? -eq 1 ] || return 2; }

learn_pod_range() { instance_value network-interfaces/0/ip-aliases/0; }

# With no answer, what an earlier boot learnt stands.
learn_facts() {
  wait_until "$DEADLINE_METADATA" has_default_route || fail host-setup-failed "the network has no default route"
  if _name=$(instance_value name) && _address=$(instance_value network-interfaces/0/ip) && _range=$(learn_pod_range); then
    NODE_NAME=$_name NODE_ADDRESS=$_address POD_CIDR=$_range
  else
    load_facts || metadata_unreachable
  fi
  MTU=$(ip -o link show "$(default_interface)" | sed 's/.* mtu \([0-9]*\).*/\1/')
  # The stub of systemd-resolved listens on loopback, which in a pod is the pod's own.
  RESOLV_CONF=/etc/resolv.conf
  ! grep -qs '^nameserver 127\.0\.0\.53' "$ROOT$RESOLV_CONF" || RESOLV_CONF=/run/systemd/resolve/resolv.conf
  printf "NODE_NAME='%s'\nNODE_ADDRESS='%s'\nPOD_CIDR='%s'\nMTU='%s'\nRESOLV_CONF='%s'\n" \
    "$NODE_NAME" "$NODE_ADDRESS" "$POD_CIDR" "$MTU" "$RESOLV_CONF" | replace "$STATE/facts.env"
}

check_address() {
  [ "$ROLE" != master ] || [ "$NODE_ADDRESS" = "$MASTER_ADDRESS" ] ||
    fail master-address-mismatch "this machine is at $NODE_ADDRESS, but was built for master.address $MASTER_ADDRESS"
}

set_host_name() {
  [ "$(hostname)" = "$NODE_NAME" ] || hostname "$NODE_NAME" || fail host-setup-failed "cannot set the host name"
}

# As sysctl reads a name: where a dot comes first, a slash stands for a dot in an interface's name.
sysctl_file() {
  case ${1%%/*} in
    *.*) printf '%s/proc/sys/%s\n' "$ROOT" "$(printf %s "$1" | tr ./ /.)" ;;
    *) printf '%s/proc/sys/%s\n' "$ROOT" "$1" ;;
  esac
}

# set_sysctl NAME VALUE
set_sysctl() {
  _file=$(sysctl_file "$1")
  { [ -f "$_file" ] && { [ "$(tr '\t' ' ' <"$_file")" = "$2" ] || printf '%s\n' "$2" >"$_file"; }; } 2>/dev/null
}

tune_kernel() {
  for _module in overlay nf_conntrack; do modprobe "$_module" 2>/dev/null || true; done
  set_sysctl net.ipv4.ip_forward 1 || fail host-setup-failed "cannot set net.ipv4.ip_forward"
  # The rest are kube-proxy's, which runs unprivileged. An old one exits unless it finds route_localnet set.
  set_sysctl net.ipv4.conf.all.route_localnet "$ROUTE_LOCALNET" || fail host-setup-failed "cannot set route_localnet"
  _connections=$(($(nproc) * 32768))
  for _setting in max=$((_connections > 131072 ? _connections : 131072)) \
    tcp_timeout_established=86400 tcp_timeout_close_wait=3600; do
    set_sysctl "net.netfilter.nf_conntrack_${_setting%=*}" "${_setting#*=}" || log "left nf_conntrack_${_setting%=*} as it is"
  done
}

# Ours join those that the image or the spec has reserved.
reserve_ports() {
  _reserved=$(cat "$(sysctl_file net.ipv4.ip_local_reserved_ports)" 2>/dev/null) || true
  set_sysctl net.ipv4.ip_local_reserved_ports "${_reserved:+$_reserved,}$RESERVED_PORTS" || log "reserved no ports"
}

cgroup_is_mounted() {
  grep -Eq "^[^ ]+ /sys/fs/cgroup/[^ ]+ cgroup ([^ ]*,)?$1[, ]" /proc/mounts
}

# systemd does this where it is init. Merely installed, as for logind on Trusty, it mounts only its own hierarchy.
mount_cgroups() {
  [ "$INIT" = upstart ] || return 0
  mount --make-rshared / || fail host-setup-failed "cannot make / a shared mount"
  mountpoint -q /sys/fs/cgroup || mount -t tmpfs -o mode=755 cgroup /sys/fs/cgroup
  awk 'NR > 1 && $4 == 1 { print $1 }' /proc/cgroups | while read -r _controller; do
    cgroup_is_mounted "$_controller" || ! mkdir -p "/sys/fs/cgroup/$_controller" ||
      mount -n -t cgroup -o "$_controller" cgroup "/sys/fs/cgroup/$_controller" || rmdir "/sys/fs/cgroup/$_controller"
  done 2>/dev/null || true
  for _controller in cpu cpuacct cpuset devices freezer memory; do
    cgroup_is_mounted "$_controller" || fail host-setup-failed "the kernel offers no cgroup for $_controller"
  done
}

# On a first boot the image's own job may have started the runtime, with settings that are not ours.
stop_foreign_runtime() {
  [ ! -f "$RUN/starts/$RUNTIME" ] && [ -n "$(job_pid "$RUNTIME")" ] || return 0
  log "stopping the $RUNTIME that the image started"
  case $INIT in
    upstart) initctl stop "$RUNTIME" ;;
    systemd) systemctl restart --no-block "$RUNTIME" ;; # its start waits for this job
  esac
}

# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Saves etcd's data to the master disk before a new version of Kubernetes touches it.

SNAPSHOTS=$MASTER_DISK/snapshots
SNAPSHOTS_KEPT=3

# The reply is a stream of JSON objects, each with a piece of the database. The last piece is its SHA-256.
stream_snapshot() {
  curl --silent --fail --noproxy '*' --max-time 300 --cacert "$PKI/etcd-ca.crt" --cert "$PKI/apiserver-etcd-client.crt" \
    --key "$PKI/apiserver-etcd-client.key" --data '{}' https://127.0.0.1:2379/v3/maintenance/snapshot |
    sed -n 's/.*"blob": *"\([^"]*\)".*/\1/p' | base64 -d >"$1"
  [ "$(head -c -32 "$1" | sha256sum | cut -c 1-64)" = "$(tail -c 32 "$1" | od -An -v -tx1 | tr -d ' \n')" ]
}

copy_database() { cp "$MASTER_DISK/etcd/member/snap/db" "$1"; }

# snapshot_before VERSION stream_snapshot|copy_database: the latter is for a boot, when etcd is not running.
snapshot_before() {
  _last=$(cat "$MASTER_DISK/kubernetes-version" 2>/dev/null) || true
  [ "$_last" != "$1" ] || return 0
  if [ -f "$MASTER_DISK/etcd/member/snap/db" ]; then
    [ -d "$SNAPSHOTS" ] || mkdir -m 700 "$SNAPSHOTS"
    "$2" "$SNAPSHOTS/.draft" || { rm -f "$SNAPSHOTS/.draft" && return 1; }
    flush "$SNAPSHOTS/.draft"
    mv "$SNAPSHOTS/.draft" "$SNAPSHOTS/$(date -u +%Y%m%dT%H%M%SZ)-${_last:-unknown}.db" || return 1
    find "$SNAPSHOTS" -name '*.db' | sort -r | sed "1,${SNAPSHOTS_KEPT}d" | xargs -r rm -f
  fi
  note_version "$1"
}

note_version() {
  echo "$1" | replace "$MASTER_DISK/kubernetes-version" && flush "$MASTER_DISK/kubernetes-version"
}

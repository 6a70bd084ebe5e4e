# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Guards etcd's data when the version of Kubernetes changes.

SNAPSHOTS=$MASTER_DISK/snapshots
SNAPSHOTS_KEPT=4
DATABASE=$MASTER_DISK/etcd/member/snap/db

last_version() { cat "$MASTER_DISK/kubernetes-version" 2>/dev/null || true; }

# Of v1.34.3, or of registry.k8s.io/etcd:3.5.4-0.
minor_of() { echo "${1##*:}" | sed -n 's/^v\{0,1\}[0-9]*\.\([0-9][0-9]*\).*/\1/p'; }

# check_version VERSION: says why, if the data on the disk cannot take it.
check_version() {
  _last=$(last_version)
  [ -n "$_last" ] || return 0
  case $(($(minor_of "$1") - $(minor_of "$_last"))) in 0 | 1) return 0 ;; esac
  echo "would take the master from $_last to $1: go up one minor at a time, and never down"
  return 1
}

# The reply is a stream of JSON objects, each with a piece of the database. The last piece is its SHA-256.
stream_snapshot() {
  curl --silent --fail --noproxy '*' --max-time 300 --cacert "$PKI/etcd-ca.crt" --cert "$PKI/apiserver-etcd-client.crt" \
    --key "$PKI/apiserver-etcd-client.key" --data '{}' https://127.0.0.1:2379/v3/maintenance/snapshot |
    sed -n 's/.*"blob": *"\([^"]*\)".*/\1/p' | base64 -d >"$1"
  [ "$(head -c -32 "$1" | sha256sum | cut -c 1-64)" = "$(tail -c 32 "$1" | od -An -v -tx1 | tr -d ' \n')" ]
}

# Sound only while etcd is not running. curl's 7 means that nothing listens.
copy_database() {
  _status=0
  curl --silent --noproxy '*' --max-time 5 --output /dev/null https://127.0.0.1:2379/ || _status=$?
  [ "$_status" -eq 7 ] && cp "$DATABASE" "$1"
}

# snapshot_before VERSION. A second try at an upgrade does not replace the snapshot of the first.
snapshot_before() {
  _last=$(last_version)
  [ "$_last" != "$1" ] || return 0
  if [ -f "$DATABASE" ]; then
    [ -d "$SNAPSHOTS" ] || mkdir -m 700 "$SNAPSHOTS"
    _snapshot=$SNAPSHOTS/${_last:-unknown}.db _taken=$SNAPSHOTS/.draft
    [ ! -f "$_snapshot" ] || _snapshot=${_snapshot%.db}-again.db
    copy_database "$_taken" || stream_snapshot "$_taken" || { rm -f "$_taken" && return 1; }
    flush "$_taken"
    mv "$_taken" "$_snapshot" || return 1
    find "$SNAPSHOTS" -name '*.db' -printf '%T@ %p\n' | sort -rn | sed "1,${SNAPSHOTS_KEPT}d; s/^[^ ]* //" | xargs -r rm -f
  fi
  note_version "$1"
}

note_version() {
  echo "$1" | replace "$MASTER_DISK/kubernetes-version" && flush "$MASTER_DISK/kubernetes-version"
}

# etcd refuses data that a newer minor of it has marked as its own. So that etcd outlives the release that brought it.
keep_newer_etcd() {
  _manifest=$MANIFESTS/etcd.manifest
  _wanted=$(sed -n 's/^ *image: "\(.*\)"$/\1/p' "$_manifest" 2>/dev/null | head -n 1)
  _newest=$(cat "$MASTER_DISK/etcd-image" 2>/dev/null) || true
  _wanted_minor=$(minor_of "$_wanted") _newest_minor=$(minor_of "$_newest")
  [ -n "$_wanted_minor" ] && [ "$_wanted" != "$_newest" ] || return 0
  if [ "${_newest_minor:-0}" -gt "$_wanted_minor" ] && grep -aqsF "clusterVersion3.$_newest_minor." "$DATABASE"; then
    log "etcd's data has moved on: keeping $_newest in place of $_wanted"
    _kept=$(sed "s|\"$_wanted\"|\"$_newest\"|" "$_manifest") && printf '%s\n' "$_kept" | replace "$_manifest"
  else
    echo "$_wanted" | replace "$MASTER_DISK/etcd-image" && flush "$MASTER_DISK/etcd-image"
  fi
}

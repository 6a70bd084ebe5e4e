# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Fetches releases, and keeps each whole in a folder named by its id. A line of files.list is `SHA256 MODE RESTARTS PATH`.

RELEASES=$STATE/releases

# metadata KEY CURL_OPTION...: prints the reply's status after its body.
metadata() {
  _key=$1
  shift
  curl --silent --noproxy '*' --connect-timeout 2 --max-time 10 --header 'Metadata-Flavor: Google' --write-out '\n%{http_code}' \
    "$@" "http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/$_key"
}

# metadata_get KEY SECONDS: prints the value, or nothing if there is no such key. False if there is no answer in that time.
metadata_get() {
  _limit=$(($(now) + $2))
  while :; do
    _reply=$(metadata "$1") && case $(printf '%s\n' "$_reply" | tail -n 1) in
      200) printf '%s\n' "$_reply" | sed '$d' && return ;;
      404) return 0 ;;
    esac
    [ "$(now)" -lt "$_limit" ] || return 1
    sleep 0.5
  done
}

# kube_env KEY: its value in the kube-env that the metadata server last gave, or nothing.
kube_env() {
  [ ! -f "$STATE/kube-env" ] || sed -n "s/^$1: '\(.*\)'\r*\$/\1/p" "$STATE/kube-env"
}

# Writes the paths on stdin to the disk. Trusty's sync takes no names, says so, and flushes everything.
flush() { xargs -d '\n' sync 2>/dev/null || sync; }

# is_whole FOLDER ID
is_whole() {
  [ -f "$1/files.list" ] && [ "$(sha256sum <"$1/files.list" | cut -c 1-16)" = "$2" ] &&
    [ "$(head -n 1 "$1/files.list")" = '# trustygen-files 1' ] &&
    sed -n 's|^\([0-9a-f]*\) [^ ]* [^ ]* /|\1  files/|p' "$1/files.list" | (cd "$1" && sha256sum --quiet --check) >&2
}

is_kept() { [ -n "$1" ] && is_whole "$RELEASES/$1" "$1"; }

# download FILE: the release that kube-env names, through the spec's proxy and with its CAs.
# Prints `CODE MESSAGE` on failure. The status is 2 for a failure that may pass.
download() (
  url=$(kube_env RELEASE_URL) endpoint=$(kube_env STORAGE_ENDPOINT)
  [ -n "$url" ] || { echo 'release-unavailable kube-env names no bucket: set gce.bucket, then stage and inject' && exit 1; }
  token=$(metadata_get instance/service-accounts/default/token 5) ||
    { echo 'release-unavailable the metadata server gave no token' && exit 2; }
  [ -n "$token" ] || { echo "release-denied $url: this machine has no service account" && exit 1; }
  [ -z "${PROXY_URL:-}" ] || export http_proxy="$PROXY_URL" https_proxy="$PROXY_URL" no_proxy="$PROXY_EXCEPT"
  if [ -f "$SETTINGS/ca-certificates.pem" ]; then
    export CURL_CA_BUNDLE="$1.pem"
    cat "$ROOT/etc/ssl/certs/ca-certificates.crt" "$SETTINGS/ca-certificates.pem" >"$1.pem" 2>/dev/null || true
  fi
  # The token is on stdin, where ps does not show it.
  exit_status=0
  http_status=$(printf '%s\n' "$token" | sed -n 's/.*"access_token" *: *"\([^"]*\)".*/header = "Authorization: Bearer \1"/p' |
    curl --config - --silent --show-error --fail --connect-timeout 10 --speed-limit 16384 --speed-time "$DEADLINE_STALL" \
      --output "$1" --write-out '%{http_code}' "${endpoint:-https://storage.googleapis.com}/${url#gs://}" 2>"$1.error") ||
    exit_status=$?
  problem="$url: $(head -n 1 "$1.error")"
  case $exit_status:$http_status in
    0:*) [ "$(sha256sum <"$1" | cut -c 1-64)" = "$(kube_env RELEASE_SHA256)" ] && exit 0
      echo "release-corrupt $url is not the one that kube-env names" ;;
    51:* | 60:*) echo "certificate-untrusted $problem" ;;
    *:401 | *:403) echo "release-denied $problem" ;;
    *:404) echo "release-unavailable $problem" ;;
    *) echo "release-unavailable $problem" && exit 2 ;;
  esac
  exit 1
)

# obtain_release ID: as `download`, and it then verifies and keeps the release.
obtain_release() (
  case $1 in '' | *[!0-9a-f]*) echo "release-corrupt that is not a release's id" && exit 1 ;; esac
  ! is_kept "$1" || exit 0
  draft=$RELEASES/.draft
  trap 'rm -rf "$draft"' EXIT
  rm -rf "$draft" && mkdir -p "$draft/release" && chmod 700 "$RELEASES" && download "$draft/download" || exit
  { tar -xzmf "$draft/download" -C "$draft/release" && is_whole "$draft/release" "$1"; } ||
    { echo 'release-corrupt its files do not match its id, or its format is newer' && exit 1; }
  # Also for what cloud-init has written: it stops writing that again once the release is kept.
  { find "$draft/release"; [ ! -f "$STATE/delivered" ] || sed -n "s|^/|$ROOT/|p" "$STATE/delivered"; } | flush
  rm -rf "${RELEASES:?}/$1" && mv "$draft/release" "$RELEASES/$1" && echo "$RELEASES" | flush
)

# install_release ID: prints `CODE MESSAGE` on failure. kube-release.sh calls that of the release itself.
install_release() { (exec_agent install "$1"); }

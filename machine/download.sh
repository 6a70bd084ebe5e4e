# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Downloads that are verified before they are used. Needs metadata.sh.

SLOWEST_BYTES_PER_SECOND=16384

# transfer URL CURL_OPTION...: the service account's token goes to Cloud Storage alone, and follows no redirect.
transfer() {
  _url=$1
  shift
  set -- --silent --show-error --fail --globoff --connect-timeout 10 \
    --speed-limit "$SLOWEST_BYTES_PER_SECOND" --speed-time "$DEADLINE_STALL" "$@"
  case $_url in
    gs://*)
      _token=$(metadata_get instance/service-accounts/default/token 5) || {
        [ $? -eq 1 ] && echo 'error: 403, as this machine has no service account' >&2 && return 1
        echo 'the metadata server gave no token' >&2
        return 1
      }
      _endpoint=$(kube_env STORAGE_ENDPOINT)
      # On stdin, where ps does not show it.
      printf '%s\n' "$_token" | sed -n 's/.*"access_token" *: *"\([^"]*\)".*/header = "Authorization: Bearer \1"/p' |
        curl --config - "$@" "${_endpoint:-https://storage.googleapis.com}/${_url#gs://}"
      ;;
    http://* | https://*) curl --location --proto-redir '=http,https' "$@" "$_url" ;;
    *) echo 'error: 404, as kube-env names no bucket: set gce.bucket, then stage and inject' >&2 && return 1 ;;
  esac
}

# digest_of sha256|sha512, of stdin. openssl uses the processor's own instructions, and is several times faster.
digest_of() {
  if command -v openssl >/dev/null; then openssl dgst "-$1" -r; else "$1sum"; fi
}

# try_source URL FILE DIGEST SECONDS: prints nothing on success, else `mismatch|denied|absent|passing REASON`.
try_source() {
  if _error=$(transfer "$1" --max-time "$4" --output "$2" 2>&1); then
    _found=$(digest_of "${3%%:*}" <"$2")
    [ "${_found%% *}" = "${3#*:}" ] || echo "mismatch its digest is ${_found%% *}, not ${3#*:}"
    return
  fi
  _error=$(printf %s "$_error" | tr '\n' ' ')
  case $_error in
    *'error: 401'* | *'error: 403'*) echo "denied $_error" ;;
    *'error: 404'* | *'error: 410'*) echo "absent $_error" ;;
    *) echo "passing $_error" ;;
  esac
}

# download FILE DIGEST SECONDS URL...: tries each address in turn until the time is up, or until none can succeed.
# On failure it prints `CODE MESSAGE`.
download() (
  file=$1 digest=$2 limit=$(($(now) + $3)) pause=1
  shift 3
  while :; do
    kinds='' reasons=''
    for url; do
      case $url in staged:*) url=$(kube_env BUCKET_URL)/${url#staged:} ;; esac
      left=$((limit - $(now)))
      outcome=$(try_source "$url" "$file" "$digest" $((left > 10 ? left : 10)))
      [ -n "$outcome" ] || exit 0
      rm -f "$file"
      # A query or a user name may be a credential.
      shown=$(printf '%s\n' "${url%%\?*}" | sed 's|//[^/]*@|//|')
      log "$shown: ${outcome#* }"
      kinds="$kinds ${outcome%% *}" reasons="$reasons${reasons:+; }$shown: ${outcome#* }"
    done
    case $kinds in
      *passing*) [ "$(now)" -lt "$limit" ] || break ;;
      *mismatch*) echo "digest-mismatch $reasons" && exit 1 ;;
      *denied*) echo "download-denied $reasons" && exit 1 ;;
      *) break ;;
    esac
    sleep "$pause"
    pause=$((pause < 8 ? pause * 2 : 8))
  done
  echo "download-failed $reasons"
  exit 1
)

# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Keeps the value of kube-secrets, and unpacks it into the PKI folder. Needs metadata.sh.

SECRETS_FORMAT='trustygen-secrets 1'
# On its disk, a master's secrets outlive both the metadata key and the instance.
if [ "$ROLE" = master ]; then SECRETS=$MASTER_DISK/secrets; else SECRETS=$STATE/secrets; fi
OFFERED=$RUN/secrets-offered-to-$STEP

# fetch_secrets SECONDS: with the status of metadata_get.
fetch_secrets() (
  umask 077
  metadata_get instance/attributes/kube-secrets "$1" >"$OFFERED"
)

ca_of() { sed -n 's/^ca\.crt //p' "$1"; }

has_new_ca() { [ -s "$SECRETS" ] && [ "$(ca_of "$OFFERED")" != "$(ca_of "$SECRETS")" ]; }

# Prints `CODE MESSAGE`, and fails, if this machine must not take what is on offer.
check_offer() {
  if [ "$(head -n 1 "$OFFERED")" != "$SECRETS_FORMAT" ]; then
    echo "secrets-missing kube-secrets is not in a format that this release knows"
  elif [ "$ROLE" = master ] && ! grep -q '^ca\.key ' "$OFFERED"; then
    echo "secrets-missing kube-secrets holds a node's secrets, not a master's"
  elif [ "$ROLE" = master ] && has_new_ca; then
    echo "secrets-mismatch kube-secrets has another CA than the cluster on the master disk"
  else
    return 0
  fi
  return 1
}

adopt_secrets() {
  fetch_secrets "$(patience "$SECRETS")" || {
    _status=$?
    [ ! -s "$SECRETS" ] || return 0
    [ "$_status" -eq 1 ] || metadata_unreachable
    fail secrets-missing "the metadata has no kube-secrets: run trustygen inject"
  }
  ! cmp -s "$OFFERED" "$SECRETS" || return 0
  _problem=$(check_offer) || {
    [ -s "$SECRETS" ] || fail "${_problem%% *}" "${_problem#* }"
    log "keeping the stored secrets: ${_problem#* }" # kube-update reports it
    return 0
  }
  if has_new_ca; then
    log "the CA has changed: joining afresh"
    rm -rf "$ROOT/var/lib/kubelet/pki" "$ROOT/var/lib/kubelet/kubeconfig"
  fi
  replace "$SECRETS.new" 600 <"$OFFERED"
  flush "$SECRETS.new"
  mv -f "$SECRETS.new" "$SECRETS"
  flush "${SECRETS%/*}" -maxdepth 0
}

unpack_secrets() {
  mkdir -p "$PKI"
  chmod 700 "$PKI"
  sed 1d "$SECRETS" | while read -r _name _value; do
    case $_name in '' | .* | */*) continue ;; esac
    [ -f "$PKI/$_name" ] && [ "$(base64 -w 0 "$PKI/$_name")" = "$_value" ] && continue
    printf %s "$_value" | base64 -d | replace "$PKI/$_name" 600
  done
  for _file in "$PKI"/*; do
    cut -d ' ' -f 1 "$SECRETS" | grep -qxF "${_file##*/}" || rm -f "$_file"
  done
  sha256sum <"$SECRETS" | cut -c 1-64 | replace "$RUN/secrets-stored"
}

prepare_secrets() {
  adopt_secrets
  rm -f "$OFFERED"
  unpack_secrets
}

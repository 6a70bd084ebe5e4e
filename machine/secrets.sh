# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Keeps the value of kube-secrets, and unpacks it: ours into the PKI folder, the user's to their paths.
# Needs metadata.sh.

SECRETS_FORMAT='trustygen-secrets 1'
# On its disk, a master's secrets outlive both the metadata key and the instance.
if [ "$ROLE" = master ]; then SECRETS=$MASTER_DISK/secrets; else SECRETS=$STATE/secrets; fi
REPLACED=$SECRETS.replaced # the user's secrets from before an update, until it has passed its gate
OFFERED=$RUN/secrets-offered-to-$STEP
UNAVAILABLE=$OFFERED.unavailable

# fetch_secrets SECONDS: with the status of metadata_get, or of follow_reference.
fetch_secrets() (
  umask 077
  metadata_get instance/attributes/kube-secrets "$1" >"$OFFERED" || exit
  grep -q '^trustygen-secrets-reference ' "$OFFERED" || exit 0
  [ -f "$SCRIPTS/secret-manager.sh" ] || exit 1 # the release that comes with the reference will have it
  # shellcheck source=/dev/null
  . "$SCRIPTS/secret-manager.sh" && follow_reference "$1"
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
  elif [ "$ROLE" = master ] && [ "${ENCRYPT_SECRETS:-}" = true ] && ! grep -q '^encryption\.json ' "$OFFERED"; then
    echo "secrets-missing kube-secrets lacks the key for encrypt_secrets"
  else
    return 0
  fi
  return 1
}

# Prints the secrets on offer, if there are any; or, like check_offer, why they cannot be taken.
print_checked_offer() (
  trap 'rm -f "$OFFERED"' EXIT
  ! fetch_secrets 0 || { check_offer && cat "$OFFERED"; }
)

adopt_secrets() {
  fetch_secrets "$(metadata_deadline "$SECRETS")" || {
    _status=$?
    [ ! -s "$SECRETS" ] || return 0
    [ "$_status" -ne 3 ] || fail secrets-unavailable "cannot fetch $(cat "$UNAVAILABLE")"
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
    rm -rf "$ROOT${KUBELET_CERT_DIR:?}"/kubelet* "$ROOT${KUBELET_CERT_DIR:?}/bootstrapping" "$ROOT${KUBELET_KUBECONFIG:?}"
    sync
  fi
  if [ -s "$SECRETS" ] && [ ! -s "$REPLACED" ] && { [ -e "$RUN/updating" ] || [ -f "$STATE/trial" ]; }; then
    sed -n '/^user\./p' "$SECRETS" | replace "$REPLACED" 600
    flush "${SECRETS%/*}" -maxdepth 0
  fi
  replace "$SECRETS" 600 <"$OFFERED"
  flush "${SECRETS%/*}" -maxdepth 0
}

# write_secret PATH MODE BASE64. The value is passed only to functions and built-ins, so ps never shows it.
write_secret() {
  [ -f "$1" ] && [ "$(base64 -w 0 "$1")" = "$3" ] && [ "$((0$(stat -L -c %a "$1")))" -eq "$(($2))" ] && return
  printf %s "$3" | base64 -d | replace "$1" "$2"
}

unpack_secrets() {
  mkdir -p "$PKI"
  chmod 700 "$PKI"
  sed 1d "$SECRETS" | while read -r _name _value; do
    case $_name in
      '' | .* | */* | user.*) continue ;;
      encryption.json) [ ! -e "$RUN/encryption-held" ] || continue ;; # see agent/encryption.py
    esac
    write_secret "$PKI/$_name" 0600 "$_value"
  done
  for _file in "$PKI"/*; do
    cut -d ' ' -f 1 "$SECRETS" | grep -v '^user\.' | grep -qxF "${_file##*/}" || rm -f "$_file"
  done
  # Only an update on its way forward tries the new ones: a rollback and a boot stay with those that have worked.
  _proven=$REPLACED
  [ ! -e "$RUN/updating" ] || [ -s "$RUN/updating" ] || _proven=/dev/null
  write_users_secrets "$_proven" "$SECRETS" "$REPLACED"
  cat "$_proven" "$SECRETS" 2>/dev/null | sha256sum | cut -c 1-64 | replace "$RUN/secrets-stored"
}

# write_users_secrets FILE...: each from the first file that has it.
write_users_secrets() {
  [ -f "$SETTINGS/secret-files" ] || return 0
  while read -r _name _mode _ _path; do
    _line=$(cat "$@" 2>/dev/null | awk -v name="user.$_name" '$1 == name && !seen++')
    [ -n "$_line" ] || fail secrets-missing "kube-secrets lacks $_name, for $_path: run trustygen secrets add, then up or inject"
    write_secret "$ROOT$_path" "$_mode" "${_line#* }" || fail file-unwritable "cannot write $_path"
  done <"$SETTINGS/secret-files"
}

prepare_secrets() {
  adopt_secrets
  rm -f "$OFFERED"
  unpack_secrets
}

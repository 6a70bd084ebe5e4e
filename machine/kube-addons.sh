#!/bin/sh
# Once the API is ready: lets machines join, and applies the add-ons.
# shellcheck source=/dev/null disable=SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
. "$SCRIPTS/api.sh"

ADDONS=$ROOT/etc/kubernetes/addons
TOKENS=/api/v1/namespaces/kube-system/secrets
TOKEN_LABEL=trustygen.io/join-token

# Not through kubectl, whose errors quote what it sent. It never expires: a group may make a machine years later.
publish_token() {
  token=$1
  printf '{"metadata": {"name": "bootstrap-token-%s", "labels": {"%s": "%s"}}, "type": "bootstrap.kubernetes.io/token",
    "stringData": {"token-id": "%s", "token-secret": "%s", "usage-bootstrap-authentication": "true"}}' \
    "${token%.*}" "$TOKEN_LABEL" "${token%.*}" "${token%.*}" "${token#*.}" |
    api_as_admin "$TOKENS" --data @- --header 'Content-Type: application/json' | grep -Eq '201|409'
}

publish_tokens() {
  ids=
  # shellcheck disable=SC2013
  for token in $(awk 1 "$PKI"/join-token*); do
    publish_token "$token" || return 1
    ids=$ids${ids:+,}${token%.*}
  done
  [ "$(api_as_admin "$TOKENS?labelSelector=$TOKEN_LABEL,$TOKEN_LABEL+notin+($ids)" --request DELETE)" = 200 ]
}

# apply_files VALIDATE FIND_TEST...
apply_files() {
  validate=$1
  shift
  [ -d "$ADDONS" ] || return 0
  said=$(find "$ADDONS" -type f ! -name '.*' "$@" | sort | sed 's/^/--filename=/' | tr '\n' '\0' |
    xargs -0 -r kubectl --kubeconfig "$ROOT/etc/kubernetes/admin.kubeconfig" --request-timeout 30s apply \
      --validate="$validate" 2>&1 >/dev/null)
}

apply_addons() {
  # The gate says why, if it never is.
  until api_is_ready; do sleep 0.3; done
  wait_until 30 publish_tokens || fail addons-failed "the API server does not take the join token"
  # Validation makes the API server build its OpenAPI document first, so only the user's files wait for it.
  # The retries let a custom resource follow its definition.
  wait_until 20 apply_files false ! -name 'user-*' && wait_until 20 apply_files true -name 'user-*' && return
  fail addons-failed "$(echo "$said" | tail -n 3 | cut -c 1-400)"
}

load_overrides
apply_addons

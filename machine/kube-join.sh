#!/bin/sh
# Waits, for as long as it takes, until the master accepts this machine's credentials, and sees that kubelet registers.
# shellcheck source=/dev/null disable=SC2154
set -eu
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
. "$SCRIPTS/api.sh"

is_registered() { [ "$(api_as_kubelet "/api/v1/nodes/$NODE_NAME")" = 200 ]; }

# A 404 comes only after authorization, so it is a yes as well.
master_accepts_credentials() {
  if [ -s "$KUBELET_CERTIFICATE" ]; then
    case $(api_as_kubelet "/api/v1/nodes/$NODE_NAME") in 200 | 404) return 0 ;; esac
  fi
  answer=$(api_with_join_token '/apis/certificates.k8s.io/v1/certificatesigningrequests?limit=1')
  case $answer in 200 | 404) ;; *) return 1 ;; esac
}

await_master() {
  begun=$(now) unanswered=$(now)
  until master_accepts_credentials; do
    case $answer in
      401 | 403) reason="the master refuses the join token (status $answer)" ;;
      *untrusted) reason="$API_SERVER has a certificate that our CA did not sign for that address" ;;
      *) unanswered=$(now) ;;
    esac
    [ $(($(now) - unanswered)) -lt "$DEADLINE_PODS" ] || fail join-refused "$reason"
    sleep 0.5
  done
}

# Clients back off while the API is away, for up to half a minute. A fresh one asks at once.
end_backoff() {
  [ $(($(now) - begun)) -ge 3 ] || return 0
  sh "$SCRIPTS/restart-pod.sh" kube-proxy &
  mkdir -p "$RUN/planned" && echo "$(now) -" >>"$RUN/planned/kubelet" # as in agent/steps.py
  job_restart kubelet
  wait
}

# kubelet may not give itself this label.
label_master() {
  echo '{"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}' |
    api_as_admin "/api/v1/nodes/$NODE_NAME" --request PATCH --data @- \
      --header 'Content-Type: application/merge-patch+json' | grep -q 200
}

join_cluster() {
  await_master
  end_backoff
  wait_until "$DEADLINE_PODS" is_registered ||
    fail join-refused "the master takes our credentials, but kubelet has not registered in $DEADLINE_PODS s"
  [ "$ROLE" != master ] || wait_until 30 label_master
}

load_facts
load_overrides
join_cluster

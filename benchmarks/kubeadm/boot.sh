#!/bin/sh
# The baseline's whole boot: the same artifacts, fetched and loaded side by side, and then kubeadm.
# shellcheck source=/dev/null
set -eu
. /etc/baseline.env

metadata() { curl -fsS -H 'Metadata-Flavor: Google' "http://metadata.google.internal/computeMetadata/v1/instance/$1"; }

load() { ctr -n k8s.io images import "$1"; }

install_kubernetes() {
  images='kube-proxy'
  [ "$ROLE" = node ] || images='kube-proxy kube-apiserver kube-controller-manager kube-scheduler'
  # shellcheck disable=SC2046,SC2086
  tar -xf "$1" -C /usr/local/bin --strip-components 3 --occurrence \
    $(printf 'kubernetes/server/bin/%s ' kubeadm kubelet kubectl) $(printf 'kubernetes/server/bin/%s.tar ' $images)
  for name in $images; do
    load "/usr/local/bin/$name.tar" && ctr -n k8s.io images tag "registry.k8s.io/$name-amd64:$VERSION" "registry.k8s.io/$name:$VERSION" &
  done
  wait
}

fetch() {
  file=/var/tmp/$2
  curl -fsS -H "Authorization: Bearer $token" -o "$file" "$3"
  [ "$(openssl dgst -sha256 -r "$file" | cut -c 1-64)" = "$2" ]
  case $1 in
    kubernetes) install_kubernetes "$file" ;;
    cni) tar -xf "$file" -C /opt/cni/bin ;;
    image) load "$file" ;;
  esac
}

mkdir -p /opt/cni/bin /etc/cni/net.d
sysctl -w net.ipv4.ip_forward=1
sed "s|POD_CIDR|$(metadata network-interfaces/0/ip-aliases/0)|" /etc/baseline.conflist >/etc/cni/net.d/10-pods.conflist
systemctl daemon-reload
systemctl restart containerd
token=$(metadata service-accounts/default/token | sed 's/.*"access_token" *: *"\([^"]*\)".*/\1/')
while read -r kind digest url; do fetch "$kind" "$digest" "$url" & done </etc/baseline.artifacts
wait

if [ "$ROLE" = master ]; then
  # kubeadm chooses etcd's flags by the tag, so the tag must be the stand-in's true version.
  ctr -n k8s.io images tag "$ETCD_IMAGE" registry.k8s.io/etcd:3.4.16-0
  kubeadm init --config /etc/kubeadm.yaml --ignore-preflight-errors all
else
  kubeadm join "$API" --token abcdef.0123456789abcdef --discovery-token-unsafe-skip-ca-verification --ignore-preflight-errors all
fi

#!/bin/sh
# Stands in for nsenter, which Trusty lacks and without which a kubelet on Docker does not start.
# kubelet only ever enters a pod's network: `--net=PATH -F -- COMMAND`, or `-t PID -n COMMAND`.
while :; do
  case $1 in
    --net=*) namespace=${1#--net=} ;;
    -t) namespace=/proc/$2/ns/net && shift ;;
    -n | -F) ;;
    --) shift && break ;;
    -*) echo "nsenter: this stand-in has no option $1" >&2 && exit 2 ;;
    *) break ;;
  esac
  shift
done
link=/var/run/netns/nsenter-$$
trap 'rm -f "$link"' EXIT
mkdir -p "${link%/*}" && ln -sf "${namespace:?}" "$link" && ip netns exec "${link##*/}" "$@"

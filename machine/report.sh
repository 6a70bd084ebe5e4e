#!/bin/sh
# Publishes why kube-release has not installed a release. Until it has, there is no agent to report.
# shellcheck source=/dev/null disable=SC2154
. "${SCRIPTS:-${TRUSTYGEN_ROOT:-}/opt/trustygen}/lib.sh"
. "$SCRIPTS/releases.sh"

read -r outcome _ code message <"$RUN/steps/kube-release"
case $outcome in running) outcome=booting ;; failed) ;; *) exit 0 ;; esac
state=$(printf '%s kube-release %s %s' "$outcome" "$code" "$message" | tr -c ' -~' '?' | sed 's|//[^/ ]*@|//|g')

# Once per heartbeat, and once more when the code changes, stays within the rate limit.
[ ! -f "$RUN/reported" ] || read -r last last_code <"$RUN/reported"
[ "$code" != "${last_code:-}" ] || [ $(($(now) - last)) -ge "$MONITOR_HEARTBEAT" ] || exit 0
echo "$(now) $code" >"$RUN/reported"

boot=$(cat /proc/sys/kernel/random/boot_id)
console=$ROOT/dev/ttyS0
[ -e "$console" ] || console=$ROOT/dev/console
report=$(printf '%s\n' 'trustygen-report 1' "time $(date +%s) $(now)" "boot $boot" 'release -' "role $ROLE ${POOL:--}" \
  "kubernetes $KUBERNETES_VERSION" "heartbeat $MONITOR_HEARTBEAT" 'stored -' "state $state" end)
{
  printf 'trustygen %s: %s\n' "$boot" "$state"
  printf '%s\n' "$report" | metadata instance/guest-attributes/trustygen/report --fail --request PUT --data-binary @- \
    >/dev/null || printf '%s\n' "$report" | sed 's/^/trustygen| /'
} | timeout 20 dd of="$console" oflag=append conv=notrunc status=none

# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Judges a static pod without the API server: from kubelet's log, its links to container logs, and the runtime.

LINKS=$ROOT/var/log/containers
# A container older than its manifest is taken for the earlier release's, until kubelet has had this long to replace it.
REPLACEMENT_SECONDS=60

NEWLINE='
'
describe() { DETAIL="$DETAIL$1$NEWLINE"; }
# warn CODE MESSAGE
warn() { WARNINGS="${WARNINGS}warning $1 $2$NEWLINE"; }

# The newest run of each container of the newest pod: UID NAME RUN ID PREVIOUS_ID|- fresh|old LINK.
pod_containers() {
  find "$LINKS" "$ROOT$manifest" "$MONITOR/booted" -maxdepth 1 \
    \( -type f -o -name "$pod-${NODE_NAME}_${namespace}_*" \) -printf '%C@ %p %l\n' 2>/dev/null |
    sort -rn | awk '
      NF == 2 { old = 1; next }
      { name = id = $2; sub(/.*_/, "", name); sub(/-[^-]*$/, "", name); sub(/.*-/, "", id); sub(/\.log$/, "", id)
        # The target is POD_UID/NAME/RUN.log; before 1.10 UID/NAME_RUN.log; before 1.6 it tells neither.
        n = split($3, part, "/"); run = part[n]; owner = part[n - 2]
        if (sub(/.*_/, "", run)) owner = part[n - 1]
        if (run ~ /json/) run = 0 }
      name == "POD" { next }
      uid == "" { uid = owner }
      uid != owner { next }
      name in head { if (previous[name] == "-") previous[name] = id; next }
      { order[++count] = name; previous[name] = "-"
        head[name] = uid " " name " " (run + 0) " " id; rest[name] = (old ? "old " : "fresh ") $2 }
      END { for (i = 1; i <= count; i++) print head[order[i]], previous[order[i]], rest[order[i]] }'
}

# container_state ID: `running -`, `exited CODE` or `unknown -`.
container_state() {
  case $RUNTIME in
    docker) runtime_cli "$MONITOR_TIMEOUT" inspect --format '{{.State.Status}} {{.State.ExitCode}}' "$1" ;;
    containerd)
      sed '/"FinishedAt":0,/s/.*/running/; s/.*"ExitCode":\(-*[0-9]*\).*/exited \1/' \
        "$ROOT/var/lib/containerd/io.containerd.grpc.v1.cri/containers/$1/status"
      ;;
  esac 2>/dev/null | awk '$1 == "running" { s = "running -" } $1 == "exited" { s = $0 } END { print s ? s : "unknown -" }'
}

has_ended() { [ "$(container_state "$1")" != 'running -' ]; }

# By its id, never by a process name. kubelet starts the next one.
stop_container() {
  case $RUNTIME in
    docker) runtime_cli $((MONITOR_KILL_AFTER + 20)) stop -t "$MONITOR_KILL_AFTER" "$1" ;;
    containerd)
      for _signal in SIGTERM SIGKILL; do
        runtime_cli "$MONITOR_TIMEOUT" tasks kill --signal "$_signal" "$1"
        wait_until "$MONITOR_KILL_AFTER" has_ended "$1" && break
      done
      ;;
  esac >/dev/null 2>&1
}

# What kubelet has said against the pod since both its own start and the manifest's last change:
# `refused TEXT`, `stuck TEXT` or `trouble TEXT`.
kubelet_objection() {
  _since=$(stat -c %z "$ROOT$manifest" "$RUN/starts/kubelet" | sort | tail -n 1)
  recall "$key.refusal"
  case $value in "$_since refused "*) printf '%s\n' "${value#"$_since "}" && return ;; esac
  _objection=$(tail -c 1000000 "$ROOT/var/log/kubelet.log" 2>/dev/null |
    grep -aF -e "$manifest" -e "/$pod-$NODE_NAME\"" -e "$pod-${NODE_NAME}_$namespace(" |
    awk -v since="$_since" -v until="$(date '+%m%d %H:%M:%S.999999')" '
      BEGIN { since = substr(since, 6, 2) substr(since, 9, 18) }
      { time = substr($0, 2, 20); text = substr($0, index($0, "] ") + 2) }
      # klog leaves out the year.
      (time >= since) + (time <= until) < (since <= until ? 2 : 1) { next }
      /process (manifest|config) file|dmission denied|Failed to admit|Predicate failed|failed validation/ { refused = text }
      /Error syncing pod|Unable to (attach or )?mount|MountVolume.SetUp failed/ { trouble = text }
      /Error syncing pod/ && (/InvalidImageName|ErrImageNeverPull/ || /RunContainerError/ && ++tries > 1) { stuck = text }
      END { print refused ? "refused " refused : stuck ? "stuck " stuck : trouble ? "trouble " trouble : "" }')
  # An admission is refused once, and that line scrolls away.
  remember "$key.refusal" "$_since $_objection"
  printf '%s\n' "$_objection"
}

# Sets $DETAIL (report lines), $phase, $age, $generation (a running container) and $crash, $crashes (the worst one's).
inspect_pod() {
  DETAIL='' phase=Pending age=none generation='' crash='' crashes=0
  while read -r uid container run id previous freshness link; do
    [ -n "$link" ] || continue
    phase=Running
    [ "$age" = fresh ] || age=$freshness
    _state=$(container_state "$id")
    state=${_state% *} exit_code=${_state#* }
    # The first run that counts towards a crash loop. A pod first seen in its second run is new.
    _first=$((run > 1 ? run : 0))
    [ "$freshness" = fresh ] || { _first=$((run + 1)) && forget "$uid.$container.first"; }
    recall "$uid.$container.first" "$_first"
    _first=$value
    if [ "$state" = running ]; then
      generation=$id
      [ -z "$healthy" ] || remember "$uid.$container.first" "$run"
      [ "$previous" = - ] || { _state=$(container_state "$previous") && exit_code=${_state#* }; }
    fi
    describe "container $container $state $run $exit_code"
    [ -z "$healthy" ] || [ "$state" != running ] || continue
    _text=$(log_text "$link")
    # The pods of old saltbase trees write to a file of their own.
    [ -n "$_text" ] || [ "$url" = - ] || _text=$(log_text "$ROOT/var/log/${pod%-server}.log")
    [ -z "$_text" ] || describe "$(printf '%s\n' "$_text" | tail -n 5 | cut -c 1-400 | sed 's/^/log /')"
    if [ "$state" = exited ] && [ "$exit_code" != 0 ] && [ $((run - _first + 1)) -gt "$crashes" ]; then
      crashes=$((run - _first + 1)) crash_key=$uid.$container.first crash_run=$run
      crash="$container exits with status $exit_code: $(printf '%s\n' "$_text" | last_words)"
      [ "$exit_code" != 137 ] || crash="$container was killed (status 137): by the monitor, or for lack of memory"
    fi
  done <<END
$(pod_containers)
END
}

# True while something that the pod cannot work without is missing.
pod_is_excused() {
  case $pod in
    kube-apiserver*) recall etcd.health && [ "$value" = no ] ;;
    kube-controller-manager* | kube-scheduler*) recall kube-apiserver.health && [ "$value" = no ] ;;
    kube-proxy*)
      { [ -f "$RUN/steps/kube-join" ] && ! step_is kube-join 'done'; } || ! answers "$API_SERVER/healthz" 403
      ;;
    *) false ;;
  esac
}

# True until kubelet has had its time to replace an old container. The gate and the monitor share this clock.
awaits_replacement() {
  _mark=$MONITOR/$key.replace.$(stat -c %Z "$ROOT$manifest")
  [ -s "$_mark" ] || echo "$NOW" >"$_mark"
  read -r _seen <"$_mark"
  [ $((NOW - _seen)) -lt "$REPLACEMENT_SECONDS" ]
}

rule_on_pod() {
  objection=
  [ "$age" = fresh ] && [ -n "$generation" ] || objection=$(kubelet_objection)
  reason=${objection#* }
  case $objection in refused*)
    phase=Failed
    describe "refusal $reason"
    rule failed pod-refused "kubelet refuses $pod: $reason"
    return
    ;;
  esac
  if [ "$url" = - ]; then
    rule ok
    [ -z "$crash$reason" ] || warn pod-unhealthy "$pod: ${crash:-$reason}"
    return
  fi
  case $objection in stuck*) rule failed pod-cannot-start "$pod cannot start: $reason" && return ;; esac
  # No other part can be the cause of a wrong flag.
  case $crash in *"unknown flag"* | *"invalid argument \""* | *"provided but not defined"*)
    rule waiting - "$crash"
    [ "$crashes" -lt 2 ] || rule failed pod-crash-loop "$crash"
    return
    ;;
  esac
  if [ "$age" = old ] && [ -n "$generation" ] && awaits_replacement; then
    rule waiting - "$pod still runs its earlier manifest"
  elif [ -n "$healthy" ] && [ -n "$generation" ]; then
    rule ok
  elif [ "$age" != none ] && pod_is_excused; then
    rule excused
    # On the master, what is missing is this machine's too.
    case $ROLE:$pod in master:kube-proxy*)
      await "$key" "$DEADLINE_PODS" pod-unhealthy "$pod waits for the master to register itself"
      ;;
    esac
    [ -z "$crash" ] || remember "$crash_key" $((crash_run + 1))
  elif [ "$crashes" -ge 3 ]; then
    rule failed pod-crash-loop "$crash"
  else
    [ -z "$generation" ] || sick=yes
    reason=${crash:-$reason}
    await "$key" "$DEADLINE_PODS" pod-unhealthy "$pod is not healthy${reason:+: $reason}"
  fi
}

# Reads $namespace, $pod, $url and $manifest, a line of /etc/trustygen/pods.
judge_pod() {
  key=$namespace.$pod sick='' healthy=yes
  [ "$url" = - ] || answers "$url" || healthy=
  set -- "$LINKS/$pod-${NODE_NAME}_${namespace}_"*
  recall "$key.settled"
  if [ -n "$healthy" ] && [ "$value" = "$*" ] && [ -z "$(find "$ROOT$manifest" -cnewer "$MEMORY/$key.settled" 2>&1)" ]; then
    # Nothing has changed since it was last found well.
    rule ok
    read -r phase generation <"$MEMORY/$key.well"
    DETAIL=$(sed 1d "$MEMORY/$key.well")$NEWLINE
  else
    forget "$key.settled"
    inspect_pod
    _warnings=$WARNINGS
    if [ "$kubelet_verdict" != ok ]; then
      rule excused
    elif [ ! -f "$ROOT$manifest" ]; then
      await "$key" "$DEADLINE_PODS" pod-unhealthy "$manifest is not installed"
    else
      rule_on_pod
    fi
    if [ "$verdict" = ok ] && [ -n "$generation" ] && [ "$_warnings" = "$WARNINGS" ]; then
      printf '%s\n%s' "$phase $generation" "$DETAIL" >"$MEMORY/$key.well"
      remember "$key.settled" "$*"
    fi
  fi
  case $pod in
    etcd*) [ "$url" = - ] || remember etcd.health "${healthy:-no}" ;;
    kube-apiserver*) [ "$url" = - ] || remember kube-apiserver.health "${healthy:-no}" ;;
  esac
  PODS="${PODS}pod $namespace $pod $phase $verdict$NEWLINE$DETAIL"
  conclude "$key" "pod/$pod"
}

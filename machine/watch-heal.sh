# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Restarts what is alive but useless, and notices what will hurt later.

is_paused() {
  first_line "$RUN/paused"
  [ "$line" != - ] && [ "$NOW" -lt "$line" ]
}

revive() {
  [ "$INIT" != systemd ] || systemctl reset-failed "$1" 2>/dev/null
  job_restart "$1"
}

# A job with no process, or a stopped one, is not merely slow.
may_be_starting() {
  case $1 in pod/*) return 0 ;; esac
  _pid=$(job_pid "$1")
  [ -n "$_pid" ] && ! grep -qs '^State:.[Tt]' "/proc/$_pid/status"
}

# heal KEY STEP: acts on a verdict. $generation tells one run of a daemon or container from the next.
heal() {
  [ -n "$generation" ] || return 0
  recall "$1.run"
  if [ "${value% *}" != "$generation" ]; then
    case $2 in pod/*) echo "$NOW" >>"$MONITOR/starts/${2#pod/}" ;; esac
    value="$generation $NOW"
    remember "$1.run" "$value"
    forget "$1.strikes"
  fi
  _born=${value#* }
  [ "$verdict" != ok ] || remember "$1.proven" "$generation"
  [ -n "$sick" ] || { forget "$1.strikes" && return; }

  recall "$1.proven"
  [ "$value" != "$generation" ] && [ $((NOW - _born)) -lt "$MONITOR_STARTUP_ALLOWANCE" ] && may_be_starting "$2" && return
  recall "$1.strikes" "0 -99"
  _strikes=${value% *}
  if [ $((NOW - ${value#* })) -ge "$MONITOR_INTERVAL" ]; then
    _strikes=$((_strikes + 1))
    remember "$1.strikes" "$_strikes $NOW"
  fi
  # Restarting an etcd or an API server that is only overloaded makes matters worse.
  case $2 in pod/*) _enough=$((2 * MONITOR_FAILURES)) ;; *) _enough=$MONITOR_FAILURES ;; esac
  [ "$_strikes" -ge "$_enough" ] && ! is_paused && [ ! -e "$RUN/updating" ] || return 0

  _backoff=$((MONITOR_KILL_AFTER + MONITOR_INTERVAL))
  recall "$1.restarted"
  if [ -n "$value" ]; then
    _ago=$((NOW - ${value% *}))
    [ "$_ago" -ge "${value#* }" ] || return 0
    [ "$_ago" -ge $((${value#* } + MONITOR_FLAP_WINDOW)) ] || _backoff=$((${value#* } * 2))
  fi
  remember "$1.restarted" "$NOW $((_backoff < MONITOR_MAX_BACKOFF ? _backoff : MONITOR_MAX_BACKOFF))"
  forget "$1.strikes"
  log "restarting $2: $_strikes probes in a row have failed"
  echo "$NOW $2" >>"$MONITOR/restarts"
  # In the background: a runtime may take minutes to start, and the heartbeat must go on.
  case $2 in
    pod/*) stop_container "$generation" 3<&- & ;;
    *) revive "$2" & ;;
  esac
}

# Cheap enough for every look.
present_warnings() {
  ! is_paused || echo "warning monitor-paused the monitor restarts nothing until $line s after boot"
  awk -v from=$((NOW - MONITOR_FLAP_WINDOW)) -v window="$MONITOR_FLAP_WINDOW" -v most="$MONITOR_FLAP_RESTARTS" '
    BEGIN {
      for (i = 1; i < ARGC; i++) {
        name = ARGV[i]; sub(/.*\//, "", name)
        for (n = row = 0; (getline < ARGV[i]) > 0; row++) {
          if (name == "swaps") { if (row) print "warning swap-on swap is on (" $1 "), and kubelet refuses to start with it" }
          else if (name == "restarts") { if ($1 >= from && !seen[$2]++) print "warning restarted the monitor restarted " $2 ", which had stopped answering" }
          else if (row && $1 >= from) n++
        }
        if (n >= most) print "warning flapping " name " has restarted " most " times or more in " window " s"
      }
    }' "$ROOT/proc/swaps" "$MONITOR/restarts" "$RUN/starts/$RUNTIME" "$RUN/starts/kubelet" "$MONITOR/starts"/*
}

disk_warnings() {
  timeout -s KILL 5 df -P "$ROOT/" "$ROOT/var/log" "$ROOT/var/lib/$RUNTIME" "$ROOT/var/lib/kubelet" "$MASTER_DISK" 2>/dev/null |
    awk -v most="$MONITOR_DISK_WARNING_PERCENT" 'NR > 1 && $5 + 0 >= most && !seen[$1]++ { print "warning disk-filling", $6, "is", $5, "full" }'
}

certificate_warnings() {
  command -v openssl >/dev/null || return 0
  for _file in "$PKI"/*.crt "$ROOT/var/lib/kubelet/pki/kubelet-client-current.pem"; do
    [ -f "$_file" ] || continue
    _end=$(openssl x509 -noout -enddate -checkend $((MONITOR_CERTIFICATE_WARNING_DAYS * 86400)) -in "$_file" 2>/dev/null) ||
      printf '%s\n' "$_end" | sed -n "s|^notAfter=|warning certificate-expiring ${_file##*/} is valid until |p"
  done
}

# Now and then: what is too dear for every look. Sets $SLOW_WARNINGS.
keep_house() {
  [ "$NOW" -ge "${next_round:-0}" ] || return 0
  next_round=$((NOW + MONITOR_HEARTBEAT))
  _certificates=$(stat -c %Z "$PKI"/*.crt 2>/dev/null)
  if [ "$NOW" -ge "${next_long_round:-0}" ] || [ "$_certificates" != "$certificates" ]; then
    next_long_round=$((NOW + 300)) certificates=$_certificates
    expiring=$(certificate_warnings)
    rm -f "$MONITOR"/*.settled
    if command -v logrotate >/dev/null && [ -f "$ROOT/etc/logrotate.d/kubernetes" ]; then
      timeout 240 logrotate "$ROOT/etc/logrotate.d/kubernetes" &
    fi
  fi
  SLOW_WARNINGS=$(disk_warnings && printf '%s\n' "$expiring")
  if [ -f "$RUN/starts/kube-update" ] && [ -z "$(job_pid kube-update)" ] && ! is_paused; then
    revive kube-update &
  fi
}

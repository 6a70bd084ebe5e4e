# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Fetches, unpacks and links what /etc/trustygen/artifacts lists: `KIND DIGEST URL...`. Needs download.sh.

ARTIFACTS=$STATE/artifacts

# folder_of KIND DIGEST. Each role unpacks its own part of Kubernetes.
folder_of() {
  printf '%s/%s-%s-%.16s\n' "$ARTIFACTS" "$ROLE" "$1" "${2#*:}"
}

# folders_of KIND
folders_of() {
  while read -r _kind _digest _; do
    [ "$_kind" != "$1" ] || folder_of "$_kind" "$_digest"
  done <"$SETTINGS/artifacts"
}

kubernetes_members() {
  echo kubelet
  [ "$ROLE" != master ] || echo kubectl
  sed 's/ .*/.tar/' "$SETTINGS/images"
}

is_gzip() { [ "$(od -An -N2 -tx1 "$1")" = ' 1f 8b' ]; }

# inflate FILE. zlib takes a quarter less time than gzip. The reader says what is wrong, and may stop early.
# In a wider pipe (1031 is F_SETPIPE_SZ) the two wait less for each other.
inflate() {
  python3 -I -S -c 'import contextlib, fcntl, gzip, shutil, sys
with contextlib.suppress(OSError): fcntl.fcntl(1, 1031, 1 << 20)
shutil.copyfileobj(gzip.open(sys.argv[1]), sys.stdout.buffer, 1 << 18)' "$1" 2>/dev/null
}

# untar FILE TAR_OPTION...
untar() {
  _archive=$1
  shift
  set -- --no-same-owner --read-full-records --blocking-factor 512 "$@"
  if is_gzip "$_archive"; then inflate "$_archive" | tar -x "$@"; else tar -xf "$_archive" "$@"; fi
}

# unpack KIND FILE FOLDER. --occurrence lets tar stop at the last member that it was asked for.
unpack() {
  # shellcheck disable=SC2046,SC2086
  case $1 in
    kubernetes)
      untar "$2" -C "$3" --occurrence --strip-components 3 \
        $(kubernetes_members | sed 's|^|kubernetes/server/bin/|')
      ;;
    cni) untar "$2" -C "$3" --no-anchored --transform 's|.*/||' $CNI_PLUGINS ;;
    runtime) tar -xf "$2" -C "$3" --no-same-owner --strip-components 1 ;;
    runc) chmod 755 "$2" && mv "$2" "$3/runc" ;;
    image) mv "$2" "$3/image.tar" ;;
  esac
}

# obtain KIND DIGEST URL...: its folder exists only once it is verified and whole.
obtain() (
  kind=$1 digest=$2
  shift 2
  folder=$(folder_of "$kind" "$digest")
  mkdir -p "$ARTIFACTS"
  exec 9>"$RUN/locks/${folder##*/}"
  flock 9
  [ ! -d "$folder" ] || exit 0
  draft=$ARTIFACTS/.${folder##*/}
  rm -rf "$draft"
  mkdir -p "$draft/unpacked"
  trap 'rm -rf "$draft"' EXIT
  problem=$(download "$draft/download" "$digest" "$DEADLINE_DOWNLOAD" "$@") || fail "${problem%% *}" "$kind: ${problem#* }"
  problem=$(unpack "$kind" "$draft/download" "$draft/unpacked" 2>&1) ||
    fail artifact-unusable "$kind: $(printf '%s\n' "$problem" | head -n 3)"
  [ -f "$UNFLUSHED" ] || flush "$draft/unpacked"
  mv "$draft/unpacked" "$folder"
  log "$kind $digest is here"
)

# obtain_all KIND...: side by side.
obtain_all() (
  set -f
  started=
  while read -r kind digest urls; do
    case " $* " in *" $kind "*) ;; *) continue ;; esac
    # shellcheck disable=SC2086
    obtain "$kind" "$digest" $urls &
    started="$started $!"
  done <"$SETTINGS/artifacts"
  await_started
)

# link_programs KIND FOLDER
link_programs() {
  mkdir -p "$2"
  for _folder in $(folders_of "$1"); do
    find "$_folder" -maxdepth 1 -type f ! -name '*.tar' -exec ln -sf -t "$2" {} +
  done
}

is_at_least() { [ "$(printf '%s\n' "$2" "$1" | sort -V | head -n 1)" = "$2" ]; }

# image_program NAME: its path, outside our links.
image_program() (
  PATH=$(echo "$PATH" | tr : '\n' | grep -vxF "$BIN" | paste -s -d :)
  command -v "$1"
)

# version_of PATH
version_of() { "$1" --version 2>/dev/null | grep -o '[0-9][0-9]*\.[0-9][0-9.]*' | head -n 1; }

image_daemon() { if [ "$1" = docker ]; then image_program dockerd; else image_program "$1"; fi; }

# has_backport PATH CVE: distributions mend a fault and keep the version. Their package's changelog tells.
has_backport() {
  _package=$(dpkg-query --search "$(readlink -f "$1")" 2>/dev/null) &&
    gzip -dc "$ROOT/usr/share/doc/${_package%%:*}/changelog.Debian.gz" 2>/dev/null | grep -qF "$2"
}

image_runtime_is_faulty() {
  for _fault in ${RUNTIME_FAULTS:-}; do
    IFS=, read -r _name _from _below _id <<END
$_fault
END
    _path=$(image_daemon "$_name") || continue
    _version=$(version_of "$_path")
    if is_at_least "$_version" "$_from" && ! is_at_least "$_version" "$_below" && ! has_backport "$_path" "$_id"; then
      log "the image's $_name $_version has $_id"
      return 0
    fi
  done
  return 1
}

# Is the image's own runtime at least RUNTIME_MINIMUM, below RUNTIME_BELOW, and free of RUNTIME_FAULTS?
image_has_runtime() (
  [ -n "$RUNTIME_MINIMUM" ] || exit 1
  case $RUNTIME in
    docker) image_program docker ;;
    containerd) image_program ctr && image_program runc ;;
  esac >/dev/null && version=$(version_of "$(image_daemon "$RUNTIME")") || exit 1
  is_at_least "$version" "$RUNTIME_MINIMUM" && { [ -z "$RUNTIME_BELOW" ] || ! is_at_least "$version" "$RUNTIME_BELOW"; } &&
    ! image_runtime_is_faulty
)

# containerd 1 cannot take over the running containers of containerd 2.
must_wait_for_boot() {
  [ "$RUNTIME" = containerd ] && [ -f "$RUN/starts/containerd" ] && [ ! -L "$BIN/containerd" ] &&
    is_at_least "$(version_of "$(image_program containerd)")" 2 &&
    ! is_at_least "$(version_of "$(folders_of runtime)/containerd")" 2
}

# It stays for this boot, also when the system's updates mend the image's own meanwhile.
pin_is_running() { [ -f "$RUN/starts/$RUNTIME" ] && [ -n "$(find "$BIN" -lname "$(folders_of runtime)/*")" ]; }

obtain_runtime() { image_has_runtime || obtain_all runtime runc; }

install_runtime() {
  mkdir -p "$BIN"
  if ! pin_is_running && image_has_runtime; then
    find "$BIN" \( -lname "$ARTIFACTS/*-runtime-*" -o -lname "$ARTIFACTS/*-runc-*" \) -delete
    return
  fi
  case $RUNTIME:$(uname -r) in docker:3.*)
    fail host-setup-failed "Docker does not run on kernel $(uname -r): use an image with 4.4 (linux-generic-lts-xenial)"
    ;;
  esac
  obtain_all runtime runc
  if must_wait_for_boot; then
    log "the image's containerd runs this boot's containers: the next boot replaces it"
    return
  fi
  link_programs runtime "$BIN"
  link_programs runc "$BIN"
}

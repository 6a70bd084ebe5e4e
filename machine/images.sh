# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Loads image archives into the runtime. Needs artifacts.sh.

LOAD_SECONDS=600
POSTPONED=$RUN/postponed-image # exists while kube-proxy's image is left to that job

import_directly() { false; }
# shellcheck source=/dev/null
[ ! -f "$SCRIPTS/snapshots.sh" ] || . "$SCRIPTS/snapshots.sh"

# Read from the archive, because the registry and the spelling of the official images' names have changed over time.
first_tag_of() {
  tar -xOf "$1" --occurrence manifest.json 2>/dev/null | tr -d ' \n' | sed -n 's/.*"RepoTags":\["\([^"]*\)".*/\1/p'
}

has_image() {
  case $RUNTIME in
    docker) runtime_cli 30 inspect --type image "$1" >/dev/null 2>&1 ;;
    containerd) runtime_cli 30 images list --quiet | grep -qxF -e "$1" -e "docker.io/$1" -e "docker.io/library/$1" ;;
  esac
}

# import_image ARCHIVE ITS_TAG WANTED_TAG
import_image() {
  case $RUNTIME in
    docker) runtime_cli "$LOAD_SECONDS" load --input "$1" && { [ "$2" = "$3" ] || runtime_cli 30 tag "$2" "$3"; } ;;
    containerd)
      # ctr 1.6 takes no compressed archive, and reads a file faster than a pipe.
      if is_gzip "$1"; then
        gzip -dc "$1" | runtime_cli "$LOAD_SECONDS" images import -
      else
        import_directly "$1" || runtime_cli "$LOAD_SECONDS" images import "$1"
      fi && { [ "$2" = "$3" ] || runtime_cli 30 images tag --force "$2" "$3"; }
      ;;
  esac
}

# load_image ARCHIVE [TAG]: again if the tag came from another archive, or if kubelet has collected the image.
load_image() (
  own=$(first_tag_of "$1")
  tag=${2:-$own}
  name=$(printf %s "${tag:-$1}" | tr -c 'A-Za-z0-9._-' _)
  [ "$(cat "$STATE/images/$name" 2>/dev/null)" = "$1" ] && has_image "$tag" && exit 0
  rm -f "$STATE/images/$name"
  echo "$1 $own $tag" | replace "$LOADING/$name"
  flush "$LOADING" -maxdepth 0
  said=$(import_image "$1" "$own" "$tag" 2>&1) || fail image-load-failed "${tag:-$1}: $(echo "$said" | tail -n 2)"
  # Neither runtime flushes what it unpacks, although it records the layers as complete.
  [ -f "$UNFLUSHED" ] || sync --file-system "$ROOT$RUNTIME_ROOT" 2>/dev/null || sync
  echo "$1" | replace "$STATE/images/$name"
  [ -f "$UNFLUSHED" ] || rm "$LOADING/$name"
  log "loaded $tag"
)

# A second load would reuse the layers of the first, which a power cut may have left with empty files.
discard_interrupted_loads() (
  set --
  for mark in "$LOADING"/*; do
    [ -f "$mark" ] || continue
    [ ! -f "$UNFLUSHED" ] || [ ! -f "$STATE/images/${mark##*/}" ] || continue # this boot has loaded it
    read -r archive own tag <"$mark"
    # Docker keeps layers that no image names, and can remove them only along with one.
    [ "$RUNTIME" != docker ] || import_image "$archive" "$own" "$tag" >/dev/null 2>&1 || true
    set -- "$@" ${own:+"$own"} ${tag:+"$tag"}
  done
  [ $# -gt 0 ] || exit 0
  log "discarding what an interrupted load left of $*"
  # An import holds its layers with a lease that lasts a day.
  [ "$RUNTIME" != containerd ] || for lease in $(runtime_cli 30 leases list | awk '/gc\.expire/ { print $1 }'); do
    runtime_cli "$LOAD_SECONDS" leases delete --sync "$lease" || true
  done
  agent remove-images "$@" || fail image-load-failed "cannot remove what an interrupted load left"
  sync
  rm -r "$LOADING"
)

# containerd's CRI plugin learns of an import a moment later. Until then kubelet would pull the image, or back off.
# cri_has_images [EXCEPT_NAME]
cri_has_images() {
  [ "$RUNTIME" = containerd ] || return 0
  _known=$(runtime_cli 30 images list | awk '/io.cri-containerd.image=managed/ { print $1 }')
  for _tag in $(awk -v except="${1:-}" '$1 != except { print $2 }' "$SETTINGS/images") $(cut -d ' ' -f 3 "$LOADING"/* 2>/dev/null); do
    echo "$_known" | grep -qF "$_tag" || return 1
  done
}

load_extra_images() (
  started=
  for folder in $(folders_of image); do
    load_image "$folder/image.tar" &
    started="$started $!"
  done
  await_started
)

await_cri() { wait_until 10 cri_has_images "$1" || log "the CRI plugin does not list every image yet"; }

# load_images [EXCEPT_NAME]
load_images() (
  wait_until "$DEADLINE_RUNTIME" runtime_answers 10 ||
    fail runtime-down "$RUNTIME does not answer after $DEADLINE_RUNTIME s: $(tail -n 1 "$ROOT/var/log/$RUNTIME.log")"
  discard_interrupted_loads || exit
  started=
  while read -r name tag; do
    [ "$name" != "${1:-}" ] || continue
    load_image "$(folders_of kubernetes)/$name.tar" "$tag" &
    started="$started $!"
  done <"$SETTINGS/images"
  load_extra_images &
  started="$started $!"
  await_started || exit
  await_cri "${1:-}"
)

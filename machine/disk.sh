# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# The master's persistent disk, which holds etcd's data and the cluster's secrets.

LABEL=trustygen
FORMATTING=$STATE/formatting # the disk was proven blank, and mkfs has not finished

# Sets $DEVICE. The first name comes from Google's udev rules, which an image may lack, and the second from udev's own.
find_disk() {
  for DEVICE in "$ROOT/dev/disk/by-id/google-master-pd" "$ROOT/dev/disk/by-id/scsi-0Google_PersistentDisk_master-pd"; do
    [ ! -b "$DEVICE" ] || return 0
  done
  return 1
}

# What is on the disk, as `TYPE=ext4 LABEL=x`, `PTTYPE=gpt` or nothing. blkid's 2 means that it found nothing.
probe_disk() {
  _found=$(blkid -p -o export "$DEVICE") || [ $? -eq 2 ] || _found=TYPE=ambiguous
  echo "$_found" | grep -E '^(TYPE|LABEL|PTTYPE)=' | sort | paste -s -d ' '
}

format_disk() {
  log "formatting the blank master disk"
  : >"$FORMATTING" && flush "$FORMATTING"
  _said=$(mkfs.ext4 -q -F -m 0 -L "$LABEL" "$DEVICE" 2>&1) || fail master-disk-failed "mkfs.ext4: $_said"
}

mount_master_disk() {
  if ! mountpoint -q "$MASTER_DISK"; then
    wait_until "$DEADLINE_DISK" find_disk ||
      fail master-disk-missing "no disk with the device name master-pd came in $DEADLINE_DISK s: attach one"
    _content=$(probe_disk)
    case $_content in
      "LABEL=$LABEL TYPE=ext4") _said=$(e2fsck -p "$DEVICE" 2>&1) || [ $? -lt 4 ] || fail master-disk-failed "e2fsck: $_said" ;;
      '')
        [ -f "$FORMATTING" ] || agent require-blank "$DEVICE" || exit
        format_disk
        ;;
      *) fail master-disk-foreign "the master disk holds $_content, not ext4 labelled $LABEL, and is left as it is" ;;
    esac
    rm -f "$FORMATTING" && flush "$STATE" -maxdepth 0
    mkdir -p "$MASTER_DISK"
    _said=$(mount -t ext4 -o noatime "$DEVICE" "$MASTER_DISK" 2>&1) || fail master-disk-failed "mount: $_said"
  fi
  [ -f "$MASTER_DISK/format" ] || echo 1 | replace "$MASTER_DISK/format"
  case $(cat "$MASTER_DISK/format") in '' | 1) ;; *) fail master-disk-foreign "a newer trustygen has laid out the master disk" ;; esac
  [ -d "$MASTER_DISK/etcd" ] || mkdir -m 700 "$MASTER_DISK/etcd"
}

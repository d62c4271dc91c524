#!/bin/sh
# Written by Wharfinger. At shutdown, after kubelet has stopped and before the servers do, this stops the pods that use
# Wharfinger's iSCSI volumes or this node's own exports, and unmounts those.
[ "$(systemctl is-system-running)" = stopping ] || exit 0
iqn=iqn.2026-01.dev.wharfinger:

# Text by which /proc/mounts shows such a volume. kubelet's paths for a Block volume hold its target's name or its own.
signs() {
  echo "$iqn"
  sed -n 's|^\(/[^ ]*\) .*|:\1 \n:\1/|p' /etc/exports.d/wharfinger-*.exports 2>/dev/null
  sed -n "s|^$iqn\(.*\)-[^-]*$|/\1/|p" /sys/class/iscsi_session/*/targetname 2>/dev/null
  for disk in /dev/disk/by-path/*"$iqn"*; do
    [ ! -e "$disk" ] || echo "$(readlink -f "$disk") "
  done
}
mounts=$(signs | grep -F -f - /proc/mounts | cut -d ' ' -f 2 | sort -r)

# kubelet's paths and cgroups hold the pod's UID, the latter with dashes or with underscores.
cgroups=$(echo "$mounts" | grep -oE '[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}' | sed 's/-/[-_]/g; s/^/kubepods.*pod/')
processes() {
  # shellcheck disable=SC2062  # The glob names files, and the patterns come from stdin.
  [ -z "$cgroups" ] || echo "$cgroups" | grep -ls -f - /proc/[0-9]*/cgroup | cut -d / -f 3
}

# stop SIGNAL SECONDS
stop() {
  processes | xargs -r kill -s "$1" 2>/dev/null
  until=$(($(date +%s) + $2))
  while [ -n "$(processes)" ] && [ "$(date +%s)" -lt "$until" ]; do sleep 0.5; done
}
stop TERM 30
stop KILL 10

losetup --noheadings --output NAME,BACK-FILE | grep -F "$(signs)" | cut -d ' ' -f 1 | xargs -r losetup --detach
echo "$mounts" | xargs -r umount
# udev reads a disk that a writer has just closed, and a logout would end that in I/O errors.
udevadm settle --timeout=30
for target in /sys/class/iscsi_session/*/targetname; do
  if grep -qsF "$iqn" "$target"; then iscsiadm --mode node --targetname "$(cat "$target")" --logout; fi
done

# A mounted filesystem and a raw device across two restarts, which each empty the disk.
modprobe -a sg crc32c_generic ext4
mkdir -p /tmp/mount
head -c 64k /dev/urandom >/tmp/random
old=$(cat /tmp/disk)

save() { dd if=/tmp/random of="/tmp/mount/$1" bs=64k conv=fsync status=none; }
wwn() { cat "/sys/block/${1#/dev/}/device/wwid"; }
refused() { if "$@" 2>/tmp/complaint; then fail "$* succeeded on a disk that is gone"; fi; }

is_empty_and_works() {
    head -c 1M "$disk" | cmp -n 1048576 - /dev/zero
    round_trip 65536 2
}

# restart COUNT: returns once Linux is back, so that no error after it is the transport's.
restart() {
    appliance-restart
    nudge
    until has_reconnected "$1"; do sleep 0.1; done
    has running cat "$(port)/state"
}

# is_gone DEVICE: whatever is asked of it, it takes and gives no data.
is_gone() {
    sg_inq "$1" >/dev/null
    sg_luns "$1" >/dev/null
    sg_requests "$1" >/dev/null 2>&1 || true
    refused test_unit_ready "$1"
    has "Logical unit not supported" cat /tmp/complaint
    refused dd if="$1" of=/dev/null bs=4k count=1 iflag=direct
    has "Input/output error" cat /tmp/complaint
    refused dd if=/tmp/random of="$1" bs=4k count=1 oflag=direct conv=nocreat
    has "Input/output error" cat /tmp/complaint
    refused sg_sync "$1"
}

mkfs.ext4 -q -F -E lazy_itable_init=0,lazy_journal_init=0 "$old" 16M
mount -t ext4 -o errors=remount-ro "$old" /tmp/mount
save before
sync
first=$(wwn "$old")

restart 1
is_gone "$old"
# A rescan finds the new disk as a new device.
echo '- - -' >"$(echo /sys/class/scsi_host/host*/scan)"
until disk=$(ls /dev/sd? | grep -vx "$old"); do sleep 0.1; done
is_gone "$old"
refused save after
refused dd if=/tmp/mount/before of=/dev/null bs=64k iflag=direct
umount /tmp/mount
is_empty_and_works
second=$(wwn "$disk")

restart 2
is_gone "$old"
is_gone "$disk"
srp-logout
log_in
is_empty_and_works
names=$(printf '%s\n' "$first" "$second" "$(wwn "$disk")" | grep . | sort -u)
[ "$(echo "$names" | wc -l)" = 3 ] || fail "three disks had the WWNs $names"

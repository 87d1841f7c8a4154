# One host asks for every connection. Another still gets in, and the first can reconnect.
channels() { cat "/sys/block/${disk#/dev/}"/device/../../scsi_host/host*/ch_count; }
log_in ch_count=16
[ "$(channels)" = 4 ] || fail "the first host got $(channels) channels"
greedy=$disk

ip address add 198.51.100.3/25 dev eth0.291
log_in src=198.51.100.3,initiator_ext=1,ch_count=16
[ "$(channels)" = 4 ] || fail "the second host got $(channels) channels"
round_trip 65536 2

disk=$greedy
dmesg -c >/dev/null
sg_reset --host --no-esc "$disk"
has "reconnect succeeded" dmesg
dd if="$disk" bs=64k count=2 iflag=direct status=none | cmp - /tmp/written
srp-logout

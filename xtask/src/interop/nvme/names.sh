# A host that stays connected across a restart keeps its SSDs, and never reads an emptied RAM disk.
connect
names() {
    field sn id-ctrl "$controller"
    field subnqn id-ctrl "$controller"
    for each in "$disk" "$narrow" "$faulty"; do
        nvme ns-descs "$each"
        cat "/sys/block/${each#/dev/}/wwid" "/sys/block/${each#/dev/}/nsid"
    done
}
wwid() { cat "/sys/block/${1#/dev/}/wwid"; }
before=$(names) old_name=$(wwid "$ram")
is 4 sh -c 'cat /sys/block/nvme?n?/wwid | sort -u | wc -l'
round_trip 65536 1
put "$narrow" 64k 0 </tmp/written
put "$ram" 64k 0 </tmp/written

# It is held open, so that the name cannot come to mean the new disk.
exec 7<"$ram"
reads_until_it_fails() {
    while get /dev/fd/7 64k 0 1 >/tmp/read; do cmp /tmp/read /tmp/written || return; done
}
get /dev/fd/7 64k 0 1 | cmp - /tmp/written
dmesg -c >/dev/null
start reads_until_it_fails
appliance-restart
until has_come_back 1; do sleep 0.1; done
job_passes
# Once Linux has removed the device, it has no length, and a read ends at once with no error.
dd of=/tmp/read bs=4k count=1 iflag=direct <&7 || true
[ ! -s /tmp/read ] || fail "the lost RAM disk gave data"

is "$before" names
get "$disk" 64k 0 1 | cmp - /tmp/written
get "$narrow" 64k 0 1 | cmp - /tmp/written

exec 7<&-
nvme-logout
connect
is "$before" names
[ "$(wwid "$ram")" != "$old_name" ] || fail "the new RAM disk has the old one's name"
get "$ram" 64k 0 1 | cmp -n 65536 - /dev/zero
nvme-logout

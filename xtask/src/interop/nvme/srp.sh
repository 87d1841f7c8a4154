# Each disk by both protocols at once. The SSDs have $bytes.
connect
srp-login >/tmp/luns
is 4 grep -c . /tmp/luns
set -- $(cat /tmp/luns)
for namespace in $(cat /tmp/disks); do
    [ -b "$1" ] || fail "$1 is no block device"
    for figure in --getsize64 --getss; do is "$(blockdev $figure "$namespace")" blockdev $figure "$1"; done
    head -c 64k /dev/urandom >/tmp/written
    put "$1" 64k 0 </tmp/written
    get "$namespace" 64k 0 1 | cmp - /tmp/written
    shift
done

# The narrow drive comes last, and is left as /tmp/written says.
for place in 1 2; do
    lun=$(sed -n ${place}p /tmp/luns) disk=$(sed -n ${place}p /tmp/disks)
    block=$(blockdev --getss "$lun")
    is $bytes blockdev --getsize64 "$lun"
    note() { dd of=/tmp/written bs="$block" seek="$1" count="$2" iflag=fullblock conv=notrunc status=none; }
    round_trip 262144 1

    head -c $((8 * block)) /tmp/written >/tmp/expected
    sg_verify --lba 0 --count 8 --ndo $((8 * block)) --in /tmp/expected "$lun"
    status=0
    sg_verify --lba 1 --count 8 --ndo $((8 * block)) --in /tmp/expected "$lun" 2>/dev/null || status=$?
    [ $status = 14 ] || fail "sg_verify of other bytes ended with $status, which is no miscompare"

    sg_unmap --force --lba 8 --num 16 "$lun"
    note 8 16 </dev/zero
    sg_write_same --16 --lba 30 --num 5 --xferlen "$block" "$lun"
    note 30 5 </dev/zero
    head -c "$block" /dev/urandom >/tmp/block
    sg_write_same --16 --lba 40 --num 3 --in /tmp/block "$lun"
    cat /tmp/block /tmp/block /tmp/block | note 40 3
    get "$lun" 256k 0 1 | cmp - /tmp/written
    get "$disk" 256k 0 1 | cmp - /tmp/written
done
srp-logout
nvme-logout

# The third drive fails reads of the sector $unreadable, and writes of $unwritable.
connect
round_trip 65536 2
resets=$(counter card_resets)
head -c 512 /dev/urandom >/tmp/sector
dmesg -c >/dev/null

fails "Unrecovered Read Error" nvme read "$faulty" --start-block $unreadable --data-size 512
fails "Write Fault" nvme write "$faulty" --start-block $unwritable --data-size 512 --data /tmp/sector
# A long read fails as a whole, with the error that Linux keeps for a bad medium.
fails "No data available" get "$faulty" 1M $((unreadable / 2048)) 1
has "critical medium error" dmesg

lun=$(srp-login | sed -n 3p)
fails "Medium Error" sg_dd if="$lun" of=/dev/null blk_sgio=1 bs=512 skip=$unreadable count=1 verbose=1
srp-logout

for sector in $((unreadable - 1)) $((unreadable + 1)) $((unwritable - 1)) $((unwritable + 1)); do
    put "$faulty" 512 $sector </tmp/sector
    get "$faulty" 512 $sector 1 | cmp - /tmp/sector
done
get "$disk" 65536 0 2 | cmp - /tmp/written
is live state
[ "$(counter namespace_3_errors)" -ge 4 ] || fail "only $(counter namespace_3_errors) errors were counted"
for name in namespace_1_errors namespace_3_resets; do is 0 counter $name; done
is "$resets" counter card_resets
nvme-logout

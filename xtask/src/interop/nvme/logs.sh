# The health is the drive's own, so it follows what was written to that drive alone.
connect
health() { field "$1" smart-log "$controller" --namespace-id "$2"; }
# What QEMU's drive says of itself, in kelvins.
is 323 health temperature 1
is 0 health critical_warning 1
has "323 K" nvme smart-log "$controller"

first=$(health data_units_written 1) second=$(health data_units_written 2)
# A unit is 512,000 bytes.
head -c 2048000 /dev/zero | put "$disk" 512000 0
tries=300
until [ "$(health data_units_written 1)" -ge $((first + 4)) ]; do
    [ $((tries -= 1)) -gt 0 ] || fail "the drive's health does not show the writes"
    sleep 0.2
done
is "$second" health data_units_written 2

for name in keep_alive_timeouts namespace_1_errors namespace_2_errors; do is 0 counter $name; done
counter card_resets >/dev/null
counter link_losses >/dev/null
nvme-logout

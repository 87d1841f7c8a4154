# The health is the drive's own, so it follows what was written to that drive alone.
connect
health() { field "$1" smart-log "$controller" --namespace-id "$2"; }
# What QEMU's drive says of itself, in kelvins.
is 323 health temperature 1
is 0 health critical_warning 1
has "323 K" nvme smart-log "$controller"

first=$(health data_units_written 1) second=$(health data_units_written 2)
# What the card has received and sent, between two looks at what Linux has sent and received.
linux_traffic() { (cd /sys/class/net/eth0/statistics && cat tx_packets tx_bytes rx_packets rx_bytes); }
look() {
    linux_traffic >/tmp/$1.before
    for name in rx_packets rx_bytes tx_packets tx_bytes; do counter port_${name}_phy; done >/tmp/$1.card
    linux_traffic >/tmp/$1.after
}
look first
# A unit is 512,000 bytes.
head -c 2048000 /dev/zero | put "$disk" 512000 0
get "$disk" 512000 0 2 >/dev/null
look second
# The card also counts each frame's padding and FCS, which is under 3% of these.
paste /tmp/first.before /tmp/first.card /tmp/first.after /tmp/second.before /tmp/second.card /tmp/second.after >/tmp/traffic
while read -r a first_card b c second_card d; do
    counted=$((second_card - first_card))
    [ $((c - b)) -gt 500 ] && [ $counted -ge $((c - b)) ] && [ $counted -le $(((d - a) * 103 / 100)) ] ||
        fail "the card counted $counted, and Linux from $((c - b)) to $((d - a)): $(cat /tmp/traffic)"
done </tmp/traffic
is 4 grep -c . /tmp/traffic

tries=300
until [ "$(health data_units_written 1)" -ge $((first + 4)) ]; do
    [ $((tries -= 1)) -gt 0 ] || fail "the drive's health does not show the writes"
    sleep 0.2
done
is "$second" health data_units_written 2

for name in keep_alive_timeouts namespace_1_errors namespace_2_errors; do is 0 counter $name; done
is 0 counter port_rx_crc_errors_phy
counter card_resets >/dev/null
counter link_losses >/dev/null
nvme-logout

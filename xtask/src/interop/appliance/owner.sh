# With no allow-list the disk is the first address's, until a restart empties it.
log_in
round_trip 4096 1
srp-logout
ip address add 192.0.2.3/24 dev eth0
until grep -qs ffff:c000:0203 "/sys/class/infiniband/$RDMA_DEVICE/ports/1/gids/"*; do sleep 0.1; done
if srp-login src=192.0.2.3 2>/dev/null; then fail "a second address got in"; fi
has "SRP LOGIN REJECTED, reason 0x00010000" dmesg

appliance-restart
log_in src=192.0.2.3
head -c 4096 "$disk" | cmp -n 4096 - /dev/zero
srp-logout

# Each protocol over IPv6. SRP also reads what NVMe wrote.
has ' 1 packets received' ping -c 1 -w 20 -s 1452 "$OTHER6"
has 'ping data: rdma-ping-2:' rping -c -V -v -a "$OTHER6" -C 3 -S 4097
modprobe nvme_rdma
nvme discover --transport rdma --traddr "$OTHER6" --trsvcid 4420 >/tmp/discovered
for line in "adrfam:  ipv6" "traddr:  $OTHER6" "subnqn:  $NVME_NQN"; do has "$line" cat /tmp/discovered; done

connect --traddr "$OTHER6"
has "rdma traddr=$OTHER6," nvme list-subsys
round_trip 262144 2
nvme-logout

disk=$(srp-login "dest=[$OTHER6]:5555" | head -n 1)
[ -b "$disk" ] || fail "$disk is no block device"
get "$disk" 262144 0 2 | cmp - /tmp/written
round_trip 262144 2
srp-logout

# Two logins that must fail, each for its own reason, beside one that carries on.
connect
round_trip 65536 2
stranger=b10ebe11-0000-4000-8000-00000000dead

ip address add 192.0.2.3/24 dev eth0
until grep -qs ffff:c000:0203 "/sys/class/infiniband/$RDMA_DEVICE/ports/1/gids/"*; do sleep 0.1; done
dmesg -c >/dev/null
fails "the login failed" nvme-login --host-traddr 192.0.2.3 --duplicate-connect
has "Connect rejected" dmesg
ip address del 192.0.2.3/24 dev eth0

dmesg -c >/dev/null
fails "the login failed" nvme-login --hostnqn "nqn.2014-08.org.nvmexpress:uuid:$stranger" --hostid $stranger
has "is not allowed, hostnqn" dmesg

is "${controller#/dev/}" ls /sys/class/nvme
get "$disk" 65536 0 2 | cmp - /tmp/written
nvme-logout

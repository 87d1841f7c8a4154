# nvme-cli from discovery to disconnection. The SSDs have $bytes, and the second has $eui64.
modprobe nvme_rdma
nvme discover --transport rdma --traddr "$OTHER" --trsvcid 4420 >/tmp/discovered
for line in "trtype:  rdma" "subtype: nvme subsystem" "trsvcid: 4420" "subnqn:  $NVME_NQN" \
    "traddr:  $OTHER" "rdma_qptype: connected" "rdma_cms:    rdma-cm"; do
    has "$line" cat /tmp/discovered
done

connect
is 4 grep -c . /tmp/disks
for each in $(cat /tmp/disks); do has "$each " nvme list; done
has "rdma traddr=$OTHER,trsvcid=4420" nvme list-subsys
is Bluebell field mn id-ctrl "$controller"
is "$NVME_NQN" field subnqn id-ctrl "$controller"
is $((bytes / 512)) field nsze id-ns "$disk"
is $((bytes / 4096)) field nsze id-ns "$narrow"
is 512 blockdev --getss "$disk"
is 4096 blockdev --getss "$narrow"
is 8388608 blockdev --getsize64 "$ram"
is "$eui64" field eui64 id-ns "$narrow"
has "$eui64" nvme ns-descs "$narrow"
# Without this Linux would send no flush.
is "write back" cat "/sys/block/${disk#/dev/}/queue/write_cache"

has temperature nvme smart-log "$controller"
nvme error-log "$controller" >/dev/null
nvme fw-log "$controller" >/dev/null
nvme effects-log "$controller" >/dev/null
has "Number of Queues" nvme get-feature "$controller" --feature-id 7
has "NVMe specification" nvme get-property "$controller" --offset 8 --human-readable
has success nvme flush "$disk"
fails "Invalid Command Opcode" nvme admin-passthru "$controller" --opcode 0xc4
fails "LBA Out of Range" nvme read "$disk" --start-block $((bytes / 512)) --data-size 512

round_trip 65536 2
nvme reset "$controller"
is live state
get "$disk" 65536 0 2 | cmp - /tmp/written

has "disconnected 1 controller" nvme disconnect --nqn "$NVME_NQN"
nvme-logout
[ ! -e "$disk" ] || fail "$disk outlived its login"

# Linux's target serves a disk that completes each request at once, and moves no data.
modprobe null_blk irqmode=0
modprobe nvmet_rdma
mount -t configfs config /sys/kernel/config
cd /sys/kernel/config/nvmet

subsystem=subsystems/$nqn
mkdir "$subsystem" "$subsystem/namespaces/1" ports/1
echo 1 >"$subsystem/attr_allow_any_host"
printf /dev/nullb0 >"$subsystem/namespaces/1/device_path"
echo 1 >"$subsystem/namespaces/1/enable"

echo rdma >ports/1/addr_trtype
echo ipv4 >ports/1/addr_adrfam
echo "$ADDRESS" >ports/1/addr_traddr
echo 4420 >ports/1/addr_trsvcid
ln -s "$PWD/$subsystem" ports/1/subsystems/

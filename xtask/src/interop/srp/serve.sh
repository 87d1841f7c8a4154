# Serves a file of random bytes as a disk, and prints the target's GUID.
mkdir /etc/target
modprobe target_core_file
modprobe ib_srpt dyndbg=+p
mount -t configfs config /sys/kernel/config
cd /sys/kernel/config/target

head -c 4M /dev/urandom >/tmp/disk
disk=$PWD/core/fileio_0/disk
mkdir -p "$disk"
echo fd_dev_name=/tmp/disk,fd_dev_size=4194304 >"$disk/control"
echo 1 >"$disk/enable"

device=/sys/class/infiniband/$RDMA_DEVICE
group=srpt/$(cut -d: -f5- "$device/ports/1/gids/0")/tpgt_1
# Over the RDMA CM, ib_srpt names an initiator after the address that it connected to.
mkdir -p "$group/lun/lun_0" "$group/acls/$ADDRESS"
ln -s "$disk" "$group/lun/lun_0/disk"
mkdir "$group/acls/$ADDRESS/lun_0"
ln -s "$PWD/$group/lun/lun_0" "$group/acls/$ADDRESS/lun_0/disk"
echo 16384 >"$group/attrib/srp_sq_size"
echo 1 >"$group/enable"
echo 5555 >srpt/discovery_auth/rdma_cm_port
cat "$device/node_guid"

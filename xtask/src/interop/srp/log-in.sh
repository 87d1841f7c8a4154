# Logs in to the target $guid, and waits for its disk.
modprobe -a ib_srp sd_mod
echo "id_ext=$guid,ioc_guid=$guid,dest=$OTHER:5555,ch_count=1" \
    >"/sys/class/infiniband_srp/srp-$RDMA_DEVICE-1/add_target"
until [ -b /dev/sda ]; do sleep 0.1; done
grep -q "$guid" /sys/class/scsi_host/host*/id_ext
[ "$(cat /sys/block/sda/size)" = 8192 ]

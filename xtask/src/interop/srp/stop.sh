# Takes the target down, so that the driver under it can be unloaded.
cd /sys/kernel/config/target
echo 0 >srpt/discovery_auth/rdma_cm_port
group=$(echo srpt/*/tpgt_1)
echo 0 >"$group/enable"
rm "$group/acls/$ADDRESS/lun_0/disk"
rmdir "$group/acls/$ADDRESS/lun_0" "$group/acls/$ADDRESS"
rm "$group/lun/lun_0/disk"
rmdir "$group/lun/lun_0" "$group" "${group%/*}" srpt core/fileio_0/disk core/fileio_0
rmmod ib_srpt

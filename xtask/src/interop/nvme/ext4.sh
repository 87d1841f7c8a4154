# The power is cut while files are being saved. Nothing here reconnects, or mounts again, until the end.
connect
new_ext4 "$disk"
dmesg -c >/dev/null
start_saving
saves_more
appliance-restart
comes_back 1
saves_more
stop_job
umount /tmp/mount
nvme-logout

connect
holds_the_files "$disk" "$(sums /tmp/files)"
nvme-logout

# Takes the drive from Linux's driver, once nothing uses it, and leaves its address in /tmp/drive.
modprobe nvme
until [ -b /dev/nvme0n1 ]; do sleep 0.1; done
drive=$(cat /sys/class/nvme/nvme0/address)
echo "$drive" >/tmp/drive
bluebell list | grep 'SSD0 .*nvme0n1' || fail "the drive is not in: $(bluebell list)"

mkswap /dev/nvme0n1
swapon /dev/nvme0n1
refuses "nvme0n1 is swap" bluebell bind "$drive"
swapoff /dev/nvme0n1
new_ext4 /dev/nvme0n1
refuses "is mounted on /tmp/mount" bluebell bind "$drive"
umount /tmp/mount

has "$drive is bound to vfio-pci" bluebell bind "$drive" --user user
# With no note of the serial number, bind asks the drive itself.
rm "/run/bluebell/$drive.serial"
bluebell bind "$drive" --user user
has SSD0 as-user bluebell list

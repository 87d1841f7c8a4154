# Mirrors a filesystem over both appliances, and starts saving files on it.
modprobe raid1
# Without this, Linux holds requests back for ten minutes, and md never hears of the loss.
soon="--fast_io_fail_tmo 1"
connect $soon
kept=$disk
connect $soon --traddr 192.0.2.3 --trsvcid 4421 --nqn nqn.2026-01.org.example:second
# Both drives are blank.
MDADM_NO_UDEV=1 mdadm --create /dev/md0 --run --level 1 --raid-devices 2 --metadata 1.2 \
    --bitmap none --assume-clean "$disk" "$kept"
has "[UU]" cat /proc/mdstat
new_ext4 /dev/md0
start_saving
saves_more

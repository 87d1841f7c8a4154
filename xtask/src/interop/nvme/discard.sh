# Two ranges of $disk become zeros, and the blocks around them stay. /tmp/written follows.
block=$(blockdev --getss "$disk")
zero() { dd if=/dev/zero of=/tmp/written bs="$block" seek="$1" count="$2" conv=notrunc status=none; }
round_trip 1048576 2

blkdiscard -o $((24 * block)) -l $((136 * block)) "$disk"
zero 24 136
# The count is less one.
has Success nvme write-zeroes "$disk" --start-block 301 --block-count 98
zero 301 99
get "$disk" 1M 0 2 | cmp - /tmp/written

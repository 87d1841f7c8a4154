# What sg3_utils asks a disk, and a command that this one lacks.
log_in
has "Good" test_unit_ready "$disk"
has "Peripheral device type: disk" sg_inq "$disk"
has "Unit serial number" sg_vpd --page=sv "$disk"
has "NAA" sg_vpd --page=di "$disk"
has "Maximum transfer length" sg_vpd --page=bl "$disk"
has "Last LBA=131071 " sg_readcap "$disk"
has "Logical block length=512 bytes" sg_readcap --16 "$disk"
has "Long extended flat space addressing" sg_luns --decode "$disk"
has "Caching" sg_modes --all "$disk"
has "Caching" sg_modes --six --all "$disk"
sg_requests "$disk"
sg_sync "$disk"
sg_start --start "$disk"

# refused SENSE BYTE...
refused() {
    sense=$1
    shift
    if sg_raw -r 512 "$disk" "$@" >/tmp/sense 2>&1; then fail "the disk took $*"; fi
    has "Illegal Request" cat /tmp/sense
    has "$sense" cat /tmp/sense
}
refused "Invalid command operation code" c7 00 00 00 00 00
refused "Logical block address out of range" 28 00 00 02 00 00 00 00 01 00
refused "Invalid field in cdb" 12 01 77 00 ff 00
round_trip 4096 4
srp-logout

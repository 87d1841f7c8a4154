fail() { echo "$*"; exit 1; }

# has TEXT COMMAND...: the command succeeds, and prints the text.
has() {
    text=$1
    shift
    output=$("$@" 2>&1) || fail "$* ended with $?: $output"
    case $output in *"$text"*) ;; *) fail "$* did not print \"$text\", but: $output" ;; esac
}

# refuses TEXT COMMAND...: the command ends with status 1, and says why.
refuses() {
    text=$1
    shift
    status=0
    output=$("$@" 2>&1) || status=$?
    [ $status = 1 ] || fail "$* ended with $status: $output"
    case $output in *"$text"*) ;; *) fail "$* did not say \"$text\", but: $output" ;; esac
}

# After a failed login, a write to /dev/sda would make a plain file, and read back perfectly.
log_in() {
    disk=$(srp-login "$@")
    [ -b "$disk" ] || fail "$disk is no block device"
    has BLUEBELL cat "/sys/block/${disk#/dev/}/device/vendor"
}

# Debian 13's sg_turs sends nothing, and succeeds.
test_unit_ready() { sg_raw "$1" 00 00 00 00 00 00; }

# round_trip BLOCK COUNT: random blocks are written past the page cache, and read back.
round_trip() {
    head -c $(($1 * $2)) /dev/urandom >/tmp/written
    dd if=/tmp/written of="$disk" bs="$1" oflag=direct conv=nocreat status=none
    dd if="$disk" of=/tmp/read bs="$1" count="$2" iflag=direct status=none
    cmp /tmp/written /tmp/read
}

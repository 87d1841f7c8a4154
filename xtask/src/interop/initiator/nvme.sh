# connect [OPTION...]: logs in over NVMe. `disks` names what it found, in this script and later ones.
connect() {
    nvme-login --reconnect-delay 1 "$@" >/tmp/disks
    disks
    for each in $(cat /tmp/disks); do [ -b "$each" ] || fail "$each is no block device"; done
    echo "$disk" >/tmp/disk
}

disks() {
    set -- $(cat /tmp/disks)
    disk=$1 narrow=$2 faulty=$3 ram=$4
    controller=/dev/$(ls /sys/class/nvme-fabrics/ctl | grep '^nvme' | head -n 1)
}

processors() { seq 0 $(($(nproc) - 1)); }

has_a_queue_for_each_processor() {
    for queue in $(processors); do
        cat "/sys/class/nvme/${controller#/dev/}"/nvme*n1/mq/$queue/cpu_list | grep -qx $queue ||
            fail processor $queue has no queue of its own
    done
}

state() { cat "/sys/class/nvme/${controller#/dev/}/state"; }
is_live() { [ "$(state)" = live ]; }
has_come_back() { [ "$(dmesg | grep -c 'Successfully reconnected')" -ge "$1" ]; }
comes_back() { until has_come_back "$1"; do pause; done; }

# counter NAME: a figure from the appliance's own log page.
counter() {
    nvme get-log "$controller" --log-id 0xe0 --log-len 4096 --raw-binary | tr -d '\0' |
        sed -n "s/^$1 //p" | grep . || fail "there is no counter $1" >&2
}

# every_core_serves: waits until each core has taken 100 more commands. The target has as many
# cores as we have processors. Our own questions are commands too, so they raise the goal.
every_core_serves() {
    until counts=$(counter 'poll_group_[0-9]*_commands'); do pause; done
    set -- $counts
    [ $# = "$(nproc)" ] || fail "the target has $# poll groups"
    more=100
    for core in $(processors); do
        until [ "$(counter poll_group_${core}_commands)" -ge $(($1 + (more += 1))) ]; do pause; done
        shift
    done
}

# field NAME COMMAND...: a value from what nvme-cli prints as JSON.
field() {
    name=$1
    shift
    nvme "$@" --output-format json | sed -n "s/^ *\"$name\" *: *\"\{0,1\}\([^\",]*\).*/\1/p" |
        sed 's/ *$//' | grep . || fail "nvme $* has no $name" >&2
}

# is VALUE COMMAND...: the command succeeds, and prints just that.
is() {
    value=$1
    shift
    found=$("$@") || fail "$* ended with $?: $found"
    [ "$found" = "$value" ] || fail "$* gave \"$found\", and not \"$value\""
}

# fails TEXT COMMAND...: the command fails, and says why.
fails() {
    text=$1
    shift
    if output=$("$@" 2>&1); then fail "$* succeeded"; fi
    case $output in *"$text"*) ;; *) fail "$* did not say \"$text\", but: $output" ;; esac
}

# get DEVICE BLOCK FIRST COUNT, and put DEVICE BLOCK FIRST: past the page cache, by stdout and stdin.
get() { dd if="$1" bs="$2" skip="$3" count="$4" iflag=direct status=none; }
put() { dd of="$1" bs="$2" seek="$3" iflag=fullblock oflag=direct conv=nocreat,notrunc status=none; }

# A job that saves files on /tmp/mount until it is told to stop, and notes each that was synced.
start_saving() {
    rm -rf /tmp/files /tmp/stop
    mkdir /tmp/files
    : >/tmp/synced
    start save_files
}

save_files() {
    file=0
    until [ -e /tmp/stop ]; do
        # The filesystem is small, and an outage may be noticed late.
        [ $((file += 1)) -le 400 ] || return 1
        head -c $((file * 7919 % 90000 + 1)) /dev/urandom >/tmp/files/$file || return
        dd if=/tmp/files/$file of=/tmp/mount/$file bs=128k conv=fsync status=none || return
        echo $file >>/tmp/synced
    done
}

saves_more() {
    goal=$(($(wc -l </tmp/synced) + 8))
    until [ "$(wc -l </tmp/synced)" -ge $goal ]; do pause; done
}

# sums FOLDER: one digest of the numbered files there.
sums() { (cd "$1" && md5sum [0-9]* | md5sum); }

# holds_the_files DEVICE DIGEST: its filesystem is clean, and its files have that digest.
holds_the_files() {
    e2fsck -f -n "$1" >/tmp/fsck 2>&1 || fail "e2fsck ended with $?: $(cat /tmp/fsck)"
    has clean dumpe2fs -h "$1"
    mkdir -p /tmp/mount
    mount -t ext4 -o ro "$1" /tmp/mount
    is "$2" sums /tmp/mount
    umount /tmp/mount
}

# new_ext4 DEVICE: makes a filesystem, and mounts it. An error then stops every later write.
new_ext4() {
    modprobe -a crc32c_generic ext4
    mkfs.ext4 -q -F -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 "$1" </dev/null
    mkdir -p /tmp/mount
    mount -t ext4 -o errors=remount-ro "$1" /tmp/mount
}

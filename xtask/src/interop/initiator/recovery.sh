device() { disk=$(cat /tmp/disk); echo "/sys/block/${disk#/dev/}"; }
port() { echo /sys/class/srp_remote_ports/*; }
written() { read -r _ _ _ _ _ _ sectors _ <"$(device)/stat"; echo "$sectors"; }

# While it is cut off, Linux holds requests back and does not fail them.
log_in_patiently() {
    # Soft-RoCE takes the default of 7 to mean for ever, and so would never notice.
    log_in tl_retry_count=4
    echo "$disk" >/tmp/disk
    echo 1 >"$(port)/reconnect_delay"
    echo off >"$(port)/fast_io_fail_tmo"
    echo 120 >"$(device)/device/timeout"
    # `reconnects` counts from here.
    dmesg -c >/dev/null
}

start() {
    rm -f /tmp/fio.json /tmp/job.status
    : >/tmp/job.log
    (code=0; "$@" || code=$?; echo $code >/tmp/job.status) </dev/null >/tmp/job.log 2>&1 &
}

# repeat COMMAND: starts a job that runs the command again and again, until a run fails or
# `stop_job` is called. Each run has a shell of its own, and so another $$.
repeat() {
    rm -f /tmp/stop
    start run_until_stopped "$1"
}

run_until_stopped() { until [ -e /tmp/stop ]; do sh -c "$1" || return; done; }

# fio has a line for each request that failed, which would bury the kernel's log.
outcome() { echo "with $(cat /tmp/job.status): $(head -n 2 /tmp/job.log)"; }

pause() {
    [ ! -s /tmp/job.status ] || fail "the job ended too soon, $(outcome)"
    sleep 0.05
}

writes_more() {
    goal=$(($(written) + 2048))
    until [ "$(written)" -ge "$goal" ]; do pause; done
}

# Linux notices only when it sends, and all of fio's requests may be waiting for their answers.
nudge() { dd if="$(cat /tmp/disk)" count=1 iflag=direct </dev/null >/dev/null 2>&1 & }

is_cut_off() { until [ "$(cat "$(port)/state")" = blocked ]; do pause; done; }

has_reconnected() { [ "$(dmesg | grep -c 'reconnect succeeded')" -ge "$1" ]; }

# A short job may end between the reconnect and our seeing it.
reconnects() { until has_reconnected "$1"; do (pause) || has_reconnected "$1"; done; }

# job_logs COUNT TEXT: waits until so many of the job's lines have the text.
job_logs() { until [ "$(grep -cF "$2" /tmp/job.log)" -ge "$1" ]; do pause; done; }

job_ends_with() {
    until [ -s /tmp/job.status ]; do sleep 0.2; done
    [ "$(cat /tmp/job.status)" = "$1" ] || fail "the job ended, $(outcome)"
}

job_passes() { job_ends_with 0; }

# The job finishes what it has begun, and must pass.
stop_job() { touch /tmp/stop; job_passes; }

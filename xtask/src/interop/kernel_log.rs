//! Which lines of a guest's kernel log count against a row. Each starts with its priority, as `<4>`.

/// `KERN_WARNING`. Worse things have lower numbers.
const WARNING: u8 = 4;
/// `mlx4_en` logs these as warnings whenever it starts a port.
const ANNOUNCEMENTS: [&str; 3] = [
    "Port 1: Using 1 TX rings",
    "Port 1: Using 1 RX rings",
    "Port 1: Initializing port",
];
/// Linux 6.12 stops a controller's keep-alive timer only after it has closed the admin queue. A
/// keep-alive that falls due in between is never sent, whatever the target, and its round trip is
/// counted from a start time of zero.
const UNSENT_KEEP_ALIVE: [&str; 3] = [
    "Removing ctrl",
    "long keepalive RTT",
    "failed nvme_keep_alive_end_io error=4",
];

/// The warnings and errors.
pub(super) fn warnings(log: &str) -> impl Iterator<Item = &str> {
    let priority = |line: &str| line.strip_prefix('<')?.split_once('>')?.0.parse().ok();
    let announces = |line: &str| ANNOUNCEMENTS.iter().any(|words| line.ends_with(words));
    (log.lines().filter(move |line| !announces(line)))
        .filter(move |line| priority(line).is_some_and(|both: u8| both % 8 <= WARNING))
}

/// The lines with any of the words in `trouble`, but for those that Linux brings on itself.
pub(super) fn troubles<'a>(log: &'a str, trouble: &[&str]) -> impl Iterator<Item = &'a str> {
    let unsent = unsent_keep_alives(log);
    (log.lines().filter(move |line| !unsent.contains(line)))
        .filter(|line| trouble.iter().any(|words| line.contains(words)))
}

fn unsent_keep_alives(log: &str) -> Vec<&str> {
    let lines = Vec::from_iter(log.lines().filter_map(NvmeLine::new));
    let is_unsent = |run: &&[NvmeLine]| {
        (run.iter().zip(UNSENT_KEEP_ALIVE)).all(|(line, words)| {
            line.controller == run[0].controller && line.message.starts_with(words)
        })
    };
    let runs = lines.windows(UNSENT_KEEP_ALIVE.len()).filter(is_unsent);
    runs.flatten().map(|line| line.whole).collect()
}

struct NvmeLine<'a> {
    whole: &'a str,
    controller: &'a str,
    message: &'a str,
}

impl<'a> NvmeLine<'a> {
    fn new(whole: &'a str) -> Option<Self> {
        let (controller, message) = whole.split_once("] nvme ")?.1.split_once(": ")?;
        Some(Self {
            whole,
            controller,
            message,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REMOVING: &str = "<6>[   14.440628] nvme nvme0: Removing ctrl: NQN \"t\"";
    const LONG: &str = "<4>[   15.000961] nvme nvme0: long keepalive RTT (4294683972 ms)";
    const FAILED: &str = "<3>[   15.001731] nvme nvme0: failed nvme_keep_alive_end_io error=4";

    fn count(lines: &[&str]) -> usize {
        troubles(&lines.join("\n"), &["<3>", "<4>"]).count()
    }

    #[test]
    fn only_warnings_and_worse_count() {
        let log = "<6>[1.0] up\n<4>[1.1] odd\n<5>[1.2] note\n<3>[1.3] bad\nno priority";
        assert_eq!(
            Vec::from_iter(warnings(log)),
            ["<4>[1.1] odd", "<3>[1.3] bad"]
        );
    }

    #[test]
    fn a_keep_alive_that_falls_due_during_a_disconnect_is_no_trouble() {
        assert_eq!(count(&[REMOVING, LONG, FAILED]), 0);
        assert_eq!(count(&[REMOVING, "<4>[14.5] odd", LONG, FAILED]), 1);
    }

    #[test]
    fn a_keep_alive_that_is_late_lost_or_refused_is_trouble() {
        let connected = "<6>[14.6] nvme nvme0: creating 1 I/O queues.";
        let timeout =
            "<4>[14.9] nvme nvme0: I/O tag 0 (4000) opcode 0x18 (Admin Cmd) QID 0 timeout";
        let refused = FAILED.replace("error=4", "error=10");
        let another = REMOVING.replace("nvme0", "nvme1");
        assert_eq!(count(&[LONG, FAILED]), 2);
        assert_eq!(count(&[REMOVING, LONG]), 1);
        assert_eq!(count(&[REMOVING, FAILED]), 1);
        assert_eq!(count(&[REMOVING, LONG, &refused]), 2);
        assert_eq!(count(&[&another, LONG, FAILED]), 2);
        assert_eq!(count(&[REMOVING, connected, LONG, FAILED]), 2);
        assert_eq!(count(&[REMOVING, timeout, LONG, FAILED]), 3);
    }
}

//! Each check, on the same random inputs every time.

use std::panic::catch_unwind;

use crate::Seen;

/// Runs `check` on `cases` inputs of up to `most` bytes, which between them must lead to `outcomes`.
fn holds(check: fn(&[u8]) -> Seen, cases: usize, most: usize, outcomes: &[&str]) {
    let (mut random, mut seen) = (fastrand::Rng::with_seed(1), Seen::new());
    for _ in 0..cases {
        let mut input = vec![0; random.usize(..=most)];
        random.fill(&mut input);
        let outcome = catch_unwind(|| check(&input));
        seen.extend(outcome.unwrap_or_else(|_| panic!("the input was {input:?}")));
    }
    assert_eq!(seen, outcomes.iter().copied().collect());
}

#[test]
fn acpi() {
    let outcomes = ["the devices were found", "a device was lost"];
    holds(crate::acpi, 500, 512, &outcomes);
}

#[test]
fn arp_icmp() {
    let outcomes = [
        "ARP was answered",
        "an echo was answered",
        "a changed request was answered",
        "a frame was dropped",
    ];
    holds(crate::arp_icmp, 500, 512, &outcomes);
}

#[test]
fn ipv6() {
    let outcomes = [
        "a solicitation was answered",
        "an echo was answered",
        "a query was answered",
        "a changed request was answered",
        "a frame had no answer",
    ];
    holds(crate::ipv6, 500, 256, &outcomes);
}

#[test]
fn udp() {
    let outcomes = [
        "a datagram was queued",
        "a changed datagram was queued",
        "an inbox was full",
        "a frame was dropped",
    ];
    holds(crate::udp, 500, 256, &outcomes);
}

#[test]
fn dhcp() {
    let outcomes = [
        "a lease was taken",
        "a lease was renewed",
        "a lease was lost",
    ];
    holds(crate::dhcp, 500, 256, &outcomes);
}

#[test]
fn cm() {
    let sent = ["REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP"];
    let ends = [
        "a peer connected over IPv4",
        "a peer connected over IPv6",
        "a call failed",
    ];
    let outcomes = [&sent[..], &ends].concat();
    holds(crate::cm, 500, 512, &outcomes);
}

#[test]
fn madt() {
    let outcomes = [
        "the processors were found",
        "there were too many processors",
        "a processor was lost or made up",
    ];
    holds(crate::madt, 500, 128, &outcomes);
}

#[test]
fn nvmf() {
    let outcomes = [
        "a connection was rejected",
        "a Connect was refused",
        "a connection was ended",
        "a command succeeded",
        "a command failed",
        "the disk was written",
        "blocks were zeroed",
        "blocks were deallocated",
    ];
    holds(crate::nvmf, 500, 512, &outcomes);
}

#[test]
fn srp() {
    let outcomes = [
        "a login was refused",
        "a channel was logged out",
        "a command succeeded",
        "a command failed",
        "a task was managed",
        "the disk was written",
        "blocks were zeroed",
        "blocks were unmapped",
        "blocks differed",
        "a parameter list was refused",
    ];
    holds(crate::srp, 500, 512, &outcomes);
}

#[test]
fn replies() {
    let outcomes = [
        "all went well",
        "the card was refused",
        "a call failed",
        "a CQ failed",
    ];
    holds(crate::replies, 500, 48, &outcomes);
}

#[test]
fn completions() {
    holds(
        crate::completions,
        500,
        32,
        &["all went well", "a call failed", "a CQ failed"],
    );
}

#[test]
fn ssd() {
    let outcomes = [
        "all went well",
        "the drive was refused",
        "the namespace was refused",
        "a request failed",
        "the drive was given up",
    ];
    holds(crate::ssd, 500, 32, &outcomes);
}

#[test]
fn roce() {
    let outcomes = [
        "a message was received",
        "a region was written",
        "a request was answered",
        "a request was refused",
    ];
    holds(crate::roce, 500, 512, &outcomes);
}

#[test]
fn devinfo() {
    let outcomes = [
        "a sound dump was read",
        "a damaged dump was read",
        "a damaged dump was refused",
    ];
    holds(crate::devinfo, 500, 64, &outcomes);
}

#[test]
fn perftest() {
    let outcomes = [
        "a version was read",
        "a page size was read",
        "a destination was read",
        "a report was read",
        "a hello was read",
        "a farewell was read",
        "the peer was no Bluebell",
        "a message was refused",
    ];
    holds(crate::perftest, 500, 96, &outcomes);
}

#[test]
fn report() {
    let outcomes = [
        "a sound record was read",
        "a stretch past the end was refused",
        "a damaged record was read or left out",
        "a damaged record was refused",
    ];
    holds(crate::report, 500, 128, &outcomes);
}

#[test]
fn origin() {
    let outcomes = [
        "a sound record was read",
        "a secret was withheld",
        "a damaged record was read",
        "a damaged record was refused",
    ];
    holds(crate::origin, 500, 64, &outcomes);
}

#[test]
fn log() {
    let outcomes = [
        "a frame was read",
        "a frame that starts with a line's end was read",
        "a frame with a line's end inside was read",
        "plain text was read",
        "a frame was damaged",
    ];
    holds(crate::log, 500, 256, &outcomes);
}

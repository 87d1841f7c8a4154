//! Wireshark's reading of the frames that our firmware's self-test sends.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

use crate::process::{Run, command, path_of};
use crate::rows::Rows;
use crate::setup::debian;

pub(super) const NAME: &str =
    "tshark decodes the self-test as RoCEv2, with its VLAN, priority and class";

const ASKED: [&str; 3] = ["--vlan=291", "--priority=5", "--traffic-class=104"];
/// What every frame must show. A traffic class of 104 is DSCP 26.
const SHOWN: [(&str, &str); 5] = [
    ("vlan.id", "291"),
    ("vlan.priority", "5"),
    ("ip.dsfield.dscp", "26"),
    ("udp.dstport", "4791"),
    ("_ws.malformed", ""),
];
/// These take the self-test's random payloads for other protocols, and then find those malformed.
const PAYLOAD_GUESSES: [&str; 2] = ["rpcrdma_infiniband", "eth_over_ib"];
/// RC's opcodes run from SEND First to Fetch and Add. The self-test's messages with immediate
/// data fit one packet, so it sends no SEND Last or WRITE Last that has some.
const LAST_OPCODE: u8 = 20;
const NOT_SENT: [u8; 2] = [3, 9];

/// `card` holds the flags that choose the card.
pub(crate) fn row(rows: &mut Rows, card: &[OsString]) -> Result<()> {
    match rows.wants(NAME) {
        true => rows.record(NAME, Instant::now(), &check(card)),
        false => Ok(()),
    }
}

fn check(card: &[OsString]) -> Result<()> {
    let mut tshark = debian::tool("tshark", "tshark")?;
    let capture = tempfile::tempfile()?;
    let path = path_of(&capture);
    // Unlike the path that this program was started by, this one survives a rebuild.
    let mut xtask = command("/proc/self/exe");
    xtask.args(["qemu", "--pcap", &path]).args(ASKED);
    xtask.args(card).read()?;

    tshark.args(["-n", "-r", &path, "-T", "fields"]);
    for guess in PAYLOAD_GUESSES {
        tshark.args(["--disable-heuristic", guess]);
    }
    for (field, _) in SHOWN {
        tshark.args(["-e", field]);
    }
    judge(&tshark.args(["-e", "infiniband.bth.opcode"]).read()?)
}

/// `frames` has a line for each: the fields of [`SHOWN`], and then the opcode.
fn judge(frames: &str) -> Result<()> {
    let wanted = SHOWN.map(|(_, value)| format!("{value}\t")).concat();
    let mut missing: BTreeSet<_> = (0..=LAST_OPCODE)
        .filter(|op| !NOT_SENT.contains(op))
        .collect();
    for (number, frame) in (1..).zip(frames.lines()) {
        let Some(Ok(opcode)) = frame.strip_prefix(&wanted).map(str::parse) else {
            bail!("frame {number} shows {frame:?}, and not {SHOWN:?} and an opcode");
        };
        missing.remove(&opcode);
    }
    ensure!(missing.is_empty(), "no frame has the opcodes {missing:?}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_frame_or_an_empty_capture_fails() {
        let good = (0..=LAST_OPCODE).map(|opcode| format!("291\t5\t26\t4791\t\t{opcode}\n"));
        let good: String = good.collect();
        assert!(judge(&good).is_ok());
        assert!(judge("").is_err());
        for bad in [
            "\t\t26\t4791\t\t4",
            "291\t5\t0\t4791\t\t4",
            "291\t5\t26\t4791\t[Malformed Packet: InfiniBand]\t4",
            "291\t5\t26\t4791\t\t",
        ] {
            assert!(judge(&(good.clone() + bad)).is_err(), "{bad}");
        }
    }
}

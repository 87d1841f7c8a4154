//! What `cargo xtask qemu` promises, a boot or two at a time.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::boot::{Xtask, report};
use super::signals::leaves_nothing;

pub(super) type Scenario = fn(&Xtask) -> Result<()>;

const HANG: &str = "qemu --fault hang";
const FIELD_LOG: &str = "--device connectx4 --ops rdma --depth 16384 --send-sge 16";

pub(super) const SCENARIOS: &[(&str, Scenario)] = &[
    ("the defaults pass, and wrap the 16-bit counters", |xtask| {
        let verified = xtask.passes_as_sized("")?["verified"].as_u64();
        ensure!(
            verified > Some(2 << 16),
            "only {verified:?} operations were verified"
        );
        Ok(())
    }),
    (
        "depth 16384 of 16 SGEs halves twice and is granted 6553",
        |xtask| {
            let report = xtask.passes_as_sized(FIELD_LOG)?;
            expect(&report["send"]["usable_depth"], json!(6553))?;
            expect(&report["tried"], json!([16384, 8192, 4096]))
        },
    ),
    (
        "the same image settles on 1024 on a smaller card",
        |xtask| {
            let report = xtask.passes_as_sized(&format!("{FIELD_LOG} --set log_max_qp_sz=13"))?;
            expect(&report["tried"], json!([16384, 8192, 4096, 2048, 1024]))
        },
    ),
    ("short memory halves, to the byte as predicted", |xtask| {
        let needed = xtask.size("--depth 2048")?["static_memory"]
            .as_u64()
            .unwrap_or(1);
        let report = xtask.passes_as_sized(&format!("--memory {needed}"))?;
        expect(&report["tried"], json!([4096, 2048]))?;
        let report = xtask.passes_as_sized(&format!("--memory {}", needed - 1))?;
        expect(&report["tried"], json!([4096, 2048, 1024]))
    }),
    ("a card that refuses the create command halves", |xtask| {
        let report = xtask.passes("--fault refuse-over=1000")?;
        expect(&report["tried"], json!([4096, 2048, 1024, 512]))
    }),
    (
        "a card that refuses every depth ends the halving",
        |xtask| {
            let report = xtask.fails("--depth 64 --fault refuse-over=8", &["CREATE_QP"])?;
            expect(&report["cause"], json!("qp_refused"))?;
            expect(&report["tried"], json!([64, 32, 16]))
        },
    ),
    (
        "too many SGEs are refused at boot as they are by size",
        |xtask| {
            let flags = "--send-sge 61";
            expect(
                &xtask.fails(flags, &["1008-byte limit"])?,
                xtask.size(flags)?,
            )
        },
    ),
    (
        "a card that demands too many pages is told the bytes needed",
        |xtask| {
            for flags in ["--set init_pages=100000", "--memory 16M"] {
                let needed =
                    xtask.size(&flags.replace("--memory 16M", ""))?["card_memory"].to_string();
                let report = xtask.fails(flags, &[&needed, "bytes"])?;
                expect(&report["cause"], json!("out_of_memory"))?;
            }
            Ok(())
        },
    ),
    ("UC passes, with inline data and scatter", |xtask| {
        xtask
            .passes_as_sized("--device connectx7 --type uc --inline 900 --recv-sge 32")
            .map(drop)
    }),
    ("UD passes, at depth 1 and with no receive ring", |xtask| {
        xtask
            .passes_as_sized("--device bluefield3 --type ud --depth 1 --recv-depth 0")
            .map(drop)
    }),
    ("the wire is recorded, under any file name", |xtask| {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("a, \"wire\".pcap");
        let report = report(xtask.command("qemu --type ud --pcap").arg(&path), 0)?;
        let mut capture = pcap_file::pcap::PcapReader::new(std::fs::File::open(path)?)?;
        let mut frames = 0;
        while capture.next_packet().transpose()?.is_some() {
            frames += 1;
        }
        // Each datagram is verified twice: as a send, and as a receive. The four requests of the
        // flush check never leave the card.
        expect(&report["verified"], json!(2 * frames + 4))
    }),
    ("a link that takes 8 s is waited for", |xtask| {
        let report = xtask.passes("--type ud --depth 64 --fault link-training=8s")?;
        ensure!(report["verified"].as_u64() > Some(2 << 16), "{report}");
        Ok(())
    }),
    ("a corrupt payload fails a named check", |xtask| {
        xtask
            .fails("--fault corrupt-payload", &["check \"", "byte"])
            .map(drop)
    }),
    ("a panic is reported", |xtask| {
        xtask
            .fails("--fault panic", &["panic at hw/board/images/"])
            .map(drop)
    }),
    ("a CPU exception is reported", |xtask| {
        xtask
            .fails("--fault exception", &["CPU exception 14 (page fault)"])
            .map(drop)
    }),
    ("a hang is reported", |xtask| {
        xtask
            .fails("--fault hang", &["hang", "no progress"])
            .map(drop)
    }),
    ("a violation of the model is reported", |xtask| {
        xtask.fails("--fault violation", &["violation"]).map(drop)
    }),
    ("nothing outlives Ctrl-C", |xtask| {
        leaves_nothing(xtask.command(HANG), Signal::INT)
    }),
    ("nothing outlives SIGTERM", |xtask| {
        leaves_nothing(xtask.command(HANG), Signal::TERM)
    }),
    ("nothing outlives SIGKILL", |xtask| {
        leaves_nothing(xtask.command(HANG), Signal::KILL)
    }),
];

pub(super) fn expect(found: &Value, wanted: Value) -> Result<()> {
    ensure!(*found == wanted, "expected {wanted}, found {found}");
    Ok(())
}

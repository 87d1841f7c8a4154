//! Linux as the judge of where the model's counters lie: each must grow by what was done to it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bluebell_model::{Family, Profile};

use super::pair::Pair;
use crate::audit;
use crate::linux::lab::Side;

/// `mlx4_en` asks the card only four times a second, and the last frames may be on their way.
const PATIENCE: Duration = Duration::from_secs(20);

/// A counter's name on mlx5 and on mlx4, if the family has it, and how much it must grow.
type Expected = (&'static str, &'static str, RangeInclusive<u64>);

/// The guests' own chatter adds to the traffic.
#[rustfmt::skip]
const EXPECTED: &[Expected] = &[
    ("out_of_buffer", "rq_num_rnr", 3..=3),
    ("rnr_nak_retry_err", "sq_num_rnr", 3..=3),
    ("req_rnr_retries_exceeded", "sq_num_rree", 1..=1),
    ("duplicate_request", "rq_num_dup", 6..=6),
    ("out_of_sequence", "rq_num_oos", 2..=2),
    ("local_ack_timeout_err", "sq_num_to", 10..=10),
    ("req_transport_retries_exceeded", "sq_num_tree", 2..=2),
    ("rx_pause_ctrl_phy", "rx_pause", 14..=14),
    // 14 pauses of 50,000 quanta, at 40 Gb/s.
    ("", "rx_pause_duration", 8960..=8960),
    ("rx_packets_phy", "rx_novlan_packets", 18..=100),
    ("rx_bytes_phy", "rx_novlan_bytes", 18_000..=30_000),
    ("tx_packets_phy", "tx_novlan_packets", 16..=100),
    ("tx_bytes_phy", "tx_novlan_bytes", 9000..=17_000),
    ("rx_vport_rdma_unicast_packets", "", 20..=40),
    ("tx_vport_rdma_unicast_bytes", "", 1200..=4000),
];

pub(super) fn grow_by_what_happened(pair: &mut Pair) -> Result<()> {
    let source = include_str!("counters.c");
    let build = format!("tcc -o counters - -libverbs <<'END'\n{source}END");
    pair.together(Side::BOTH.map(|side| (side, &*build)))?;
    let before = read(pair)?;
    pair.run(Side::Guest, "./counters rdma $GID_INDEX\n./counters frames")?;
    pair.run(Side::Peer, "./counters frames\n./counters frames")?;

    let profile = pair.card()?.0;
    let is_mlx4 = profile.family() == Family::Mlx4;
    // Other cards may lack some.
    let has_all =
        (audit::DEVICES.iter()).any(|it| Profile::load(it).is_ok_and(|it| it == *profile));
    let start = Instant::now();
    loop {
        let now = read(pair)?;
        let wrong = EXPECTED.iter().filter_map(|(mlx5, mlx4, amount)| {
            let name = Some(*if is_mlx4 { mlx4 } else { mlx5 }).filter(|name| !name.is_empty())?;
            let readings = now.get(name).zip(before.get(name));
            let grown = readings.map(|(now, before)| now.wrapping_sub(*before));
            let is_right = grown.map_or(!has_all, |grown| amount.contains(&grown));
            (!is_right).then(|| format!("{name} grew by {grown:?}, and not by {amount:?}"))
        });
        let wrong = Vec::from_iter(wrong);
        if wrong.is_empty() {
            return Ok(());
        }
        ensure!(start.elapsed() < PATIENCE, "{}", wrong.join("\n"));
        thread::sleep(Duration::from_millis(250));
    }
}

fn read(pair: &mut Pair) -> Result<BTreeMap<String, u64>> {
    let script = "./counters list
        (cd /sys/class/infiniband/$RDMA_DEVICE
        cd ports/1/hw_counters 2>/dev/null || cd hw_counters
        grep . *)";
    let lines = pair.run(Side::Guest, script)?;
    let figures = lines.lines().filter_map(|line| line.split_once(':'));
    figures
        .map(|(name, value)| Ok((name.to_owned(), value.parse()?)))
        .collect()
}

//! Stock Linux against the appliance.

pub(super) mod boot;
mod disk;
mod login;
mod network;
mod recovery;

use anyhow::{Result, ensure};
use bluebell_model::{Fault, Profile};

use self::boot::Boot;
use super::Scope::{self, Full, Usual};
use super::pair::Pair;
use crate::arch::Arch;
use crate::rows::Rows;

/// What Linux logs when a command fails or times out, or a connection breaks. It recovers from
/// those by itself, so a row would not notice.
const TROUBLE: [&str; 6] = [
    "I/O error",
    "SRP abort",
    "SRP reset",
    "ib_srp: failed",
    "reconnect",
    "Call Trace",
];

const MOST_STACK: u64 = 128 << 10;

const PLAIN: Boot = Boot {
    title: "the appliance",
    config: "",
    second_config: None,
    cores: 1,
    ssds: &[],
    faults: &[],
    guest_card: None,
    processors: 1,
    trouble: &TROUBLE,
    rows: &[],
};

const BOOTS: [Boot; 3] = [
    Boot {
        config: include_str!("usual.toml"),
        rows: &[
            ("answers ping", Usual, network::answers_ping),
            ("answers rping -c -V", Usual, network::answers_rping),
            ("pings rping -s", Usual, network::pings_linux),
            ("logs the depths that a login tried", Usual, login::halves),
            ("keeps ext4 across a new login", Full, disk::keeps_ext4),
            ("passes fio", Usual, disk::passes_fio),
            ("passes fio with 2% loss", Usual, disk::passes_fio_with_loss),
            ("answers sg3_utils", Usual, disk::answers_queries),
            ("rejects three kinds of login", Usual, login::rejects),
            (
                "passes fio across a link flap and a card reset",
                Full,
                recovery::passes_fio,
            ),
            (
                "serves an idle login again after a link flap",
                Full,
                recovery::keeps_idle_data,
            ),
            (
                "passes fio across resets of the disk",
                Usual,
                recovery::passes_fio_with_resets,
            ),
            ("has used under 128 KiB of stack", Usual, has_stack_to_spare),
            (
                "fails its hosts' I/O after a restart",
                Usual,
                recovery::fails_a_lost_disk,
            ),
        ],
        ..PLAIN
    },
    Boot {
        guest_card: Some("connectx5"),
        rows: &[
            ("serves Linux's mlx5 driver", Full, disk::keeps_data),
            (
                "keeps the disk for the first address",
                Full,
                login::keeps_to_its_owner,
            ),
        ],
        ..PLAIN
    },
    Boot {
        config: include_str!("unusual.toml"),
        faults: &[Fault::LinkDown],
        processors: 2,
        rows: &[
            (
                "boots with the link down",
                Usual,
                network::waits_for_the_link,
            ),
            (
                "uses a VLAN, a gateway and jumbo frames",
                Usual,
                network::is_routed,
            ),
            (
                "takes immediate data on two channels",
                Usual,
                disk::takes_immediate,
            ),
            ("leaves room for a second host", Usual, login::leaves_room),
        ],
        ..PLAIN
    },
];

pub(crate) fn rows(
    rows: &mut Rows,
    profile: Option<&Profile>,
    arch: Arch,
    scope: Scope,
) -> Result<()> {
    (BOOTS.iter()).try_for_each(|boot| boot.run(rows, profile, arch, scope))
}

/// It logs each new high-water mark within a second.
pub(super) fn has_stack_to_spare(pair: &mut Pair) -> Result<()> {
    pair.sh("sleep 2")?;
    let mark = pair.logged(0, "stack: ", 1)?.pop().unwrap_or_default();
    let numbers = Vec::from_iter(mark.split(' ').filter_map(|word| word.parse::<u64>().ok()));
    println!("      {mark}");
    ensure!(
        matches!(numbers[..], [used, _] if used < MOST_STACK),
        "{mark}"
    );
    Ok(())
}

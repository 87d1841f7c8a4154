//! Linux's NVMe host and nvme-cli against the appliance, which has QEMU's SSDs.

mod admin;
mod cores;
mod data;
mod failure;
mod network;

use anyhow::Result;
use bluebell_model::Profile;

use super::Scope::{self, Brief, Full, Usual};
use super::appliance::boot::Boot;
use super::appliance::has_stack_to_spare;
use super::pair::Pair;
use crate::arch::Arch;
use crate::rows::Rows;
use crate::ssd::{Shape, Ssd};

/// A line of Linux's log starts with its priority, and these are a warning and worse. It also
/// recovers by itself from a broken connection, so a row would not notice.
const TROUBLE: &[&str] = &["<0>", "<1>", "<2>", "<3>", "<4>", "Reconnecting"];

/// The places of the drives in [`SSDS`]. Those that `ssds.toml` names are in its order.
const PLAIN: usize = 0;
const NARROW: usize = 1;
const FAULTY: usize = 2;
const UNNAMED: usize = 3;

const EUI64: u64 = 0x0252_5400_5d5d_0001;
/// Sectors that Linux's search for partitions does not come near.
const UNREADABLE: u64 = 40_000;
const UNWRITABLE: u64 = 50_000;

const SSDS: [Shape; 4] = [
    Shape::USUAL,
    // A request of 1 MiB becomes 64 commands, for a queue that holds 15.
    Shape {
        block_size: 4096,
        mdts: Some(2),
        mqes: Some(15),
        eui64: Some(EUI64),
        ..Shape::USUAL
    },
    Shape {
        unreadable: Some(UNREADABLE),
        unwritable: Some(UNWRITABLE),
        ..Shape::USUAL
    },
    Shape::USUAL,
];

const SOFT_ROCE: Boot = Boot {
    title: "nvme:",
    config: include_str!("ssds.toml"),
    second_config: None,
    cores: 1,
    ssds: &SSDS,
    faults: &[],
    guest_card: None,
    processors: 2,
    trouble: TROUBLE,
    rows: &[
        (
            "the address comes from BusyBox's DHCP server",
            Brief,
            network::has_a_lease,
        ),
        ("nvme-cli's commands work", Brief, admin::answers_nvme_cli),
        (
            "hosts are refused by address and by NQN",
            Usual,
            admin::refuses_strangers,
        ),
        (
            "the logs give the counters and the drive's health",
            Usual,
            admin::gives_its_logs,
        ),
        ("fio verifies on two queues", Usual, data::passes_fio),
        (
            "fio verifies on a narrow drive of 4096-byte blocks",
            Full,
            data::passes_fio_when_narrow,
        ),
        (
            "fio verifies across a link flap and a card reset",
            Brief,
            failure::passes_fio,
        ),
        (
            "blkdiscard, write zeroes and fstrim reach the drive",
            Usual,
            data::discards,
        ),
        (
            "a media error reaches the host, and changes nothing else",
            Usual,
            failure::reports_a_media_error,
        ),
        (
            "SRP has the same disks, and unmaps, writes the same and verifies",
            Brief,
            data::shares_with_srp,
        ),
        (
            "rping, NVMe and SRP work over IPv6",
            Brief,
            network::serves_ipv6,
        ),
        (
            "the log arrives by UDP, from the boot and across a card reset",
            Brief,
            network::sends_its_log,
        ),
        (
            "the firmware has used under 128 KiB of stack",
            Brief,
            has_stack_to_spare,
        ),
        (
            "a restart keeps the SSDs' names, and fails the RAM disk",
            Usual,
            failure::keeps_names,
        ),
        (
            "a drive that is not named is logged, and left alone",
            Usual,
            admin::leaves_a_drive_alone,
        ),
        // It takes the drive out, so it comes last.
        (
            "ext4 rides out a restart, and mounts in another machine",
            Usual,
            failure::keeps_ext4,
        ),
    ],
};

const BOOTS: [Boot; 4] = [
    SOFT_ROCE,
    Boot {
        title: "nvme: on four cores,",
        config: include_str!("cores.toml"),
        cores: cores::CORES,
        processors: cores::CORES,
        ssds: &[Shape::USUAL],
        rows: &[
            (
                "each serves fio across a card reset",
                Usual,
                cores::outlives_the_card,
            ),
            (
                "each serves fio across a controller reset",
                Full,
                cores::outlives_the_controller,
            ),
            (
                "fio verifies on four SRP channels",
                Full,
                cores::serves_srp_channels,
            ),
        ],
        ..SOFT_ROCE
    },
    Boot {
        title: "nvme: from Linux's mlx5 driver,",
        guest_card: Some("connectx5"),
        rows: &[
            ("nvme-cli's commands work", Full, admin::answers_nvme_cli),
            ("fio verifies on two queues", Full, data::passes_fio),
            (
                "fio verifies across a link flap and a card reset",
                Full,
                failure::passes_fio,
            ),
            (
                "blkdiscard, write zeroes and fstrim reach the drive",
                Full,
                data::discards,
            ),
        ],
        ..SOFT_ROCE
    },
    Boot {
        config: include_str!("first-mirror.toml"),
        second_config: Some(include_str!("second-mirror.toml")),
        ssds: &[Shape::USUAL; 2],
        processors: 1,
        rows: &[(
            "md RAID 1 outlives one of two appliances",
            Full,
            failure::keeps_a_mirror,
        )],
        ..SOFT_ROCE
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

impl Pair<'_> {
    fn ssd(&self, place: usize) -> Result<Ssd> {
        Ok(self.appliance()?.ssds()[place].clone())
    }
}

//! What the shared tests must know of mlx4.

use bluebell::platform::Platform;
use bluebell::sizing::{Cause, Limits};
use bluebell::{EntrySize, PairNumber, PortCounter};
use bluebell_sim::Board;

use crate::rig::{Changes, power_on, profile};

pub type CardOn<P> = bluebell::Mlx4<P>;
pub type Card = CardOn<Board>;
pub const DEVICE: &str = "connectx3-pro";
pub const DEVICES: &[&str] = &["connectx3", "connectx3-pro"];
pub const OTHER_FAMILYS_DEVICE: &str = "connectx5";
/// The figure that says how many pages the card's firmware demands.
pub const FIRMWARE_PAGES: &str = "fw_pages";
pub const FEW_PAGES: Changes = &[(FIRMWARE_PAGES, "100")];
/// Lowers the most entries in a ring to 8192.
pub const SHORT_RINGS: (&str, &str) = ("max_wqes", "8192");

/// The addresses that fit beside the rig's own.
pub const MORE_ADDRESSES: u8 = 63;
pub const CQ_ENTRIES: [(Changes, EntrySize); 2] = [
    (&[("cqe_64", "0")], EntrySize::Bytes32),
    (&[], EntrySize::Bytes64),
];
pub const TELLS_SOLICITED: bool = false;
pub const HAS_HEARTBEAT: bool = false;
pub const SCATTERS_TO_CQE: bool = false;
/// What a ring of 64-byte entries keeps free.
pub const SPARE: u32 = 33;
pub const MOST_INLINE_WRITE: usize = 896;
pub const TOO_MANY_RECV_SGES: Cause = Cause::SgeOverCap;
/// The depths that are tried for 16384 requests of 16 SGEs, with [`SHORT_RINGS`].
pub const TRIED_ON_SHORT_RINGS: &[u32] = &[16384, 8192, 4096];
/// The status of a card that has no room for another pair, in words.
pub const OUT_OF_PAIRS: &str = "a limit of the card's is exceeded (status 0x08";
/// How a failed command's syndrome of 0x77 is told.
pub const SYNDROME: (u32, &str) = (0, "");

/// Each command that reads counters, and one of its figures.
pub const COUNTER_QUERIES: &[(&str, PortCounter)] = &[
    ("DUMP_ETH_STATS", PortCounter::RxBytesPhy),
    ("DIAG_RPRT", PortCounter::OutOfBuffer),
];
/// One that counts less.
pub const OLD_FIRMWARE: (&str, &str) = ("fw_ver", "2.33.5100");
/// The speed of the model's link.
pub const GIGABITS: u64 = 40;

pub const BRING_UP: &[&str] = &[
    "QUERY_FW",
    "MAP_FA",
    "RUN_FW",
    "QUERY_DEV_CAP",
    "QUERY_PORT",
    "SET_ICM_SIZE",
    "MAP_ICM_AUX",
    "MAP_ICM",
    "INIT_HCA",
    "SW2HW_EQ",
    "MAP_EQ",
    "CONF_SPECIAL_QP",
    "CONFIG_DEV",
    "SET_PORT",
    "INIT_PORT",
];
pub const CREATE_KEY: &str = "SW2HW_MPT";
pub const CREATE_PAIR: &str = "RST2INIT_QP";
pub const CREATE_LINK: &[&str] = &["SW2HW_CQ", CREATE_PAIR];
pub const DESTROY_PAIR: &str = "2RST_QP";
pub const DESTROY_CQ: &[&str] = &["HW2SW_CQ"];
pub const DESTROY_DOMAIN: &str = "HW2SW_MPT";
pub const LAST_COMMAND: &str = "UNMAP_FA";
/// The pages that the card still has when that command is sent: the firmware area.
pub const PAGES_TO_THE_LAST: usize = 1542;

pub fn firmware_pages(limits: Limits) -> u32 {
    match limits {
        Limits::Mlx4(card) => card.firmware_pages,
        _ => panic!("{limits:?} are not an mlx4's"),
    }
}

/// Keys among which is the one made just before `known`. Its secret is too long to try every value,
/// so its board must have had the seed 0.
pub fn keys_before(known: u32) -> impl Iterator<Item = u32> {
    const NUMBER: u32 = 0x7ff;
    let (known, (_judge, board)) = (known.rotate_right(8), power_on(&profile(&[])));
    let board = board.with_seed(0);
    let secrets = [(); 16].map(|()| board.entropy() as u32 & !NUMBER);
    assert!(secrets.contains(&(known & !NUMBER)));
    let key = |secret| u32::rotate_left(secret | ((known & NUMBER) - 1), 8);
    secrets.map(key).into_iter()
}

/// What the CQ entries of a pair, at this place of its CQ, are looked up by.
pub fn name_in_entries(_: u16, pair: PairNumber) -> u32 {
    pair.get()
}

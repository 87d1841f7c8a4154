//! What the shared tests must know of mlx5.

use bluebell::sizing::{Cause, Limits};
use bluebell::{EntrySize, PairNumber, PortCounter};
use bluebell_sim::Board;

use crate::rig::Changes;

pub type CardOn<P> = bluebell::Mlx5<P>;
pub type Card = CardOn<Board>;
pub const DEVICE: &str = "connectx5";
pub const DEVICES: &[&str] = &[
    "connectx4",
    "connectx5",
    "connectx5-vf",
    "connectx6",
    "connectx6-dx",
    "connectx6-lx",
    "connectx7",
    "connectx8",
    "bluefield2",
    "bluefield3",
];
pub const OTHER_FAMILYS_DEVICE: &str = "connectx3";
/// The figure that says how many pages the card's firmware demands.
pub const FIRMWARE_PAGES: &str = "init_pages";
/// The later pages are the whole reserve of a card that starts with so few.
pub const FEW_PAGES: Changes = &[(FIRMWARE_PAGES, "100"), ("later_pages", "106")];
/// Lowers the most entries in a ring to 8192.
pub const SHORT_RINGS: (&str, &str) = ("log_max_qp_sz", "13");

/// The addresses that fit beside the rig's own.
pub const MORE_ADDRESSES: u8 = 255;
pub const CQ_ENTRIES: [(Changes, EntrySize); 2] =
    [(&[], EntrySize::Bytes64), (&[], EntrySize::Bytes128)];
pub const TELLS_SOLICITED: bool = true;
pub const HAS_HEARTBEAT: bool = true;
pub const SCATTERS_TO_CQE: bool = true;
/// What a ring of 64-byte entries keeps free.
pub const SPARE: u32 = 0;
pub const MOST_INLINE_WRITE: usize = 972;
pub const TOO_MANY_RECV_SGES: Cause = Cause::WqeOverDesc;
/// The depths that are tried for 16384 requests of 16 SGEs, with [`SHORT_RINGS`].
pub const TRIED_ON_SHORT_RINGS: &[u32] = &[16384, 8192, 4096, 2048, 1024];
/// The status of a card that has no room for another pair, in words.
pub const OUT_OF_PAIRS: &str = "the card has run out of resources (status 0x0f";
/// How a failed command's syndrome of 0x77 is told.
pub const SYNDROME: (u32, &str) = (0x77, ", syndrome 0x77");

/// Each command that reads counters, and one of its figures.
pub const COUNTER_QUERIES: &[(&str, PortCounter)] = &[
    ("ACCESS_REG", PortCounter::RxBytesPhy),
    ("QUERY_VPORT_COUNTER", PortCounter::RxVportUnicastBytes),
    ("QUERY_Q_COUNTER", PortCounter::OutOfBuffer),
    ("QUERY_CONG_STATISTICS", PortCounter::NpCnpSent),
];
/// One that counts less.
pub const OLD_FIRMWARE: (&str, &str) = ("fw_ver", "14.12.1220");
/// The speed of the model's link.
pub const GIGABITS: u64 = 100;

pub const BRING_UP: &[&str] = &[
    "ENABLE_HCA",
    "QUERY_ISSI",
    "SET_ISSI",
    "QUERY_PAGES",
    "MANAGE_PAGES",
    "ACCESS_REG",
    "QUERY_HCA_CAP",
    "SET_HCA_CAP",
    "INIT_HCA",
    "ALLOC_UAR",
    "CREATE_EQ",
    "QUERY_NIC_VPORT_CONTEXT",
    "MODIFY_NIC_VPORT_CONTEXT",
];
pub const CREATE_KEY: &str = "CREATE_MKEY";
pub const CREATE_PAIR: &str = "CREATE_QP";
pub const CREATE_LINK: &[&str] = &["ALLOC_UAR", "CREATE_CQ", CREATE_PAIR, "RST2INIT_QP"];
pub const DESTROY_PAIR: &str = "DESTROY_QP";
pub const DESTROY_CQ: &[&str] = &["DESTROY_CQ", "DEALLOC_UAR"];
pub const DESTROY_DOMAIN: &str = "DEALLOC_PD";
pub const LAST_COMMAND: &str = "DISABLE_HCA";
/// The pages that the card still has when that command is sent.
pub const PAGES_TO_THE_LAST: usize = 0;

pub fn firmware_pages(limits: Limits) -> u32 {
    match limits {
        Limits::Mlx5(card) => card.firmware_pages,
        _ => panic!("{limits:?} are not an mlx5's"),
    }
}

/// Keys among which is the one made just before `known`. Only its last byte is a secret.
pub fn keys_before(known: u32) -> impl Iterator<Item = u32> {
    (known & !0xff) - 0x100..known & !0xff
}

/// What the CQ entries of a pair, at this place of its CQ, are looked up by.
pub fn name_in_entries(place: u16, _: PairNumber) -> u32 {
    place.swap_bytes().into()
}

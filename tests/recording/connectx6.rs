//! Bring-up against the capability pages of a real ConnectX-6 Dx, from the README of NVIDIA's
//! mlx5ctl. They were read under Linux, so they show what its driver had turned on.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use bluebell::sizing::Limits;
use bluebell::{Address, Error, MIB, Mlx5, block_on};

use crate::mlx5::{Exchange, QUERY_HCA_CAP, Recording, SET_HCA_CAP, word};

pub const PAGES: &str = "../shared/hardware/connectx6-dx-capabilities.tsv";
/// Where each field that is not zero lies, in bits.
const FIELDS: &str = include_str!("capability-fields.tsv");
const PAGE_BYTES: usize = 0x1000;
const HEADER: usize = 16;

const QUERY_ISSI: u16 = 0x10a;
const MODIFY_NIC_VPORT_CONTEXT: u16 = 0x755;
const ALLOC_UAR: u16 = 0x802;
const GENERAL: u16 = 0;
const ROCE: u16 = 8;
const CURRENT: u16 = 1;

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    (table.lines().skip(1)).map(|line| line.split('\t').collect())
}

fn page(table: &str, name: &str, cleared: &[&str]) -> Vec<u8> {
    let mut page = vec![0; PAGE_BYTES];
    for row in rows(table).filter(|row| row[0] == name && !cleared.contains(&row[1])) {
        let value = match row[2].strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).unwrap(),
            None => row[2].parse().unwrap(),
        };
        for place in (0..64).filter(|place| value >> place & 1 == 1) {
            let field = rows(FIELDS).find(|field| field[..2] == row[..2]);
            let field = field.unwrap_or_else(|| panic!("{} has no place", row[1]));
            let [start, width] = [2, 3].map(|at| field[at].parse::<usize>().unwrap());
            assert!(place < width, "{row:?}");
            let bit = start + width - 1 - place;
            page[bit / 8] |= 0x80 >> (bit % 8);
        }
    }
    page
}

fn exchange(opcode: u16, op_mod: u16, output: Vec<u8>) -> Exchange {
    let mut input = vec![0; HEADER];
    input[..2].copy_from_slice(&opcode.to_be_bytes());
    input[6..8].copy_from_slice(&op_mod.to_be_bytes());
    (input, output)
}

pub fn its_capability_pages_bring_the_driver_up(path: &Path) {
    let table = fs::read_to_string(path).unwrap();
    let reply = |name| [vec![0; HEADER], page(&table, name, &[])].concat();
    let (mut issi, mut uar) = (vec![0; 112], vec![0; HEADER]);
    (issi[111], uar[11]) = (1 << 1, 0x10);
    let general = exchange(QUERY_HCA_CAP, GENERAL | CURRENT, reply("general"));
    let roce = exchange(QUERY_HCA_CAP, ROCE | CURRENT, reply("roce"));
    let recording = Recording::new([
        exchange(QUERY_ISSI, 0, issi),
        general.clone(),
        exchange(QUERY_HCA_CAP, ROCE, reply("roce")),
        roce.clone(),
        // The driver reads both again once the card is initialised.
        general,
        roce,
        exchange(ALLOC_UAR, 0, uar),
    ]);
    let card = recording.card(0x101d);
    let memory = bluebell_sim::memory(4 * MIB).unwrap();
    let nic = block_on(Mlx5::open(card.clone(), memory)).unwrap();

    let Limits::Mlx5(limits) = nic.limits() else {
        panic!("{:?}", nic.limits())
    };
    let sizes = [
        limits.log_max_qp_sz,
        limits.log_max_cq_sz,
        limits.log_max_msg,
    ];
    assert_eq!(sizes, [15, 22, 30]);
    assert_eq!((limits.max_wqe_sz_sq, limits.max_wqe_sz_rq), (1024, 512));
    // Its table of addresses is one short of a power of two.
    let add = |host| block_on(nic.add_address(Address::new(Ipv4Addr::new(10, 0, host, 1))));
    assert!((0..255).all(|host| add(host).is_ok()));
    assert!(matches!(add(255), Err(Error::OutOfRange { .. })));

    let activity = recording.judge(&card);
    let sent = |opcode| {
        let all = activity.sent.iter().map(|sent| &sent.command);
        all.filter(move |ours| ours.opcode == opcode)
    };
    let promises = ["release_all_pages", "pci_sync_for_fw_update_event"];
    let settings = sent(SET_HCA_CAP).map(|ours| (word(&ours.input, 4), &ours.input[HEADER..]));
    assert_eq!(
        Vec::from_iter(settings),
        [
            (GENERAL.into(), &page(&table, "general", &promises)[..]),
            (ROCE.into(), &page(&table, "roce", &[])[..]),
        ]
    );
    const ADDRESSES_LIST: usize = 1 << 2;
    let lists =
        sent(MODIFY_NIC_VPORT_CONTEXT).filter(|ours| word(&ours.input, 12) == ADDRESSES_LIST);
    assert_eq!(lists.count(), 2);
}

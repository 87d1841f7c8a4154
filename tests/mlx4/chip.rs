//! Taking the chip over, and what it can translate.

use bluebell::platform::PciAddress;
use bluebell::{Access, Block, MIB, Rc, Work, block_on};
use bluebell_sim::Sim;

use crate::rig::{Card, IP, Rig, SMALL, pattern, power_on, profile};

const OWNER: u64 = 0x8_069c;
const FLASH_SEMAPHORE: u64 = 0xf_03fc;

/// Takes a semaphore, and says whether it was free.
fn take(sim: &Sim, semaphore: u64) -> bool {
    let mut word = [0; 4];
    sim.card().read_register(0, semaphore, &mut word);
    word == [0; 4]
}

#[test]
fn a_claim_that_a_boot_rom_left_is_overridden_and_ours_ends_with_the_close() {
    let (judge, board) = power_on(&profile(&[]));
    assert!(take(&judge.0, OWNER));
    let rig = Rig::open(judge, board, bluebell_sim::memory(16 * MIB).unwrap(), IP);
    rig.connected(Rc, SMALL);
    assert!(!take(&rig.sim, OWNER), "no other driver can have it");
    block_on(rig.nic.close()).unwrap();
    assert!(take(&rig.sim, OWNER));
}

#[test]
fn a_chip_whose_flash_is_being_written_is_not_reset() {
    let (judge, board) = power_on(&profile(&[]));
    let memory = bluebell_sim::memory(16 * MIB).unwrap();
    assert!(take(&judge.0, FLASH_SEMAPHORE));
    let refused = block_on(Card::open(board, memory)).unwrap_err();
    assert!(refused.to_string().contains("flash is locked"), "{refused}");

    judge.0.card().write_register(0, FLASH_SEMAPHORE, &[0; 4]);
    block_on(Card::open(refused.value, memory)).unwrap();
}

#[test]
fn what_a_chip_that_would_not_reset_holds_comes_back_when_it_is_opened_again() {
    let memory = bluebell_sim::memory(16 * MIB).unwrap();
    let open_at_one_address = || {
        let (judge, board) = power_on(&profile(&[]));
        let board = board.with_pci_address(PciAddress {
            segment: 0,
            bus: 3,
            device: 0,
            function: 0,
        });
        (judge, block_on(Card::open(board, memory)).unwrap())
    };
    let fresh = memory.free_bytes();
    let (judge, nic) = open_at_one_address();
    let open = memory.free_bytes();

    assert!(take(&judge.0, FLASH_SEMAPHORE));
    assert!(block_on(nic.close()).is_err());
    assert!(memory.free_bytes() < fresh - MIB);

    let (_judge, nic) = open_at_one_address();
    assert_eq!(memory.free_bytes(), open);
    block_on(nic.close()).unwrap();
    assert_eq!(memory.free_bytes(), fresh);
}

#[test]
fn a_region_of_the_boards_memory_spans_large_pages() {
    const PAGE: usize = 1024 * MIB;
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    // Only the bytes written below are ever backed by memory.
    let own = Block::from(vec![0; PAGE + 20_000].leak());
    let to = block_on(rig.nic.register(&rig.domain, own, Access::WRITE)).unwrap();
    let boundary = (to.remote().address as usize + 5000).next_multiple_of(PAGE);
    let offset = boundary - 5000 - to.remote().address as usize;

    let bytes = pattern(5, 10_000);
    let from = rig.region(&bytes, Access::LOCAL);
    let write = Work::write(from.part(0..bytes.len()), to.remote().offset(offset as u64));
    a.pair.post([write]).unwrap();
    rig.one(&mut a.cq);
    let own = block_on(rig.nic.revoke(to)).unwrap();
    assert_eq!(own[offset..][..bytes.len()], bytes);
}

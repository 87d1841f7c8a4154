//! The board on the card that `$CARD` names, which is bound to vfio-pci. Run one test at a time.

use std::{env, fs};

use bluebell::platform::PciAddress;
use bluebell::{Access, Block, ConnectX, MIB, Nic, Rc, Request, Work, block_on};
use bluebell_linux::{Card, Error, Machine, parse_address};

const MEMORY: usize = 96 * MIB;

fn address() -> PciAddress {
    parse_address(&env::var("CARD").expect("$CARD names the card")).unwrap()
}

fn lines_with(file: &str, words: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("/proc/self/{file}")).unwrap();
    Vec::from_iter((text.lines().filter(|line| line.contains(words))).map(String::from))
}

/// What this process holds of the kernel's.
#[derive(Debug, PartialEq)]
struct Held {
    locked_kib: usize,
    mapped_bars: usize,
    files: usize,
}

fn held() -> Held {
    let locked = &lines_with("status", "VmLck:")[0];
    Held {
        locked_kib: locked.split_whitespace().nth(1).unwrap().parse().unwrap(),
        mapped_bars: lines_with("maps", "vfio").len(),
        files: fs::read_dir("/proc/self/fd").unwrap().count(),
    }
}

#[test]
fn opening_and_closing_leak_nothing() {
    let at_first = held();
    let mut card = Card::open(address()).unwrap();
    let memory = card.memory(MEMORY).unwrap();
    // Not of the static memory, and on no page's boundary.
    let outside = || Block::from(&mut vec![0; 3 * 4096].leak()[100..9000]);

    let mut kept = None;
    let mut when_closed = Vec::new();
    for _ in 0..2 {
        let nic = block_on(ConnectX::open(card, memory)).unwrap();
        let domain = block_on(nic.create_domain()).unwrap();
        let register = || block_on(nic.register(&domain, outside(), Access::ALL)).unwrap();
        match &mut kept {
            None => kept = Some(register()),
            Some(region) => block_on(nic.renew(region, &domain)).unwrap(),
        }
        let when_open = held();
        assert!(when_open.locked_kib > 95 << 10 && when_open.mapped_bars > 0);
        let region = register();
        assert!(held().locked_kib > when_open.locked_kib);
        block_on(nic.revoke(region)).unwrap();
        assert_eq!(held(), when_open);

        card = block_on(nic.close()).unwrap();
        when_closed.push(held());
    }
    // Only the region that was kept is still mapped.
    assert!(when_closed[0].locked_kib <= 16);
    assert_eq!(when_closed[0], when_closed[1]);
    drop(card);
    assert_eq!(held(), at_first);
}

#[test]
fn a_card_has_one_owner_and_a_stale_pair_does_not_keep_it() {
    let at_first = held();
    let card = Card::open(address()).unwrap();
    assert!(matches!(Card::open(address()), Err(Error::InUse { .. })));
    let machine = Machine::default();
    let is_ready = || machine.check_ready(&machine.card(address()).unwrap());
    assert!(matches!(is_ready(), Err(Error::InUse { .. })));

    let memory = card.memory(MEMORY).unwrap();
    let nic: Nic<ConnectX<_>> = block_on(Nic::open(card, memory)).unwrap();
    let domain = block_on(nic.create_domain()).unwrap();
    let link = nic.create_link::<_, 64>(Rc, &domain, Request::new().depth(16).inline(8));
    let (mut link, _) = block_on(link).unwrap();
    drop(nic);

    assert_eq!(held(), at_first);
    is_ready().unwrap();
    assert!(link.pair.post([Work::send_inline(b"stale")]).is_err());
    Card::open(address()).unwrap();
}

/// The machine must have 96 MiB of huge pages free, on the card's node.
#[test]
fn memory_is_on_huge_pages_of_the_cards_node() {
    let card = Machine::default().card(address()).unwrap();
    let policy = format!("prefer:{}", card.numa_node.expect("the card has a node"));
    let huge = || {
        lines_with("numa_maps", &policy)
            .into_iter()
            .filter(|it| it.contains(" huge "))
    };
    let before = huge().count();
    Card::open(address()).unwrap().memory(MEMORY).unwrap();
    assert_eq!(huge().count(), before + 1);
}

#[test]
fn more_memory_than_the_machine_has_is_refused() {
    let memory = Card::open(address()).unwrap().memory(1 << 46);
    assert!(
        matches!(memory, Err(Error::TooLittleMemory { .. })),
        "{memory:?}"
    );
}

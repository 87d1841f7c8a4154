//! A test firmware for a machine with two cards. It opens both on one memory, and then closes and
//! reopens each while the other goes on checking data.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::fmt::Display;
use core::future::pending;
use core::net::Ipv4Addr;
use core::pin::pin;

use bluebell::platform::Platform;
use bluebell::{Address, ConnectX, Dma, Family, MIB, Memory, Nic, block_on, race};
use bluebell_firmware::{BoardError, Card, PciFunction, entry, fail, pass, pci_functions};
use bluebell_selftest::{Brief, Observer};

type Driver = ConnectX<PciFunction>;

static MEMORY: Dma<{ 192 * MIB }> = Dma::new();

entry!(main);

fn main() -> ! {
    let memory = or_fail(MEMORY.take());
    let functions = claim_two_cards();
    let free_at_first = memory.free_bytes();
    block_on(async {
        let [first, second] = functions;
        let first = or_fail(ConnectX::open(first, memory).await);
        let second = or_fail(ConnectX::open(second, memory).await);
        let second = reopen_beside(&first, second, memory).await;
        let first = reopen_beside(&second, first, memory).await;
        for nic in [first, second] {
            or_fail(nic.close().await);
        }
    });
    assert_eq!(memory.free_bytes(), free_at_first, "memory was leaked");
    pass()
}

fn claim_two_cards() -> [PciFunction; 2] {
    let mut cards = pci_functions().filter(|function| function.vendor_id == Family::VENDOR_ID);
    [(); 2].map(|()| {
        let card = or_fail(cards.next().ok_or("the machine has fewer than two cards"));
        defmt::info!(
            "{} is {=u16:04x}:{=u16:04x}, of class {=u32:06x}",
            card.address,
            card.vendor_id,
            card.device_id,
            card.class
        );
        let function = or_fail(PciFunction::claim(card.address));
        assert_eq!(function.pci_address(), Some(card.address));
        let again = Card::claim(card.address).err();
        assert_eq!(again, Some(BoardError::Taken(card.address)));
        function
    })
}

/// Checks data on `other`, closes it, opens it and checks data again. All that time `steady` checks
/// data in rounds, always on the same two queue pairs.
async fn reopen_beside(steady: &Nic<Driver>, other: Nic<Driver>, memory: Memory) -> Nic<Driver> {
    let (mut test, mut rounds) = (connect(steady).await, 0u32);
    let mut reopen = pin!(async {
        check_once(&other).await;
        let function = or_fail(other.close().await);
        let other = or_fail(ConnectX::open(function, memory).await);
        check_once(&other).await;
        other
    });
    let other = loop {
        let mut reopened = None;
        let beside = async {
            reopened = Some(reopen.as_mut().await);
            pending().await
        };
        // A round always runs to its end, so that each of its requests is checked.
        race(check_data(&mut test), beside).await;
        rounds += 1;
        if let Some(other) = reopened {
            break other;
        }
    };
    check_data(&mut test).await;
    or_fail(test.finish(&mut Quiet).await);
    defmt::info!(
        "{} was reopened, while {} passed {=u32} rounds of checks",
        other.platform().info().address,
        steady.platform().info().address,
        rounds
    );
    other
}

async fn check_once(nic: &Nic<Driver>) {
    let mut test = connect(nic).await;
    check_data(&mut test).await;
    or_fail(test.finish(&mut Quiet).await);
}

async fn connect(nic: &Nic<Driver>) -> Brief<'_, Driver> {
    let address = Address::new(Ipv4Addr::new(192, 0, 2, 2));
    or_fail(Brief::connect(nic, 1, address, &mut Quiet).await)
}

async fn check_data(test: &mut Brief<'_, Driver>) {
    let loopback = or_fail(test.check_data(&mut Quiet).await);
    or_fail(loopback.ok_or("there is no link, so no data was checked"));
}

fn or_fail<T>(result: Result<T, impl Display>) -> T {
    result.unwrap_or_else(|error| fail(error))
}

struct Quiet;

impl Observer for Quiet {}

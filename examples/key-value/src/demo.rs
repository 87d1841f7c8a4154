//! A server and a client against each other, through the card's own address.

use core::net::Ipv4Addr;
use core::num::NonZeroU16;
use core::time::Duration;

use bluebell::cm::Manager;
use bluebell::net::{Interface, Settings};
use bluebell::{Domain, Driver, Nic, race, yield_now};

use crate::{Client, Entry, Error, Server};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const PORT: u16 = 7000;
const ENTRIES: NonZeroU16 = NonZeroU16::new(64).unwrap();

/// Runs both ends on `nic`, and returns how many keys were put, changed and read back.
pub async fn demonstrate<D: Driver>(nic: &Nic<D>) -> Result<u16, Error> {
    let domain = nic.create_domain().await?;
    let interface = Interface::open(nic, &domain, Settings::new(ADDRESS, 24)).await?;
    interface.wait_for_link(Duration::from_secs(30)).await?;
    let manager = Manager::open(&interface, &domain).await?;

    let mut server = Server::open(&manager, &domain, PORT, ENTRIES).await?;
    let serve = async {
        loop {
            server.serve().await?;
            yield_now().await;
        }
    };
    race(serve, exercise(&manager, &domain)).await?;
    server.close().await?;
    Ok(ENTRIES.get())
}

/// Fills the table, changes every value, and reads them all back.
async fn exercise<D: Driver>(manager: &Manager<'_, D>, domain: &Domain) -> Result<(), Error> {
    let keys = || (0..ENTRIES.get()).map(u16::to_be_bytes);
    let value = |key: [u8; 2], round: u8| [key[1] ^ round; Entry::MOST_VALUE];

    let mut client = Client::connect(manager, domain, (ADDRESS, PORT)).await?;
    for round in [0x55, 0xaa] {
        for key in keys() {
            client.put(&key, &value(key, round)).await?;
        }
        for key in keys() {
            let expected = Entry::new(&key, &value(key, round))?;
            assert_eq!(client.get(&key).await?, Some(expected));
        }
    }
    assert_eq!(client.put(b"one more", b"").await, Err(Error::Full));
    assert_eq!(client.get(b"one more").await?, None);
    client.close().await
}

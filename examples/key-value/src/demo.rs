//! A server and its clients against each other, through the card's own address.

use core::net::Ipv4Addr;
use core::num::NonZeroU16;
use core::time::Duration;

use bluebell::cm::Manager;
use bluebell::net::{Interface, Settings};
use bluebell::{Driver, Either, Nic, join_array, select};

use crate::{Client, Entry, Error, Store, serve};

/// The keys that [`run`] puts, which is what its store must have room for.
pub const KEYS: NonZeroU16 = NonZeroU16::new(64).unwrap();
const CLIENTS: usize = 8;
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// Fills the table, resets the card, and changes every value. Another core must poll the store.
pub async fn run<D: Driver>(nic: Nic<D>, store: &Store<D>) -> Result<(), Error> {
    change(&nic, store, None, 0x55).await?;
    change(&store.reset_card(nic).await?, store, Some(0x55), 0xaa).await
}

async fn change<D: Driver>(
    nic: &Nic<D>,
    store: &Store<D>,
    old: Option<u8>,
    new: u8,
) -> Result<(), Error> {
    let domain = &nic.create_domain().await?;
    let interface = Interface::open(nic, domain, Settings::new(ADDRESS, 24)).await?;
    interface.wait_for_link(Duration::from_secs(30)).await?;
    let manager = &Manager::open(&interface, domain).await?;

    let visit = async |first: usize| {
        let mut client = Client::connect(manager, domain, ADDRESS).await?;
        for key in (first as u16..KEYS.get()).step_by(CLIENTS) {
            let key = key.to_be_bytes();
            let entry = |round| Entry::new(&key, &[key[1] ^ round; Entry::MOST_VALUE]);
            assert_eq!(client.get(&key).await?, old.map(entry).transpose()?);
            client.put(&key, entry(new)?.value()).await?;
            assert_eq!(client.get(&key).await?, Some(entry(new)?));
        }
        client.close().await
    };
    let clients = join_array::<_, CLIENTS>(core::array::from_fn(visit));
    match select(serve(manager, store), clients).await {
        Either::First(Err(error)) => Err(error),
        Either::Second(outcomes) => outcomes.into_iter().collect(),
    }
}

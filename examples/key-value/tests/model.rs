//! The service between two modelled cards, of each family.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::pin::Pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bluebell::cm::{Failure, Manager, Offer, Reason};
use bluebell::net::{Interface, Settings};
use bluebell::{Access, ConnectX, Domain, Either, MIB, Nic, Rc, Request, Status, Work, block_on};
use bluebell::{join, join_array, race, select, sleep, yield_now};
use bluebell_sim::{Board, Fault, Lan, Profile};
use key_value::{Client, Entry, Error, HELLO, Layout, MOST_CLIENTS, PORT, Store, serve};

type Card = ConnectX<Board>;
type Outcome<T = ()> = Result<T, Error>;
type Server<'a> = Pin<Box<dyn Future<Output = Error> + 'a>>;

const PROFILES: [&str; 2] = ["connectx3-pro", "connectx5"];
const NEAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const FAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

#[derive(Clone, Copy)]
struct Host<'a>(&'a Manager<'a, Card>, &'a Domain);

impl<'a> Host<'a> {
    async fn client(self) -> Outcome<Client<'a, Card>> {
        Client::connect(self.0, self.1, FAR).await
    }
}

fn open(board: Board) -> Outcome<Nic<Card>> {
    Ok(block_on(Nic::open(
        board,
        bluebell_sim::memory(128 * MIB)?,
    ))?)
}

async fn on_host(
    nic: &Nic<Card>,
    ip: Ipv4Addr,
    work: impl AsyncFnOnce(Host) -> Outcome,
) -> Outcome {
    let domain = nic.create_domain().await?;
    let interface = Interface::open(nic, &domain, Settings::new(ip, 24)).await?;
    work(Host(&Manager::open(&interface, &domain).await?, &domain)).await
}

/// Runs a test with a client's host, a server's host, and a server whose cores share this thread.
fn run(entries: u16, test: impl AsyncFn(Host, Host, Server) -> Outcome) -> Outcome {
    for profile in PROFILES {
        let (lan, profile) = (Lan::new(), Profile::load(profile).unwrap());
        let (near, far) = (open(lan.add(&profile).1)?, open(lan.add(&profile).1)?);
        let store = &block_on(Store::new(&far, entries.try_into().unwrap()))?;
        let test = async |near: Host<'_>, far: Host<'_>| {
            let second = async {
                loop {
                    store.poll(1);
                    yield_now().await;
                }
            };
            let server = async { race(serve(far.0, store), second).await.unwrap_err() };
            test(near, far, Box::pin(server)).await
        };
        lan.run(on_host(&near, NEAR, async |near| {
            on_host(&far, FAR, async |far| test(near, far).await).await
        }))?;
        assert_eq!(lan.violations(), []);
    }
    Ok(())
}

async fn serving<T>(server: &mut Server<'_>, work: impl Future<Output = T>) -> T {
    race(async { panic!("{}", server.await) }, work).await
}

#[test]
fn a_crowd_is_served_on_two_cores_across_a_card_failure() -> Outcome {
    for profile in PROFILES {
        let (lan, profile) = (Lan::new(), Profile::load(profile).unwrap());
        let ((sim, board), near) = (lan.add(&profile), open(lan.add(&profile).1)?);
        let far = open(board)?;
        let store = Arc::new(block_on(Store::new(&far, 256.try_into().unwrap()))?);
        let second = Arc::downgrade(&store);
        let second = thread::spawn(move || {
            while let Some(store) = second.upgrade() {
                store.poll(1);
                thread::yield_now();
            }
        });
        lan.set_real_time(true);

        let server = async {
            let life = async |host: Host<'_>| match serve(host.0, &store).await? {};
            on_host(&far, FAR, life).await.expect_err("the card fails");
            on_host(&store.reset_card(far).await?, FAR, life).await
        };
        let clients = on_host(&near, NEAR, async |near| {
            change_all(near, None, 1).await?;
            sim.card().inject(Fault::Dead);
            change_all(near, Some(1), 2).await
        });
        let outcome = lan.run(select(server, clients));
        assert_eq!(outcome, Either::Second(Ok(())));
        assert_eq!(lan.violations(), []);
        drop(store);
        second.join().unwrap();
    }
    Ok(())
}

/// Takes every seat, so that half of the puts need the second core.
async fn change_all(near: Host<'_>, old: Option<u8>, new: u8) -> Outcome {
    let clients = join_array([(); MOST_CLIENTS].map(|()| Box::pin(near.client()))).await;
    let mut clients = Result::<Vec<_>, _>::from_iter(clients)?
        .into_iter()
        .zip(0..);
    let visits = [(); MOST_CLIENTS].map(|()| {
        let (mut client, key) = clients.next().unwrap();
        Box::pin(async move {
            let entry = |round| Entry::new(&[key], &[key, round]).unwrap();
            assert_eq!(client.get(&[key]).await?, old.map(entry));
            client.put(&[key], &[key, new]).await?;
            assert_eq!(client.get(&[key]).await?, Some(entry(new)));
            Ok(client)
        })
    });
    let _seated = Outcome::<Vec<_>>::from_iter(join_array(visits).await)?;
    assert_refused(near.client().await.err(), b"too many clients");
    Ok(())
}

fn assert_refused(error: Option<Error>, words: &[u8]) {
    let Some(Error::Rdma(Failure::Rejected(why))) = error else {
        panic!("{error:?}");
    };
    assert_eq!(why.cause(), Reason::ConsumerReject);
    assert!(why.private_data().starts_with(words));
}

#[test]
fn a_stopped_server_answers_gets_and_no_puts() -> Outcome {
    run(8, async |near, _, mut server| {
        let mut reader = serving(&mut server, near.client()).await?;
        let mut writer = serving(&mut server, near.client()).await?;
        serving(&mut server, writer.put(b"colour", b"a shade of red")).await?;
        serving(&mut server, writer.put(b"colour", b"blue")).await?;
        assert_eq!(reader.get(b"colour").await?.unwrap().value(), b"blue");
        assert_eq!(reader.get(b"color").await?, None);

        let late = writer.put(b"k", b"v").await;
        assert!(matches!(
            late,
            Err(Error::Rdma(Failure::Local(bluebell::Error::Timeout { .. })))
        ));
        assert_eq!(writer.get(b"k").await, Err(Error::Abandoned));
        serving(&mut server, writer.close()).await
    })
}

#[test]
fn limits_are_named() -> Outcome {
    run(5, async |near, _, mut server| {
        let mut client = serving(&mut server, near.client()).await?;
        assert_eq!(client.get(b"").await, Err(Error::KeyLength(0)));
        assert_eq!(client.put(&[0; 23], b"").await, Err(Error::KeyLength(23)));
        let too_long = client.put(b"k", &[0; 97]).await;
        assert_eq!(too_long, Err(Error::ValueLength(97)));
        for key in 0..5 {
            serving(&mut server, client.put(&[key; 22], &[!key; 96])).await?;
        }
        let sixth = serving(&mut server, client.put(b"sixth", b"")).await;
        assert_eq!(sixth, Err(Error::Full));
        assert_eq!(client.get(b"sixth").await?, None);
        for key in 0..5 {
            assert_eq!(client.get(&[key; 22]).await?.unwrap().value(), [!key; 96]);
        }
        Ok(())
    })
}

/// The model's READs are never torn, so this stands in for a server that stops in mid-put.
#[test]
fn a_torn_entry_is_read_again_and_never_returned() -> Outcome {
    run(1, async |near, Host(far, domain), _| {
        let (old, new) = (Entry::new(b"k", &[1; 96])?, Entry::new(b"k", &[2; 96])?);
        let (nic, block) = (far.nic(), far.nic().memory().block(Entry::BYTES)?);
        let mut table = nic.register(domain, block, Access::READ).await?;
        table.write(0, old.as_bytes())?;
        table.write(0, &new.as_bytes()[..64])?;

        let (start, entries) = (table.remote(), NonZeroU16::MIN);
        let reply = Layout { start, entries }.to_bytes();
        let (mut link, _) = nic.create_link::<_, 0>(Rc, domain, Request::new()).await?;
        let accept = async {
            // It is late too, so the client is rejected at first.
            for _ in 0..20 {
                far.poll()?;
                sleep(nic, Duration::from_millis(10)).await;
            }
            let listener = far.listen(PORT)?;
            loop {
                far.poll()?;
                match listener.incoming() {
                    Some(it) => break it.accept(&mut link.pair, Offer::new(&reply)).await,
                    None => yield_now().await,
                }
            }
        };
        let (session, client) = join(accept, near.client()).await;
        let (_session, mut client) = (session?, client?);
        assert_eq!(client.get(b"k").await, Err(Error::Torn));

        let finish_the_put = async {
            sleep(nic, Duration::from_millis(2)).await;
            table.write(0, new.as_bytes())
        };
        let ended = join(client.get(b"k"), finish_the_put).await;
        assert_eq!(ended, (Ok(Some(new)), Ok(())));
        Ok(())
    })
}

#[test]
fn a_stranger_is_told_why_and_a_client_cannot_write_the_table() -> Outcome {
    run(1, async |near @ Host(manager, domain), _, mut server| {
        let mut client = serving(&mut server, near.client()).await?;
        serving(&mut server, client.put(b"k", b"kept")).await?;

        let (nic, request) = (manager.nic(), Request::new().depth(16).inline(8));
        let (mut link, _) = nic.create_link::<_, 0>(Rc, domain, request).await?;
        let stranger = manager.connect(&mut link.pair, (FAR, PORT), Offer::new(b"key-value 10"));
        let refusal = serving(&mut server, stranger).await.err();
        assert_refused(refusal.map(Error::from), b"unknown protocol");

        let connect = manager.connect(&mut link.pair, (FAR, PORT), Offer::new(HELLO));
        let (_session, reply) = serving(&mut server, connect).await?;
        let table = Layout::parse(&reply).unwrap().start;
        link.pair.post([Work::write_inline(&[0xff; 8], table)])?;
        let mut status = Status::Success;
        while link.cq.poll(|done| status = done.status())? == 0 {
            yield_now().await;
        }
        assert!([Status::RemoteAccess, Status::RemoteInvalidRequest].contains(&status));
        assert_eq!(client.get(b"k").await?.unwrap().value(), b"kept");
        serving(&mut server, client.put(b"k", b"still served")).await
    })
}

#[test]
fn clients_that_leave_free_their_seats_and_their_memory() -> Outcome {
    run(1, async |near, far, mut server| {
        let free = || [near, far].map(|host| host.0.nic().memory().free_bytes());
        let settle = || sleep(near.0.nic(), Duration::from_secs(1));
        serving(&mut server, settle()).await;
        let before = free();
        for round in 0..=MOST_CLIENTS as u8 {
            let mut client = serving(&mut server, near.client()).await?;
            serving(&mut server, client.put(b"k", &[round])).await?;
            serving(&mut server, client.close()).await?;
        }
        serving(&mut server, settle()).await;
        assert_eq!(free(), before);

        let mut last = serving(&mut server, near.client()).await?;
        drop(server);
        far.0.poll()?;
        assert_eq!(last.get(b"k").await, Err(Failure::Disconnected.into()));
        Ok(())
    })
}

//! The service and a client, each on a modelled card. No QEMU is needed.

use std::error::Error;
use std::net::Ipv4Addr;

use bluebell::cm::{Manager, Offer};
use bluebell::net::{Interface, Settings};
use bluebell::{ConnectX, Domain, MIB, Rc, Recv, Request, Work, race, yield_now};
use bluebell_sim::{Board, Lan, Profile};
use my_service::{MESSAGE, PORT, serve};

type Card = ConnectX<Board>;
type Outcome = Result<(), Box<dyn Error>>;

const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

#[test]
fn messages_come_back_though_frames_are_lost() -> Outcome {
    for profile in ["connectx3-pro", "connectx5"] {
        let (lan, profile) = (Lan::new(), Profile::load(profile)?);
        let [(_, far), (_, near)] = [lan.add(&profile), lan.add(&profile)];
        lan.lose(2.0, 1);
        let server = on_host(far, SERVER, async |manager, domain| {
            match serve(manager, domain).await? {}
        });
        lan.run(race(server, on_host(near, CLIENT, exchange)))?;
        // The model records each rule of the card that was broken.
        assert_eq!(lan.violations(), []);
    }
    Ok(())
}

async fn exchange(manager: &Manager<'_, Card>, domain: &Domain) -> Outcome {
    let (nic, request) = (manager.nic(), Request::new().depth(16));
    let mut buffers = nic.memory().buffers::<MESSAGE>(2)?;
    let (mut link, _) = nic.create_link(Rc, domain, request).await?;
    let connect = manager.connect(&mut link.pair, (SERVER, PORT), Offer::new(&[]));
    let (session, _) = connect.await?;

    for len in (0..=MESSAGE).step_by(128) {
        let text = Vec::from_iter((0..len).map(|at| (at + len / 128) as u8));
        let mut message = buffers.get().expect("the last one has come back");
        message[..len].copy_from_slice(&text);
        let (pair, mut ended) = (&mut link.pair, Vec::new());
        (pair.post_recv(buffers.get().map(Recv::new))).map_err(|it| it.cause())?;
        (pair.post([Work::send(message.part(0..len))])).map_err(|it| it.cause())?;
        while ended.len() < 2 {
            manager.poll()?;
            link.cq.poll(|done| ended.push(done))?;
            yield_now().await;
        }
        // A send's completion has no length, so the longest is the echo, and each holds the text.
        assert_eq!(ended.iter().map(|done| done.bytes()).max(), Some(len));
        for done in ended {
            done.check()?;
            assert_eq!(done.into_buffer().expect("it held one")[..len], text);
        }
    }
    Ok(session.disconnect().await?)
}

/// Opens a card as the firmware does, and runs `work` on it.
async fn on_host(
    board: Board,
    address: Ipv4Addr,
    work: impl AsyncFnOnce(&Manager<'_, Card>, &Domain) -> Outcome,
) -> Outcome {
    let nic = ConnectX::open(board, bluebell_sim::memory(96 * MIB)?).await?;
    let domain = nic.create_domain().await?;
    let interface = Interface::open(&nic, &domain, Settings::new(address, 24)).await?;
    let manager = Manager::open(&interface, &domain).await?;
    work(&manager, &domain).await
}

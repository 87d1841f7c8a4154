//! What the driver of both families must pass on to each. The appliance's tests run the rest through it.

use std::net::Ipv4Addr;

use bluebell::{
    Access, Address, ConnectX, Connection, Error, MIB, Nic, Rc, Request, Work, block_on,
};
use bluebell_sim::{Board, Profile, Sim};

/// Writes to a region through a pair that is connected to itself, and returns the region's bytes.
async fn write_by_blueflame(nic: &Nic<ConnectX<Board>>) -> Result<[u8; 4], Error> {
    let domain = nic.create_domain().await?;
    let source = nic
        .add_address(Address::new(Ipv4Addr::new(192, 0, 2, 1)))
        .await?;
    let region = nic
        .register(&domain, nic.memory().block(4)?, Access::WRITE)
        .await?;
    let request = Request::new().depth(16).inline(4).blueflame();
    let (mut link, _) = nic.create_link::<_, 64>(Rc, &domain, request).await?;
    assert!(link.pair.has_blueflame());
    let itself = Connection::new(
        source.route(source.gid(), source.mac())?,
        link.pair.endpoint(),
    );
    nic.connect(&mut link.pair, itself).await?;

    link.pair
        .post([Work::write_inline(b"fast", region.remote())])?;
    assert_eq!(link.cq.poll(|done| assert!(done.is_ok()))?, 1);
    let mut bytes = [0; 4];
    region.read(0, &mut bytes).map(|()| bytes)
}

#[test]
fn a_request_for_blueflame_reaches_either_family() {
    for device in ["connectx3-pro", "connectx5"] {
        let (sim, board) = Sim::new(&Profile::load(device).unwrap()).unwrap();
        let nic = block_on(ConnectX::open(
            board,
            bluebell_sim::memory(96 * MIB).unwrap(),
        ))
        .unwrap();
        assert_eq!(block_on(write_by_blueflame(&nic)), Ok(*b"fast"));

        let usage = sim.card().usage();
        let copies = usage.iter().filter(|(name, _)| name.contains("blueflame"));
        assert_eq!(
            copies.map(|(_, tally)| tally.uses()).sum::<u64>(),
            1,
            "{device}"
        );
        assert!(sim.card().violations().is_empty(), "{device}");
    }
}

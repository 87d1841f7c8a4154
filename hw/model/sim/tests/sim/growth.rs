//! The model's work for one pair does not grow with the number of others.

use std::net::Ipv4Addr;
use std::time::Duration;

use bluebell::{
    Address, ConnectX, Connection, Link, MIB, Nic, Rc, Recv, Request, Status, Work, block_on,
};
use bluebell_sim::{Board, Profile, Sim};

/// The model's visits to pairs in one pair's whole life, beside idle, waiting and failed ones.
fn visits_beside(device: &str, others: usize) -> u64 {
    let (sim, board) = Sim::new(&Profile::load(device).unwrap()).unwrap();
    let memory = bluebell_sim::memory(160 * MIB).unwrap();
    let nic = block_on(Nic::<ConnectX<Board>>::open(board, memory)).unwrap();
    let domain = block_on(nic.create_domain()).unwrap();
    let source = block_on(nic.add_address(Address::new(Ipv4Addr::new(192, 0, 2, 1)))).unwrap();
    let route = source.route(source.gid(), source.mac()).unwrap();
    let connected = |terms: &dyn Fn(Connection) -> Connection| -> Link<_, Rc, 64> {
        let request = Request::new().depth(1).recv_depth(1).inline(16);
        let (mut link, _) = block_on(nic.create_link(Rc, &domain, request)).unwrap();
        let to_itself = Connection::new(route, link.pair.endpoint());
        block_on(nic.connect(&mut link.pair, terms(to_itself))).unwrap();
        link
    };
    let mut links = Vec::from_iter(
        (0..others).map(|_| connected(&|terms| terms.ack_timeout(Duration::from_secs(3600)))),
    );
    for [_idle, waiting, failed] in links.as_chunks_mut().0 {
        sim.card().inject(bluebell_sim::Fault::DropFrames(1));
        waiting.pair.post([Work::send_inline(b"lost")]).unwrap();
        block_on(nic.flush(&mut failed.pair)).unwrap();
    }

    let before = sim.card().counts().qp_visits;
    let (mut link, mut pool) = (connected(&|terms| terms), memory.buffers(1).unwrap());
    // The receive comes late, so a timer has to send the message again.
    link.pair.post([Work::send_inline(b"x")]).unwrap();
    link.pair.post_recv(pool.get().map(Recv::new)).unwrap();
    sim.advance(Duration::from_millis(10));
    let polled = link
        .cq
        .poll(|done| assert_eq!(done.status(), Status::Success));
    assert_eq!(polled, Ok(2));
    block_on(nic.destroy_link(link, drop)).unwrap();
    assert_eq!(sim.card().violations(), []);
    sim.card().counts().qp_visits - before
}

#[test]
fn a_pairs_life_takes_as_many_visits_beside_twice_the_pairs() {
    for device in ["connectx3-pro", "connectx5"] {
        let [few, many] = [390, 880].map(|others| visits_beside(device, others));
        assert!(
            few > 0 && many <= few + few / 10,
            "{device}: {few} and then {many}"
        );
    }
}

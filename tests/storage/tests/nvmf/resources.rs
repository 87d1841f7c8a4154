//! What a queue takes, what happens when that is short, and that it all comes back.

use std::time::Duration;

use bluebell::{Request, nvmf};

use crate::capsule::{Command, range_list, reject};
use crate::queue::{Failure, Queue};
use crate::world::*;

const DEEP: nvmf::Settings = SETTINGS.request(Request::new().depth(4096));
const NO_RESOURCES: Option<Failure> = Some(Failure::Rejected(reject::NO_RESOURCES));

#[test]
fn the_target_takes_no_more_than_queue_memory_says() {
    for connections in [2, 5] {
        let settings = (DEEP.connections(connections)).connections_per_host(connections);
        on_both(STAGED, settings, |world| {
            let figures = nvmf::queue_memory(world.panel.limits.get().unwrap(), &settings);
            let open = |_| Queue::open((&world.host, TARGET), (1, 128), 4096);
            let queues = Vec::from_iter((0..connections).map(|it| world.run(open(it)).unwrap()));
            let taken = world.panel.free_at_start.get() - world.memory.free_bytes();
            let promised = figures.unwrap().requested as usize * queues.len();
            assert!(taken <= promised, "{taken} of {promised}");
            assert!(taken > promised / 10 * 9, "{taken} of {promised}");
            assert_eq!(world.open_from(&world.host, 0).err(), NO_RESOURCES);
        });
    }
}

#[test]
fn a_pair_is_halved_to_the_memory_that_is_left() {
    let settings = DEEP.connections(2).connections_per_host(2);
    on_both(STAGED, settings, |world| {
        let figures = nvmf::queue_memory(world.panel.limits.get().unwrap(), &settings).unwrap();
        let (holdings, controller) = (world.holdings(), world.attach(ALICE));
        let mut hoard = Vec::from_iter(std::iter::from_fn(|| world.memory.block(4096).ok()));
        let opening = || world.run(controller.open_queue(1, 128, 4096));
        let short = world.holdings();
        assert_eq!((opening().err(), world.holdings()), (NO_RESOURCES, short));

        assert!(figures.least + (128 << 10) < figures.requested);
        hoard.truncate(hoard.len() - (figures.least as usize).div_ceil(4096));
        let mut io = opening().unwrap();
        // Its send queue is now far shorter than these need.
        for block in 0..127 {
            let command = Command::read(1, block, 1).keyed(io.connection.at(0), 512);
            world.submit(&mut io, command);
        }
        (0..127).for_each(|_| assert_eq!(world.answer(&mut io).status, 0));
        drop((io, controller, hoard));
        world.until_it_holds(holdings);
    });
}

#[test]
fn a_card_that_refuses_gets_a_smaller_pair_or_a_reject() {
    on_any_cores(STAGED, DEEP.connections(8), |world| {
        let holdings = world.holdings();
        for fault in ["refuse-over=8", "max-qps=1", "fail-command=any:0x01"] {
            world.inject(fault);
            assert_eq!(
                world.open_from(&world.host, 0).err(),
                NO_RESOURCES,
                "{fault}"
            );
            assert_eq!(world.holdings(), holdings);
            world.sim.card().clear_faults();
        }
        world.inject("fail-command=RTR2RTS_QP:0x03");
        assert!(world.open_from(&world.host, 0).is_err());
        world.until_it_holds(holdings);

        world.inject("refuse-over=64");
        let (_controller, mut io) = world.start(ALICE);
        world.write(&mut io, 1, 0, &[1; 4096]);
    });
}

#[test]
fn a_host_that_takes_all_it_may_leaves_room_and_gets_its_own_back() {
    on_both(STAGED, SETTINGS.connections(12), |world| {
        let fill = |station, caller| {
            let mut controller = world.attach_from(station, caller)?;
            let count = world.run(controller.ask_for_queues(64))? as u16;
            let open = |id| world.run(controller.open_queue(id, 32, 4096));
            let mut queues = (1..=count).map(open).collect::<Result<Vec<_>, _>>()?;
            queues.push(controller.admin);
            Ok::<_, Failure>(queues)
        };
        let mut stale = fill(&world.host, ALICE).unwrap();
        assert_eq!(stale.len(), 5);
        // One is left for discovery.
        let last = world.open(0);
        assert_eq!(world.open_from(&world.host, 0).err(), NO_RESOURCES);
        let _others = fill(world.neighbour(), BOB).unwrap();
        drop(last);

        // The target still believes in the old queues when the host reconnects, as Linux does again
        // and again.
        world.settle();
        stale.iter_mut().for_each(|it| it.connection.vanish());
        let again = fill(&world.host, ALICE).or_else(|_| {
            world.doze(Duration::from_secs(10));
            fill(&world.host, ALICE)
        });
        assert_eq!(again.unwrap().len(), 5);
    });
}

#[test]
fn controllers_that_come_and_go_at_any_moment_leave_nothing_behind() {
    on_any_cores(STAGED, SETTINGS.connections(8), |world| {
        let holdings = world.holdings();
        for round in 0..66 {
            let (mut controller, mut io) = world.start(ALICE);
            let mut half_made = world.open(2);
            let list = range_list(&[(0, 8), (16, 8), (32, 8)]);
            let deallocate = io.with_data(Command::deallocate(1, 3), &list);
            let write = Command::write(1, round, 16).keyed(io.connection.at(0), 8192);
            let health = controller
                .admin
                .with_data(Command::get_log(2, 0, 512), &[0; 512]);
            for command in [Command::request_event(), health] {
                world.submit(&mut controller.admin, command);
            }
            for command in [deallocate, write, Command::flush(u32::MAX)] {
                world.submit(&mut io, command);
            }
            let data = ALICE.connect_data(controller.id);
            let connect = half_made.with_data(Command::connect(2, 32, 0), &data);
            world.submit(&mut half_made, connect);
            (0..round % 11).for_each(|_| world.turn());
            if round % 2 == 0 {
                drop(controller);
            }
        }
        world.until_it_holds(holdings);
        assert_eq!(world.medium(1).reserved(), 0);
    });
}

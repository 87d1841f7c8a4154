//! Boards differ from each other, and a seeded one repeats.

use std::collections::BTreeSet;
use std::thread;

use bluebell::platform::Platform;
use bluebell::{Access, ConnectX, MIB, Nic, block_on};
use bluebell_sim::{Board, Profile, Sim};

fn board(device: &str) -> Board {
    Sim::new(&Profile::load(device).unwrap()).unwrap().1
}

#[test]
fn a_second_board_on_the_same_memory_gives_a_region_another_name() {
    for device in ["connectx3-pro", "connectx5"] {
        let memory = bluebell_sim::memory(64 * MIB).unwrap();
        let [old, new] = [(); 2].map(|()| {
            let nic = block_on(Nic::<ConnectX<Board>>::open(board(device), memory)).unwrap();
            let (domain, block) = (block_on(nic.create_domain()), memory.block(64));
            let region = block_on(nic.register(&domain.unwrap(), block.unwrap(), Access::WRITE));
            let remote = region.unwrap().remote();
            block_on(nic.close()).unwrap();
            remote
        });
        assert_ne!(old, new, "{device}");
    }
}

#[test]
fn boards_differ_between_threads_whatever_those_are_called() {
    let builders = [None, None, Some("twin"), Some("twin"), Some("other")].map(|name| {
        name.into_iter()
            .fold(thread::Builder::new(), |it, name| it.name(name.into()))
    });
    let threads = builders.map(|builder| builder.spawn(|| board("connectx5").entropy()).unwrap());
    let drawn = BTreeSet::from(threads.map(|thread| thread.join().unwrap()));
    assert_eq!(drawn.len(), 5);
}

#[test]
fn a_seed_alone_decides_a_seeded_board() {
    let draw = |seed| board("connectx5").with_seed(seed).entropy();
    let elsewhere = thread::spawn(move || draw(7)).join().unwrap();
    assert_eq!(draw(7), elsewhere);
    assert_ne!(draw(8), elsewhere);
}

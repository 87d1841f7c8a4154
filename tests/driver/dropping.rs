//! Whatever is dropped, its buffers and lists find their way back to their pools.

use std::collections::HashSet;
use std::thread;

use bluebell::{
    Access, Buffer, CqRequest, Error, MIB, Pool, PostError, Rc, Recv, Returned, Work, block_on,
};

use crate::rig::{EXACT, N, Rig, SMALL, message};

/// Takes every buffer out, to show that each is really there, and only once.
fn assert_whole(pool: &mut Pool<Buffer<N>>) {
    assert_eq!(pool.available(), pool.capacity());
    let all = Vec::from_iter(std::iter::from_fn(|| pool.get()));
    let addresses = HashSet::<_>::from_iter(all.iter().map(|buffer| buffer.as_ptr()));
    assert_eq!([all.len(), addresses.len()], [pool.capacity(); 2]);
}

#[test]
fn a_question_mark_on_a_full_queue_and_dropped_completions_lose_nothing() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL.depth(EXACT));
    let to = rig.region(&[0; N], Access::WRITE);
    let mut pool = rig.nic.memory().buffers::<N>(100).unwrap();
    let mut post = || -> Result<(), Error> {
        let buffers = Vec::from_iter(std::iter::from_fn(|| pool.get())).into_iter();
        a.pair
            .post(buffers.map(|buffer| Work::write(buffer, to.remote())))?;
        Ok(())
    };
    assert!(matches!(post(), Err(Error::Post(PostError::Full { .. }))));
    assert_eq!(pool.available(), 100 - EXACT as usize);
    drop(rig.reap_ok(&mut a.cq, EXACT as usize));
    assert_whole(&mut pool);
}

#[test]
fn every_holder_of_a_buffer_gives_it_back() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL.blueflame());
    let mut pool = rig.nic.memory().buffers::<N>(7).unwrap();
    let mut lists = rig.nic.memory().lists::<N>(2, 1).unwrap();
    let mut get = || pool.get().unwrap();
    let [mut alone, mut posted] = [(); 2].map(|()| lists.get().unwrap());
    alone.push(get()).unwrap();
    posted.push(get()).unwrap();
    let holders = (
        alone.push(get()),
        alone,
        Work::<Rc, N>::send(posted),
        get(),
        get().part(1..2),
        Recv::new(get()),
        a.pair.post([Work::send(get().part(0..N + 1))]).unwrap_err(),
    );
    assert_eq!((pool.available(), lists.available()), (0, 0));
    drop(holders);
    assert_whole(&mut pool);
    assert!(
        [(); 2]
            .map(|()| lists.get().unwrap())
            .iter()
            .all(|list| list.is_empty())
    );
}

#[test]
fn buffers_come_back_from_other_cores_while_their_pool_is_in_use() {
    let memory = bluebell_sim::memory(MIB).unwrap();
    let mut pools = [(); 3].map(|()| memory.buffers::<N>(8).unwrap());
    thread::scope(|scope| {
        let droppers = [(); 2].map(|()| {
            let (sender, buffers) = std::sync::mpsc::channel::<(Buffer<N>, u8)>();
            scope.spawn(|| {
                for (buffer, mark) in buffers {
                    assert_eq!(*buffer, [mark; N], "it had two owners");
                }
            });
            sender
        });
        for turn in 0..30_000 {
            let pool = &mut pools[turn % 3];
            let Some(mut buffer) = pool.get() else {
                thread::yield_now();
                continue;
            };
            buffer.fill(turn as u8);
            match droppers.get(turn % 4) {
                Some(dropper) => dropper.send((buffer, turn as u8)).unwrap(),
                None => pool.put(buffer).unwrap(),
            }
        }
    });
    pools.iter_mut().for_each(assert_whole);
}

#[test]
fn a_dropped_pool_is_freed_with_its_last_item() {
    let memory = bluebell_sim::memory(MIB).unwrap();
    let free = memory.free_bytes();
    let mut pool = memory.buffers::<N>(4).unwrap();
    let [early, late, mut last] = [(); 3].map(|()| pool.get().unwrap());
    drop((early, pool, late));
    last.fill(1);
    assert!(memory.free_bytes() < free);
    drop(last);
    assert_eq!(memory.free_bytes(), free);
}

#[test]
fn what_dropped_queues_held_comes_back_once_the_card_is_closed() {
    let rig = Rig::new();
    let mut pool = rig.nic.memory().buffers::<N>(3).unwrap();
    let (mut a, kept) = rig.connected(Rc, SMALL);
    let cq = block_on(rig.nic.create_cq::<N>(CqRequest::new(15))).unwrap();
    let mut srq = block_on(rig.nic.create_srq(&rig.domain, &cq, 4, 1)).unwrap();
    a.pair.post_recv(pool.get().map(Recv::new)).unwrap();
    a.pair.post(pool.get().map(Work::send)).unwrap();
    srq.post_recv(pool.get().map(Recv::new)).unwrap();
    drop((a, cq, srq));
    assert_eq!(pool.available(), 0, "the card still has them");
    block_on(rig.nic.close()).unwrap();
    assert_whole(&mut pool);
    drop(kept);
}

#[test]
fn a_list_that_is_put_back_full_carries_nothing_to_the_next_peer() {
    let rig = Rig::new();
    let mut buffers = rig.nic.memory().buffers::<N>(1).unwrap();
    let mut lists = rig.nic.memory().lists::<N>(1, 2).unwrap();
    for text in [&b"private bytes"[..], b"hello"] {
        let (mut a, mut b) = rig.connected(Rc, SMALL.send_sge(2));
        b.pair.post_recv([Recv::new(rig.buffer(&[]))]).unwrap();
        let (mut list, mut buffer) = (lists.get().unwrap(), buffers.get().unwrap());
        buffer[..text.len()].copy_from_slice(text);
        list.push(buffer.part(0..text.len())).unwrap();
        a.pair.post([Work::send(list)]).unwrap();
        let Returned::List(list) = rig.one(&mut a.cq).into_memory() else {
            panic!("the list comes back")
        };
        lists.put(list).unwrap();
        assert_eq!(message(rig.one(&mut b.cq)), text);
    }
}

#[test]
fn a_list_that_is_put_back_or_dropped_no_longer_names_its_region() {
    let rig = Rig::new();
    let region = rig.region(&[0; 8], Access::WRITE);
    let mut lists = rig.nic.memory().lists::<N>(2, 1).unwrap();
    let [put_back, dropped] = [(); 2].map(|()| {
        let mut list = lists.get().unwrap();
        list.push(region.part(0..8)).unwrap();
        list
    });
    lists.put(put_back).unwrap();
    drop(dropped);
    block_on(rig.nic.revoke(region)).unwrap();
}

//! A post on another core while the card is closed, and perhaps opened again.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bluebell::platform::{
    Bar, Barrier, BusAddress, Caching, Platform, PlatformError, Registers, Reset,
};
use bluebell::{
    Buffer, CqError, CqRequest, Link, MIB, Nic, PostError, Rc, Recv, Status, Work, block_on,
};
use bluebell_sim::{Board, Sim};

use crate::family::CardOn;
use crate::rig::{IP, N, Rig, SMALL, profile};

type Batch = Box<dyn Iterator<Item = Buffer<N>> + Send>;

/// Has another core `post` three buffers, and closes and opens the card before it takes the second.
/// Returns how the post ended, and the doorbells that it rang.
fn straddle(
    rig: Rig,
    post: impl FnOnce(Batch) -> Result<(), PostError> + Send,
    after_close: impl FnOnce(),
) -> (Result<(), PostError>, u64) {
    let memory = rig.nic.memory();
    let mut pool = memory.buffers::<N>(3).unwrap();
    let ((begun, has_begun), (go, may_go)) = (channel(), channel());
    let buffers = [(); 3].map(|()| pool.get().unwrap());
    let batch = buffers.into_iter().enumerate().map(move |(at, buffer)| {
        if at == 1 {
            begun.send(()).unwrap();
            may_go.recv().unwrap()
        }
        buffer
    });
    let outcome = thread::scope(|scope| {
        let poster = scope.spawn(|| post(Box::new(batch)));
        has_begun.recv().unwrap();
        let board = block_on(rig.nic.close()).unwrap();
        after_close();
        let rig = Rig::open(rig._judge, board, memory, IP);
        let _new = rig.connected(Rc, SMALL);
        let before = rig.counts().doorbells;
        go.send(()).unwrap();
        (poster.join().unwrap(), rig.counts().doorbells - before)
    });
    assert_eq!(pool.available(), 3);
    outcome
}

#[test]
fn sends_that_straddle_a_close_fail_and_neither_ring_the_new_card_nor_are_lost() {
    let rig = Rig::new();
    let (Link { mut pair, mut cq }, _b) = rig.connected(Rc, SMALL);
    let post = move |batch: Batch| {
        pair.post(batch.map(Work::send))
            .map_err(|stop| stop.cause())
    };
    let after_close = move || {
        let flushed = cq.poll(|done| assert_eq!(done.status(), Status::Flushed));
        assert_eq!((flushed, cq.poll(drop)), (Ok(1), Err(CqError::Stale)));
    };
    assert_eq!(straddle(rig, post, after_close), (Err(PostError::Stale), 0));
}

#[test]
fn receives_that_straddle_a_close_fail_and_are_not_lost() {
    let rig = Rig::new();
    let mut link = rig.link(Rc, SMALL);
    let post = move |batch: Batch| {
        let stop = link.pair.post_recv(batch.map(Recv::new)).unwrap_err();
        assert_eq!(link.cq.poll(drop), Ok(stop.posted()));
        Err(stop.cause())
    };
    assert_eq!(straddle(rig, post, || ()), (Err(PostError::Stale), 0));

    let rig = Rig::new();
    let cq = block_on(rig.nic.create_cq::<N>(CqRequest::new(15))).unwrap();
    let mut srq = block_on(rig.nic.create_srq(&rig.domain, &cq, 4, 1)).unwrap();
    let post = move |batch: Batch| {
        srq.post_recv(batch.map(Recv::new))
            .map_err(|stop| stop.cause())
    };
    assert_eq!(straddle(rig, post, || drop(cq)), (Err(PostError::Stale), 0));
}

/// Holds up the next core that is about to ring a doorbell, as an interrupt might.
#[derive(Default)]
struct Stall {
    /// Whom to tell that it has begun, and what ends it.
    armed: Mutex<Option<(Sender<()>, Receiver<()>)>>,
    was_reset: AtomicBool,
}

struct Stalling<T>(T, Arc<Stall>);

// SAFETY: every call is passed on.
unsafe impl<R: Registers> Registers for Stalling<R> {
    unsafe fn read32(&self, offset: usize) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.0.read32(offset) }
    }

    unsafe fn write32(&self, offset: usize, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write32(offset, value) }
    }

    unsafe fn write64(&self, offset: usize, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write64(offset, value) }
    }

    fn barrier(&self, barrier: Barrier) {
        self.0.barrier(barrier);
        let armed = (self.1.armed.lock().unwrap()).take_if(|_| barrier == Barrier::Doorbell);
        if let Some((begun, end)) = armed {
            begun.send(()).unwrap();
            end.recv().unwrap();
        }
    }
}

// SAFETY: every call is passed on.
unsafe impl Platform for Stalling<Board> {
    type Registers = Stalling<<Board as Platform>::Registers>;

    fn device_id(&self) -> u16 {
        self.0.device_id()
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<Self::Registers, PlatformError> {
        // SAFETY: the caller's promise.
        let window = unsafe { self.0.registers(bar, range, caching) }?;
        Ok(Stalling(window, self.1.clone()))
    }

    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        self.0.reset(how)?;
        self.1.was_reset.store(true, SeqCst);
        Ok(())
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        // SAFETY: the caller's promise.
        unsafe { self.0.map(memory) }
    }

    unsafe fn unmap(&self, memory: NonNull<[u8]>, address: BusAddress) {
        // SAFETY: the caller's promise.
        unsafe { self.0.unmap(memory, address) }
    }

    fn now(&self) -> Duration {
        self.0.now()
    }

    fn entropy(&self) -> u64 {
        self.0.entropy()
    }
}

#[test]
fn a_close_waits_for_a_post_that_is_about_to_ring() {
    // With no judge: the doorbell goes to a card that has just been reset, and knows no such page.
    let (_sim, board) = Sim::new(&profile(&[])).unwrap();
    let (stall, memory) = (Arc::<Stall>::default(), bluebell_sim::memory(32 * MIB));
    let board = Stalling(board, stall.clone());
    let nic = block_on(Nic::<CardOn<_>>::open(board, memory.unwrap())).unwrap();
    let domain = block_on(nic.create_domain()).unwrap();
    let (mut link, _) = block_on(nic.create_link::<_, N>(Rc, &domain, SMALL)).unwrap();
    block_on(nic.flush(&mut link.pair)).unwrap();

    let ((begun, has_begun), (go, may_go)) = (channel(), channel());
    *stall.armed.lock().unwrap() = Some((begun, may_go));
    stall.was_reset.store(false, SeqCst);
    thread::scope(|scope| {
        let poster = scope.spawn(|| link.pair.post([Work::send_inline(b"x")]).is_ok());
        has_begun.recv().unwrap();
        let closer = scope.spawn(|| drop(nic));
        while !stall.was_reset.load(SeqCst) {
            thread::yield_now();
        }
        // Time for a close that does not wait to end. One that does can never fail this.
        thread::sleep(Duration::from_millis(200));
        let has_ended = closer.is_finished();
        go.send(()).unwrap();
        assert!(poster.join().unwrap() && !has_ended);
    });
    assert_eq!(link.cq.poll(drop), Ok(1));
}

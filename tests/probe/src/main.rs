//! One function for each public path that needs a barrier. `cargo xtask test barriers` reads their
//! machine code, and nothing runs it.

#![no_std]
#![no_main]

use core::hint::black_box;

use bluebell::{Buffer, Memory, Mlx4, Mlx5, Nic, Region, block_on};
use bluebell_firmware::{Card, entry, fail};

const N: usize = 256;

entry!(main);

/// Keeps the linker from dropping the probes.
macro_rules! keep {
    ($($probe:path),*) => {$(black_box($probe as *const ());)*};
}

fn main() -> ! {
    keep!(open, region_read, region_write, region_copy);
    keep!(region_load, region_store);
    mlx4::keep();
    mlx5::keep();
    fail("the probes are to be read, not run")
}

/// A write of the caller's own, to memory that the card may read.
#[inline(always)]
fn own_store(buffer: &mut Buffer<N>) {
    // SAFETY: the buffer has a first byte.
    unsafe { buffer.as_mut_ptr().write_volatile(1) };
}

/// A read of the caller's own, from memory that the card may write.
#[inline(always)]
fn own_load(buffer: &Buffer<N>) {
    // SAFETY: the buffer has a first byte.
    unsafe { buffer.as_ptr().read_volatile() };
}

macro_rules! probes {
    ($family:ident, $driver:ty) => {
        mod $family {
            use bluebell::{Completion, Cq, Destination, Event, List, Pair, Pool};
            use bluebell::{Rc, Recv, Remote, Ud, Work};

            use super::*;

            type Reliable = Pair<$driver, Rc, N>;

            pub(super) fn keep() {
                keep!(post_one, post_batch, post_list, post_inline, post_datagram);
                keep!(post_recv, poll, poll_event, command);
            }

            fn post_one(pair: &mut Reliable, mut buffer: Buffer<N>, to: Remote) -> bool {
                own_store(&mut buffer);
                pair.post([Work::write(buffer, to)]).is_ok()
            }

            fn post_batch(pair: &mut Reliable, pool: &mut Pool<Buffer<N>>) -> bool {
                let batch = core::iter::from_fn(|| pool.get()).map(|mut buffer| {
                    own_store(&mut buffer);
                    Work::send(buffer)
                });
                pair.post(batch).is_ok()
            }

            fn post_list(pair: &mut Reliable, list: List<N>, from: Remote) -> bool {
                pair.post_unsignalled([Work::read(list, from)]).is_ok()
            }

            fn post_inline(pair: &mut Reliable, bytes: &[u8]) -> bool {
                pair.post([Work::send_inline(bytes)]).is_ok()
            }

            fn post_datagram(
                pair: &mut Pair<$driver, Ud, N>,
                buffer: Buffer<N>,
                to: &Destination,
            ) -> bool {
                pair.post([Work::send_to(buffer, to)]).is_ok()
            }

            fn post_recv(pair: &mut Reliable, pool: &mut Pool<Buffer<N>>) -> bool {
                let batch = core::iter::from_fn(|| pool.get()).map(Recv::new);
                pair.post_recv(batch).is_ok()
            }

            fn poll(cq: &mut Cq<$driver, N>) -> bool {
                let each = |done: Completion<N>| {
                    black_box((done.bytes(), done.immediate(), done.sender()));
                    done.into_buffer().inspect(own_load);
                };
                cq.poll(each).is_ok()
            }

            fn poll_event(nic: &Nic<$driver>) -> Option<Event> {
                nic.poll_event()
            }

            fn command(nic: &Nic<$driver>) -> bool {
                block_on(nic.port(1)).is_ok_and(|port| port.is_up)
            }
        }
    };
}

probes!(mlx4, Mlx4<Card>);
probes!(mlx5, Mlx5<Card>);

fn open(card: Card, memory: Memory) -> Option<Nic<Mlx5<Card>>> {
    block_on(Nic::open(card, memory)).ok()
}

fn region_read(region: &Region, into: &mut [u8], flag: &Buffer<N>) {
    own_load(flag);
    let _ = region.read(0, into);
    own_load(flag);
}

fn region_write(region: &mut Region, bytes: &[u8], flag: &mut Buffer<N>) {
    let _ = region.write(0, bytes);
    own_store(flag);
}

fn region_copy(region: &mut Region, source: &Region, len: usize, flag: &mut Buffer<N>) {
    own_load(flag);
    let _ = region.copy_from(0, source, 0..len);
    own_load(flag);
    own_store(flag);
}

fn region_load(region: &Region, flag: &Buffer<N>) {
    let _ = region.load(0);
    own_load(flag);
}

fn region_store(region: &mut Region, flag: &mut Buffer<N>) {
    let _ = region.store(0, 1);
    own_store(flag);
}

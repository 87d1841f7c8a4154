//! What posting and polling cost. `cargo xtask bench` runs this beside the peer.
//!
//! A lap posts 512 requests, lets the null card complete them, and reaps them. Either the posting
//! or the reaping is measured, and every lap checks its descriptors and what it reaped.
//!
//! `count WORKLOAD` runs laps for callgrind to count inside `measured`, and prints the number of
//! operations. Anything else prints each workload's nanoseconds per operation.

mod null_card;
mod workloads;

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};
use std::{array, env};

use bluebell::{
    Address, Connection, Error, Link, MIB, Memory, Mlx5, Nic, Ops, Rc, Remote, RemoteKey, Request,
    block_on,
};
use null_card::NullCard;
use workloads::{BATCH, BUFFER, Buffers, DEPTH, INLINE_BYTES, Lap, Queue, WRITE_BYTES};

const COUNTED_LAPS: u64 = 16;
const TIMED_LAPS: u32 = 256;
const ROUNDS: usize = 41;

#[derive(Clone, Copy, PartialEq)]
enum Traffic {
    Write { per_doorbell: u64 },
    SendInline,
    Recv,
}

struct Workload {
    name: &'static str,
    traffic: Traffic,
    post: fn(&mut Queue, &mut Buffers, &Lap),
    measures_reaping: bool,
}

const WRITE1: Workload = Workload {
    name: "write1",
    traffic: Traffic::Write { per_doorbell: 1 },
    post: workloads::write::<1>,
    measures_reaping: false,
};
const WRITE32: Workload = Workload {
    name: "write32",
    traffic: Traffic::Write {
        per_doorbell: BATCH,
    },
    post: workloads::write::<BATCH>,
    ..WRITE1
};
const RECV32: Workload = Workload {
    name: "recv32",
    traffic: Traffic::Recv,
    post: workloads::recv,
    ..WRITE1
};
const WORKLOADS: [Workload; 6] = [
    WRITE1,
    WRITE32,
    Workload {
        name: "send_inline1",
        traffic: Traffic::SendInline,
        post: workloads::send_inline,
        ..WRITE1
    },
    RECV32,
    Workload {
        name: "poll16",
        measures_reaping: true,
        ..RECV32
    },
    Workload {
        name: "poll16_send",
        measures_reaping: true,
        ..WRITE1
    },
];

/// callgrind counts what runs inside this function, which it finds by name.
#[inline(never)]
#[unsafe(no_mangle)]
fn measured(phase: &mut dyn FnMut()) {
    phase();
    black_box(());
}

fn timed(is_measured: bool, mut phase: impl FnMut()) -> Duration {
    if !is_measured {
        phase();
        return Duration::ZERO;
    }
    let start = Instant::now();
    measured(&mut phase);
    start.elapsed()
}

struct Bench {
    workload: &'static Workload,
    nic: Nic<Mlx5<NullCard>>,
    link: Link<Mlx5<NullCard>, Rc, BUFFER>,
    pool: Buffers,
    lap: Lap,
}

impl Bench {
    async fn new(workload: &'static Workload) -> Result<Self, Error> {
        let memory = Memory::new(vec![0; MIB].leak())?;
        let nic = Mlx5::open(NullCard::new(), memory).await?;
        let domain = nic.create_domain().await?;
        let source = nic
            .add_address(Address::new(Ipv4Addr::new(192, 0, 2, 1)))
            .await?;
        let request = Request::new().depth(DEPTH as u32).recv_depth(DEPTH as u32);
        let request = match workload.traffic {
            Traffic::SendInline => request.ops(Ops::Send).inline(INLINE_BYTES as u32),
            _ => request.ops(Ops::Rdma),
        };
        let (mut link, _) = nic.create_link(Rc, &domain, request).await?;
        let to_itself = Connection::new(
            source.route(source.gid(), source.mac())?,
            link.pair.endpoint(),
        );
        nic.connect(&mut link.pair, to_itself).await?;
        let lap = Lap {
            first_id: 0,
            remote: Remote {
                address: 0x7f00_0000_0000,
                key: RemoteKey(0x1234),
            },
            inline: array::from_fn(|row| {
                array::from_fn(|column| ((row * 64 + column) % 251) as u8)
            }),
        };
        Ok(Self {
            workload,
            nic,
            link,
            pool: memory.buffers(DEPTH as usize)?,
            lap,
        })
    }

    /// Returns the time spent in the measured phase.
    fn lap(&mut self) -> Duration {
        let (post, reaping) = (self.workload.post, self.workload.measures_reaping);
        let posted = timed(!reaping, || {
            black_box(post)(&mut self.link.pair, &mut self.pool, &self.lap)
        });
        let expected = self.play_card();
        let (mut sum, reap) = (0, black_box(workloads::reap as fn(&mut _, &mut _) -> _));
        let reaped = timed(reaping, || sum = reap(&mut self.link.cq, &mut self.pool));
        assert_eq!((sum, self.pool.available()), (expected, DEPTH as usize));
        self.lap.first_id += DEPTH;
        posted + reaped
    }

    /// Checks the lap's descriptors, completes them, and returns the sum that reaping must find.
    fn play_card(&self) -> u64 {
        let (card, lap) = (self.nic.platform(), &self.lap);
        let ids = lap.first_id..lap.first_id + DEPTH;
        let mut sum = 0;
        for (slot, id) in ids.clone().enumerate() {
            let recv = card.rings.get().plus(slot * 16);
            let send = card.rings.get().plus(DEPTH as usize * 16 + slot * 64);
            let (per_entry, received) = match self.workload.traffic {
                Traffic::Write { per_doorbell } => {
                    assert_eq!(
                        (send.wide(16), send.get(32)),
                        (lap.remote.address + id * 8, WRITE_BYTES as u32)
                    );
                    (per_doorbell, None)
                }
                Traffic::SendInline => {
                    assert_eq!(
                        send.get(48).to_be_bytes(),
                        lap.inline[slot % 64][28..INLINE_BYTES]
                    );
                    (1, None)
                }
                Traffic::Recv => {
                    assert_eq!(recv.get(0), BUFFER as u32);
                    (1, Some(1 + id as u32 % BUFFER as u32))
                }
            };
            let is_signalled = (id + 1) % per_entry == 0;
            if received.is_none() {
                assert_eq!(
                    ((send.get(0) >> 8) as u16, send.get(8) == 8),
                    (id as u16, is_signalled)
                );
                assert!(id + 1 < ids.end || card.doorbell() == send.wide(0));
            }
            if is_signalled {
                card.complete(id as u16, received);
            }
            sum += id + u64::from(received.unwrap_or(0));
        }
        sum
    }
}

fn median(mut rounds: Vec<Duration>) -> Duration {
    rounds.sort();
    rounds[rounds.len() / 2]
}

fn main() -> Result<(), Error> {
    if let [_, mode, name] = &env::args().collect::<Vec<_>>()[..]
        && mode == "count"
    {
        let workload = WORKLOADS
            .iter()
            .find(|workload| workload.name == name)
            .expect("a workload's name");
        let mut bench = block_on(Bench::new(workload))?;
        (0..COUNTED_LAPS).for_each(|_| _ = bench.lap());
        println!("{}", COUNTED_LAPS * DEPTH);
        return Ok(());
    }

    let benches = WORKLOADS
        .iter()
        .map(|workload| Ok((block_on(Bench::new(workload))?, Vec::new())));
    let (mut benches, mut timer) = (benches.collect::<Result<Vec<_>, Error>>()?, Vec::new());
    // Rounds are interleaved, so a busy spell hits every workload alike.
    for _ in 0..ROUNDS {
        timer.push((0..TIMED_LAPS).map(|_| timed(true, || ())).sum());
        for (bench, rounds) in &mut benches {
            rounds.push((0..TIMED_LAPS).map(|_| bench.lap()).sum());
        }
    }
    let (timer, operations) = (median(timer), f64::from(TIMED_LAPS) * DEPTH as f64);
    for (bench, rounds) in benches {
        let nanoseconds = median(rounds).saturating_sub(timer).as_nanos() as f64;
        println!("{}\t{:.2}", bench.workload.name, nanoseconds / operations);
    }
    Ok(())
}

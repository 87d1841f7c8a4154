//! One case on its card: setting it up, running its laps, and checking them.

use core::array;
use core::hint::black_box;
use core::net::Ipv4Addr;

use bluebell::{
    Access, Address, Array, Connection, Cq, CqRequest, Driver, Error, Memory, Nic, Ops, Rc, Remote,
    RemoteKey, Request, Transfers, block_on,
};

use crate::Meter;
use crate::cases::{Api, Case, Phase, Shape, Traffic};
use crate::null_card::{Firmware, NullCard, NullPair};
use crate::supply::{
    BUFFER, LARGE_BUFFER, Large, Local, PLACES, Plain, Raw, Registered, Store, Style,
};
use crate::workloads::{self, BATCH, INLINE_BYTES, Lap, Post, Queue, Reap, WRITE_BYTES};

const STANDARD_DEPTH: u32 = 512;
const SHALLOW_DEPTH: u32 = 64;

pub(crate) struct Bench<F: Firmware, D: Driver<Platform = NullCard<F>>> {
    case: Case,
    pairs: Array<Queue<D>>,
    /// The card's side of each pair.
    null_pairs: Array<NullPair>,
    cq: Cq<D, BUFFER>,
    store: Store,
    lap: Lap,
    nic: Nic<D>,
}

fn poster<D: Driver, S: Style, const MANY: bool>(traffic: Traffic) -> Post<D> {
    match traffic {
        Traffic::Write => workloads::write::<D, S, MANY, 1>,
        Traffic::WriteBatch => workloads::write::<D, S, MANY, BATCH>,
        Traffic::WriteArray => workloads::write_array::<D, Local>,
        Traffic::WriteTransfers => workloads::write_transfers::<D>,
        Traffic::WriteShortArray => workloads::write_short_array::<D, Local>,
        Traffic::SendInline => workloads::send_inline::<D, MANY>,
        Traffic::Recv => workloads::recv::<D, S, MANY>,
    }
}

fn loops<D: Driver>(case: Case) -> (Post<D>, Reap<D>) {
    use workloads::reap;
    let traffic = case.traffic;
    let (post, reap): (Post<D>, Reap<D>) = match (case.api, case.shape) {
        (_, Shape::Pairs(_)) => (poster::<D, Local, true>(traffic), reap::<D, Local>),
        (Api::LocalPool | Api::ConnectX, _) => {
            (poster::<D, Local, false>(traffic), reap::<D, Local>)
        }
        (Api::Pool, _) => (poster::<D, Plain, false>(traffic), reap::<D, Plain>),
        (Api::LargeBuffers, _) => (workloads::recv::<D, Large, false>, reap::<D, Large>),
        (Api::Raw, _) => (poster::<D, Raw, false>(traffic), reap::<D, Raw>),
        (Api::Region, _) => (
            poster::<D, Registered, false>(traffic),
            reap::<D, Registered>,
        ),
    };
    match traffic {
        // It has no buffers to give back.
        Traffic::SendInline => (post, workloads::reap::<D, Raw>),
        _ => (post, reap),
    }
}

impl<F: Firmware, D: Driver<Platform = NullCard<F>>> Bench<F, D> {
    pub(crate) async fn new(case: Case, memory: Memory) -> Result<Self, Error> {
        let (depth, count) = match case.shape {
            Shape::Standard => (STANDARD_DEPTH, 1),
            Shape::Depth(depth) => (depth, 1),
            Shape::Pairs(count) => (SHALLOW_DEPTH, count),
        };
        let nic = Nic::<D>::open(NullCard::new(memory)?, memory).await?;
        let domain = nic.create_domain().await?;
        let source = nic
            .add_address(Address::new(Ipv4Addr::new(192, 0, 2, 1)))
            .await?;
        let route = source.route(source.gid(), source.mac())?;
        let request = Request::new().depth(depth).recv_depth(depth).exact();
        let request = match case.traffic {
            Traffic::SendInline => request.ops(Ops::Send).inline(INLINE_BYTES as u32),
            _ => request.ops(Ops::Rdma),
        };
        // mlx4 rounds a send ring up, and the pair reserves all of it.
        let entries = 3 * depth * u32::from(count);
        let cq = nic.create_cq(CqRequest::new(entries).pairs(count)).await?;

        let mut null_pairs = memory.array(count.into(), |_| NullPair::default())?;
        let mut pairs = memory.array(count.into(), |index| {
            let created = block_on(nic.create_pair(Rc, &domain, &cq, request));
            null_pairs[index] = nic.platform().newest_pair.get();
            created.expect("the null card takes any pair").0
        })?;
        for pair in pairs.iter_mut() {
            nic.connect(pair, Connection::new(route, pair.endpoint()))
                .await?;
        }

        let region = nic
            .register(&domain, memory.block(PLACES * BUFFER)?, Access::LOCAL)
            .await?;
        let requests = u64::from(depth) / BATCH * BATCH * u64::from(count);
        let arrays = match case.traffic {
            Traffic::WriteTransfers => requests / BATCH,
            _ => 0,
        };
        let (small, large) = match case.api {
            Api::LargeBuffers => (0, requests),
            _ => (requests, 0),
        };
        Ok(Self {
            case,
            pairs,
            null_pairs,
            cq,
            store: Store {
                pool: memory.buffers(small as usize)?,
                large: memory.buffers(large as usize)?,
                block: memory.block(PLACES * BUFFER)?,
                region,
                transfers: memory.array(arrays as usize, |_| Transfers::new())?,
            },
            lap: Lap {
                first_id: 0,
                end_id: requests,
                remote: Remote {
                    address: 0x7f00_0000_0000,
                    key: RemoteKey(0x1234),
                },
                inline: array::from_fn(|row| {
                    array::from_fn(|column| ((row * BUFFER + column) % 251) as u8)
                }),
            },
            nic,
        })
    }

    /// Returns the operations in it.
    pub(crate) fn lap(&mut self, meter: &mut dyn Meter) -> u64 {
        let (measured, (post, reap)) = (self.case.measured, black_box(loops(self.case)));
        let mut run = |phase, work: &mut dyn FnMut()| match phase == measured {
            true => meter.measure(work),
            false => work(),
        };
        run(Phase::Gathering, &mut || {
            workloads::gather_transfers(&mut self.store, &self.lap)
        });
        run(Phase::Posting, &mut || {
            post(&mut self.pairs, &mut self.store, &self.lap)
        });
        let (expected, mut sum) = (self.play_card(), 0);
        run(Phase::Reaping, &mut || {
            sum = reap(&mut self.cq, &mut self.store, &self.lap)
        });

        let requests = self.lap.end_id - self.lap.first_id;
        let available = self.store.pool.available() + self.store.large.available();
        assert_eq!((sum, available as u64), (expected, requests));
        self.lap.first_id += requests;
        self.lap.end_id += requests;
        requests
    }

    /// Checks the lap's descriptors, completes them, and returns the sum that reaping must find.
    /// The pairs take turns, entry by entry.
    fn play_card(&self) -> u64 {
        let (card, lap, traffic) = (self.nic.platform(), &self.lap, self.case.traffic);
        let (grant, pairs) = (self.pairs[0].grant(), self.pairs.len() as u64);
        let (sends, recvs) = F::ring_offsets(&grant);
        let batch = match traffic {
            Traffic::Write | Traffic::SendInline => 1,
            Traffic::WriteShortArray => 4,
            Traffic::WriteBatch | Traffic::WriteArray | Traffic::WriteTransfers | Traffic::Recv => {
                BATCH
            }
        };
        let mut sum = 0;
        for turn in lap.first_id..lap.end_id {
            let (counter, index) = (turn / pairs, turn % pairs);
            let id = (counter / batch * pairs + index) * batch + counter % batch;
            let pair = self.null_pairs[index as usize];
            sum += id;

            if traffic == Traffic::Recv {
                let entry = counter % u64::from(grant.recv.ring_entries);
                let recv = pair
                    .rings
                    .plus(recvs + entry as usize * grant.recv.stride as usize);
                let posted = match self.case.api {
                    Api::LargeBuffers => LARGE_BUFFER as u32,
                    _ => BUFFER as u32,
                };
                assert_eq!(recv.get(0), posted);
                let received = 1 + id as u32 % posted;
                card.complete(pair, counter as u16, Some(received));
                sum += u64::from(received);
                continue;
            }
            let entries = u64::from(grant.send.ring_entries);
            let entry = (counter % entries) as usize;
            let send = pair.rings.plus(sends + entry * grant.send.stride as usize);
            if traffic == Traffic::SendInline {
                let last_word = &lap.inline[id as usize % PLACES][28..INLINE_BYTES];
                assert_eq!(send.get(48).to_be_bytes(), last_word);
            } else {
                let expected = (lap.remote.address + id * 8, WRITE_BYTES as u32);
                assert_eq!((send.wide(16), send.get(32)), expected);
            }
            let is_signalled = (counter + 1) % batch == 0;
            assert!(F::is_posted(send, counter, entries));
            assert_eq!(send.get(8), if is_signalled { F::SIGNALLED } else { 0 });
            assert!(id + 1 < lap.end_id || F::has_rung(card, pair, send));
            if is_signalled {
                card.complete(pair, counter as u16, None);
            }
        }
        sum
    }
}

//! An SRP initiator with one channel.

use bluebell::yield_now;
use bluebell_storage_tests::connection::Connection;
use bluebell_storage_tests::srp::iu::{self, Buffer, Ending, Response};
use bluebell_storage_tests::station::Station;

use super::firmware::TARGET_IP;
use super::reference::{EXTENT, Job, Kind};
use super::workload::{SLOTS, Session, WINDOW};

const RESPONSE: u8 = 0xc1;
const REPORT_LUNS: &[u8] = &[0xa0, 0, 0, 0, 0, 0, 0, 0, 0, 64];
const SYNCHRONIZE_CACHE: &[u8] = &[0x35];

pub(super) struct SrpHost {
    connection: Connection,
    luns: Vec<u64>,
}

impl SrpHost {
    async fn send(&mut self, iu: &[u8]) {
        while !self.connection.try_send(iu) {
            yield_now().await;
        }
    }
}

impl Session for SrpHost {
    const CASES: [&'static str; 7] = [
        "SRP read",
        "SRP write",
        "SRP write same",
        "SRP unmap",
        "SRP flush",
        "SRP write with FUA",
        "SRP write with immediate data",
    ];
    type Names = Vec<u64>;

    async fn open(station: &Station) -> Option<(Self, Vec<u64>)> {
        let (target, login) = ((TARGET_IP, 5555).into(), iu::login(1, false));
        let connection = Connection::open(station, target, &login, (2 * SLOTS, WINDOW));
        let (connection, luns) = (connection.await.ok()?, Vec::new());
        assert!(iu::word(&connection.acceptance, 4) as usize >= SLOTS);
        let mut host = Self { connection, luns };

        let buffer = Buffer::direct(host.connection.at(0), 64);
        host.send(&iu::data_in(0, iu::cdb(REPORT_LUNS), buffer))
            .await;
        loop {
            if let Some((_, failure)) = host.poll() {
                assert_eq!(failure, None);
                break;
            }
            if host.connection.is_closed() {
                return None;
            }
            yield_now().await;
        }
        let list = host.connection.get(0, 64);
        let (luns, _) = list[8..][..iu::word(&list, 0) as usize].as_chunks();
        let luns = Vec::from_iter(luns.iter().copied().map(u64::from_be_bytes));
        host.luns.clone_from(&luns);
        Some((host, luns))
    }

    fn connection(&mut self, _: usize) -> &mut Connection {
        &mut self.connection
    }

    async fn start(&mut self, slot: usize, job: &Job) {
        let (tag, (first, count)) = (slot as u64, job.blocks());
        let keyed = Buffer::direct(self.connection.at(slot * EXTENT), job.bytes.len());
        // These two count in blocks of 512 bytes.
        let (read, mut write) = (iu::read(first, count * 512), iu::write(first, count * 512));
        write[1] = u8::from(job.is_forced) << 3;
        let iu = match job.kind {
            Kind::Read => iu::data_in(tag, read, keyed),
            Kind::Write if job.is_inside => {
                iu::data_out(tag, write, Buffer::immediate(&job.data()))
            }
            Kind::Write => iu::data_out(tag, write, keyed),
            Kind::WriteZeroes => {
                iu::command(tag, iu::write_same(iu::NO_DATA_OUT, first, count as u32))
            }
            Kind::Deallocate => {
                let (cdb, list) = iu::unmap(&[(first, count as u32)]);
                iu::data_out(tag, cdb, Buffer::immediate(&list))
            }
            Kind::Flush => iu::command(tag, iu::cdb(SYNCHRONIZE_CACHE)),
        };
        self.send(&iu::at_lun(self.luns[job.disk], iu)).await;
    }

    fn poll(&mut self) -> Option<(usize, Option<String>)> {
        // Anything else is a logout, which a disconnect follows.
        let iu = self
            .connection
            .try_receive()
            .filter(|iu| iu[0] == RESPONSE)?;
        let Response { tag, ending, .. } = Response::parse(&iu);
        let failure = (ending != Ending::Good).then(|| format!("{ending:x?}"));
        Some((tag as usize, failure))
    }

    fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        [&mut self.connection].into_iter()
    }
}

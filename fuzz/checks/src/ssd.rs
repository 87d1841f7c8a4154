//! A drive's whole life, in which some of what it says is changed on the way to the driver.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use bluebell::block::ssd::{Namespace, Settings, Ssd, SsdError};
use bluebell::block::{Disk, DiskOperation, DiskOperations, DiskQueue};
use bluebell::{MIB, poll_once, yield_now};
use bluebell_sim::ssd::{Fault, Spec, SsdBoard, SsdSim};

use crate::Seen;
use crate::host::Host;
use crate::input::{Edit, Input};

const MOST_LIES: usize = 8;
const SETTINGS: Settings = Settings::new().queues(2).depth(16).staging(2 * MIB);

/// Counts what the drive says: each write to memory, and each register that is read.
#[derive(Default)]
struct Liar {
    /// How many bytes were set in each so far.
    said: Vec<usize>,
    lies: Vec<(usize, Edit)>,
}

/// A drive, and the places in its honest life. One with more fields is there more often.
struct Subject {
    spec: Spec,
    places: Vec<usize>,
}

thread_local! {
    static HOST: &'static Host = Host::new("connectx5");
    static SUBJECTS: [Subject; 2] = [false, true].map(Subject::new);
}

impl Subject {
    fn new(is_newer: bool) -> Self {
        let mut spec = Spec::new("SSD0", 1 << 30);
        (spec.namespaces[0].eui64, spec.namespaces[0].uuid) = (1, 2);
        (spec.largest_transfer, spec.timeout) = (1, 1);
        if is_newer {
            (spec.version, spec.command_sets, spec.io_queues) = ((2, 0), 0x41, 1);
            (spec.largest_zeroing, spec.largest_deallocation) = (1, 64);
        }
        let said = live(&spec, Vec::new()).1.into_iter().enumerate();
        Self {
            places: Vec::from_iter(said.flat_map(|(at, set)| vec![at; set.max(1)])),
            spec,
        }
    }
}

/// Whatever its registers, its Identify data and its completions hold, each call ends, each request
/// ends once, its names are safe to print, and closing it frees all its memory.
pub fn check(input: &[u8]) -> Seen {
    let mut input = Input(input);
    SUBJECTS.with(|subjects| {
        let (subject, mut lies) = (&subjects[input.below(2)], Vec::new());
        let mut place = input.pick(&subject.places);
        while !input.is_empty() && lies.len() < MOST_LIES {
            lies.push((place, input.edit()));
            if input.one_in(2) {
                place = input.pick(&subject.places);
            }
        }
        live(&subject.spec, lies).0
    })
}

/// Returns how it went, and the bytes set in all that the drive said.
fn live(spec: &Spec, lies: Vec<(usize, Edit)>) -> (Seen, Vec<usize>) {
    let (is_honest, said) = (lies.is_empty(), Vec::new());
    let liar = Arc::new(Mutex::new(Liar { said, lies }));
    let on_the_bus = liar.clone();
    let (sim, board) = SsdSim::lying(spec.clone(), move |bytes| {
        let Liar { said, lies } = &mut *on_the_bus.lock().unwrap();
        let now = said.len();
        said.push(bytes.iter().filter(|&&byte| byte != 0).count());
        for (_, edit) in lies.iter().filter(|(place, _)| *place == now) {
            edit.apply(bytes);
        }
    });
    let host = HOST.with(|host| *host);
    let (memory, free) = (host.nic.memory(), host.nic.memory().free_bytes());
    let outcome = run(&sim, async {
        let Ok(mut drive) = Ssd::open(board, memory).await else {
            return "the drive was refused";
        };
        let names = drive.identity().to_string();
        assert!(names.bytes().all(|byte| matches!(byte, b' '..=b'~')));
        let outcome = match serve(&mut drive, host, &sim).await {
            Ok(outcome) => outcome,
            Err(SsdError::Namespace { .. }) => "the namespace was refused",
            Err(_) => "the drive was refused",
        };
        let closed = drive.close().await;
        assert!(closed.is_ok() || !is_honest);
        outcome
    });
    assert_eq!(memory.free_bytes(), free);
    if is_honest {
        assert_eq!(outcome, "all went well");
        assert_eq!(sim.drive().violations(), []);
    }
    let said = std::mem::take(&mut liar.lock().unwrap().said);
    ([outcome].into(), said)
}

async fn serve(
    drive: &mut Ssd<SsdBoard>,
    host: &Host,
    sim: &SsdSim,
) -> Result<&'static str, SsdError> {
    drive.start(SETTINGS.write_back(true)).await?;
    let disk = Namespace::new(drive, 1, &host.nic, &host.domain).await?;
    let info = disk.info();
    assert!(matches!(info.block_size, 512 | 4096) && info.block_count != 0);
    assert!(info.most_deallocated_blocks != 0 && info.most_zeroed_blocks != 0);

    let mut failures = exercise(&disk).await;
    // What it says after a reset is read by other code.
    let resets = disk.counters().resets;
    while disk.counters().resets == resets && drive.failure().is_none() {
        // A reset that a lie has started would clear a fault that came only once.
        sim.drive().inject(Fault::Fatal);
        drive.poll();
        yield_now().await;
    }
    failures += exercise(&disk).await;
    while disk.poll_health().is_pending() {
        yield_now().await;
    }
    disk.close(&host.nic).await.unwrap();
    Ok(match (drive.failure(), failures) {
        (Some(_), _) => "the drive was given up",
        (None, 0) => "all went well",
        (None, _) => "a request failed",
    })
}

/// Runs each operation on both queues, and then a flush. Returns how many failed.
async fn exercise(disk: &Namespace<'_, SsdBoard>) -> usize {
    let (first, count, fua, may_deallocate) = (0, 24, false, true);
    let changes = [
        (
            DiskOperations::READ,
            DiskOperation::Read { first, count, fua },
        ),
        (
            DiskOperations::WRITE,
            DiskOperation::Write { first, count, fua },
        ),
        (
            DiskOperations::DEALLOCATE,
            DiskOperation::Deallocate { first, count },
        ),
        (
            DiskOperations::WRITE_ZEROES,
            DiskOperation::WriteZeroes {
                first,
                count,
                fua,
                may_deallocate,
            },
        ),
    ];
    let (mut queues, mut failures) = ([(); 2].map(|()| disk.open_queue().unwrap()), 0);
    for batch in [
        &changes[..],
        &[(DiskOperations::FLUSH, DiskOperation::Flush)],
    ] {
        let mut leases = [BTreeMap::new(), BTreeMap::new()];
        for (queue, leases) in queues.iter_mut().zip(&mut leases) {
            let listed = (batch.iter()).filter(|(kind, _)| disk.info().operations.contains(*kind));
            for (id, &(_, operation)) in (0..).zip(listed) {
                let lease = queue.reserve(operation).unwrap();
                assert!(queue.submit(id, operation, &lease).is_pending());
                leases.insert(id, lease);
            }
        }
        while leases.iter().any(|leases| !leases.is_empty()) {
            for (queue, leases) in queues.iter_mut().zip(&mut leases) {
                let mut ended = Vec::new();
                queue.poll(|id, outcome| ended.push((id, outcome)));
                for (id, outcome) in ended {
                    failures += usize::from(outcome.is_err());
                    queue.release(leases.remove(&id).expect("each ends once"));
                }
            }
            disk.drive().poll();
            yield_now().await;
        }
    }
    failures
}

/// Runs a future with the clock going ever faster, so that no deadline is many polls away.
fn run<T>(sim: &SsdSim, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    for polls in 0..5000 {
        match poll_once(future.as_mut()) {
            Poll::Ready(output) => return output,
            Poll::Pending => sim.advance(Duration::from_millis(if polls < 200 { 20 } else { 900 })),
        }
    }
    panic!("it has not ended after an hour of the drive's time");
}

//! A card's whole life, in which some of what it says is changed on the way to the driver.

mod life;

use std::cell::Cell;
use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use bluebell::{Family, MIB, Memory, Nic, poll_once};
use bluebell_sim::{Profile, Sim};
use life::Life;

use crate::Seen;
use crate::host::{Card, N, SEED, profile};
use crate::input::{Edit, Input};

const DEVICES: [&str; 4] = ["connectx5", "connectx3-pro", "bluefield2", "connectx3"];
const MOST_LIES: usize = 8;

/// Counts what the card says: each write to memory, and each register that is read.
#[derive(Default)]
struct Liar {
    /// How many bytes were set in each so far.
    said: Vec<usize>,
    lies: Vec<(usize, Edit)>,
}

/// A device, and the places in its honest life that are worth a lie.
struct Subject {
    profile: Profile,
    anywhere: Vec<usize>,
    in_traffic: Vec<usize>,
}

thread_local! {
    /// One for all cards, since each must leave it as it found it.
    static MEMORY: Memory = bluebell_sim::memory(16 * MIB).unwrap();
    static SUBJECTS: [Subject; 4] = DEVICES.map(Subject::new);
}

/// Whatever a command's reply or a register holds, each call ends, each buffer comes back once, and
/// closing the card frees all its memory.
pub fn replies(input: &[u8]) -> Seen {
    check(input, |subject| &subject.anywhere)
}

/// As [`replies`], with a card that is honest until requests are in flight.
pub fn completions(input: &[u8]) -> Seen {
    check(input, |subject| &subject.in_traffic)
}

fn check(input: &[u8], places: fn(&Subject) -> &[usize]) -> Seen {
    let mut input = Input(input);
    SUBJECTS.with(|subjects| {
        let (subject, mut lies) = (&subjects[input.below(DEVICES.len())], Vec::new());
        let mut place = input.pick(places(subject));
        while !input.is_empty() && lies.len() < MOST_LIES {
            lies.push((place, input.edit()));
            if input.one_in(2) {
                place = input.pick(places(subject));
            }
        }
        live(&subject.profile, lies).0
    })
}

impl Subject {
    fn new(device: &str) -> Self {
        let profile = profile(device);
        let (_, said, traffic) = live(&profile, Vec::new());
        // The more fields it has, the more often it is chosen.
        let places =
            |range: Range<usize>| Vec::from_iter(range.flat_map(|at| vec![at; said[at].max(1)]));
        Self {
            anywhere: places(0..said.len()),
            in_traffic: places(traffic),
            profile,
        }
    }
}

/// Returns how it went, the bytes set in all that the card said, and which of that was in traffic.
fn live(profile: &Profile, lies: Vec<(usize, Edit)>) -> (Seen, Vec<usize>, Range<usize>) {
    let liar = Arc::new(Mutex::new(Liar {
        lies,
        said: Vec::new(),
    }));
    let on_the_bus = liar.clone();
    let is_mlx4 = Family::of(profile.pci_id().device) == Some(Family::Mlx4);
    let (sim, board) = Sim::lying(profile, move |bytes| {
        // Payloads, blank rings and the model's mark on each page that it holds would draw most lies.
        if bytes.len() >= N || bytes == b"firmware" {
            return;
        }
        // This may be the read that takes the flash's lock. A driver that is told otherwise can
        // never reset the card, and rightly never frees its memory.
        if is_mlx4 && bytes == [0; 4] {
            return;
        }
        let Liar { said, lies } = &mut *on_the_bus.lock().unwrap();
        let now = said.len();
        let due = lies.iter().filter(|(place, _)| *place == now);
        said.push(bytes.iter().filter(|&&byte| byte != 0).count());
        due.for_each(|(_, edit)| edit.apply(bytes));
    })
    .unwrap();
    let memory = MEMORY.with(|memory| *memory);
    let (free, traffic) = (memory.free_bytes(), [Cell::new(0), Cell::new(0)]);
    let mark = |edge: usize| traffic[edge].set(liar.lock().unwrap().said.len());

    let (outcome, error) = run(&sim, async {
        let nic = match Nic::<Card>::open(board.with_seed(SEED), memory).await {
            Ok(nic) => nic,
            Err(refused) => return ("the card was refused", refused.to_string()),
        };
        let mut life = Life::default();
        let outcome = life.live(&nic, &sim, &mark).await;
        nic.close().await.unwrap();
        life.assert_all_comes_back();
        match outcome {
            Ok(()) => ("all went well", String::new()),
            Err(error @ bluebell::Error::Cq(_)) => ("a CQ failed", error.to_string()),
            Err(error) => ("a call failed", error.to_string()),
        }
    });
    assert_eq!(memory.free_bytes(), free);
    let Liar { said, lies } = std::mem::take(&mut *liar.lock().unwrap());
    assert!(error.is_empty() || !lies.is_empty(), "with no lie: {error}");
    ([outcome].into(), said, traffic[0].get()..traffic[1].get())
}

/// Runs a future with the clock going so fast that no deadline is more than a few polls away.
fn run<T>(sim: &Sim, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    for polls in 0..2000 {
        match poll_once(future.as_mut()) {
            Poll::Ready(output) => return output,
            Poll::Pending => {
                sim.advance(Duration::from_millis(if polls < 50 { 100 } else { 2000 }))
            }
        }
    }
    panic!("it has not ended after an hour of the card's time");
}

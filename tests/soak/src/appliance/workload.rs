//! What a host of either protocol does: connect, keep commands in flight, leave, and come back.

use std::cell::RefCell;
use std::convert::Infallible;

use anyhow::{Context, Result, ensure};
use bluebell::{race, yield_now};
use bluebell_storage_tests::connection::Connection;
use bluebell_storage_tests::station::Station;
use fastrand::Rng;

use super::drives::Drive;
use super::reference::{DISK_BYTES, EXTENT, Job, Kind, Reference};
use crate::Tally;

/// The commands in flight at once. Each has an extent's worth of the window, at its slot's place.
pub(super) const SLOTS: usize = 8;
pub(super) const WINDOW: usize = SLOTS * EXTENT;
/// A host reconnects when it has waited for so many steps.
const PATIENCE: u32 = 2500;
/// It leaves of itself in each way once in about so many.
const ODDS: u32 = 1000;

/// A host's connections to the target.
pub(super) trait Session: Sized {
    /// How a success of each [`Kind`] is counted, then one of a write that was forced, and of one
    /// with its data inside.
    const CASES: [&'static str; 7];
    /// What it knows the disks by, which must never change.
    type Names: PartialEq + std::fmt::Debug;

    async fn open(station: &Station) -> Option<(Self, Self::Names)>;
    /// The one that a slot's commands use.
    fn connection(&mut self, slot: usize) -> &mut Connection;
    /// A write's data is in the window already.
    async fn start(&mut self, slot: usize, job: &Job);
    /// A slot whose command has ended, and how it failed if it did.
    fn poll(&mut self) -> Option<(usize, Option<String>)>;
    /// What it does in each step, beside its commands.
    async fn tend(&mut self) {}
    fn connections(&mut self) -> impl Iterator<Item = &mut Connection>;
}

/// What the hosts and the simulation share.
pub(super) struct Ledger {
    pub(super) reference: Reference,
    pub(super) drives: Vec<Drive>,
    pub(super) rng: Rng,
    pub(super) tally: Tally,
    /// The steps since each host's last success.
    pub(super) idle_for: [u32; 2],
}

impl Ledger {
    fn succeed(&mut self, job: &Job, data: &[u8], cases: [&'static str; 7]) -> Result<()> {
        self.reference.succeed(job);
        if job.kind == Kind::Read {
            self.reference.check_read(job.disk, job.bytes.start, data)?;
        }
        if let Some(drive) = self.drives.get_mut(job.disk) {
            let promised = match job.kind {
                Kind::Flush => 0..DISK_BYTES,
                _ if job.is_durable => job.bytes.clone(),
                _ => 0..0,
            };
            let (start, medium) = (promised.start, drive.medium(promised));
            (self.reference.check_medium(job.disk, start, &medium)).context("on the medium")?;
            drive.count_success(self.reference.now());
        }
        self.tally.commands += 1;
        self.tally.cover(cases[job.kind as usize]);
        if job.is_forced {
            self.tally.cover(cases[5]);
        }
        if job.kind == Kind::Write && job.is_inside {
            self.tally.cover(cases[6]);
        }
        Ok(())
    }

    fn fail(&mut self, job: &Job, failure: &str) -> Result<()> {
        let may_fail = (self.drives.get(job.disk)).is_some_and(|drive| drive.may_fail(job));
        ensure!(may_fail, "it failed on a sound disk, with {failure}");
        self.tally.returned += 1;
        Ok(())
    }
}

async fn sleep(steps: u32) {
    for _ in 0..steps {
        yield_now().await;
    }
}

pub(super) async fn run<S: Session>(
    (side, station): (usize, &Station),
    ledger: &RefCell<Ledger>,
) -> Result<Infallible> {
    let (mut known, mut unanswered, mut _unheard) = (None, Vec::new(), None);
    loop {
        let timeout = async {
            sleep(PATIENCE).await;
            None
        };
        let Some((mut session, names)) = race(S::open(station), timeout).await else {
            sleep(20).await;
            continue;
        };
        match &known {
            Some(known) => ensure!(*known == names, "the disks {known:?} are now {names:?}"),
            None => known = Some(names),
        }
        // From here on, a write from before the reconnect would land on a newer one.
        for job in unanswered.drain(..) {
            ledger.borrow_mut().reference.release(&job);
        }
        ledger.borrow_mut().tally.connections += 1;

        let mut jobs = [const { None }; SLOTS];
        let vanishes = work(&mut session, &mut jobs, side, ledger).await?;
        unanswered.extend(jobs.into_iter().flatten().map(|(job, _)| job));
        // Dropping a session would tell the target.
        _unheard = vanishes.then(|| {
            session.connections().for_each(Connection::vanish);
            session
        });
    }
}

/// Runs commands until the session is over. Returns whether the target is not to hear of that.
async fn work<S: Session>(
    session: &mut S,
    jobs: &mut [Option<(Job, u32)>; SLOTS],
    side: usize,
    ledger: &RefCell<Ledger>,
) -> Result<bool> {
    loop {
        while let Some((slot, failure)) = session.poll() {
            let (job, _) = jobs[slot].take().context("a command was answered twice")?;
            let ledger = &mut *ledger.borrow_mut();
            let judged = match failure {
                Some(failure) => ledger.fail(&job, &failure),
                None => {
                    let data = session.connection(slot).get(slot * EXTENT, job.bytes.len());
                    ledger.idle_for[side] = 0;
                    ledger.succeed(&job, &data, S::CASES)
                }
            };
            judged.with_context(|| format!("{}: {job:?}", S::CASES[job.kind as usize]))?;
            ledger.reference.release(&job);
        }
        let is_late = jobs.iter_mut().flatten().any(|(_, age)| {
            *age += 1;
            *age > PATIENCE
        });
        if is_late || session.connections().any(|it| it.is_closed()) {
            return Ok(false);
        }
        let choice = ledger.borrow_mut().rng.u32(..ODDS);
        if let Some(name) = ["host left under load", "host vanished"].get(choice as usize) {
            ledger.borrow_mut().tally.note(name);
            return Ok(choice == 1);
        }

        for (slot, place) in jobs.iter_mut().enumerate().filter(|(_, it)| it.is_none()) {
            let job = {
                let Ledger { reference, rng, .. } = &mut *ledger.borrow_mut();
                reference.begin(rng)
            };
            if let Some(job) = job {
                let data = match job.kind {
                    Kind::Write => job.data(),
                    _ => vec![0xaa; job.bytes.len()],
                };
                session.connection(slot).put(slot * EXTENT, &data);
                session.start(slot, &job).await;
                *place = Some((job, 0));
            }
        }
        session.tend().await;
        yield_now().await;
    }
}

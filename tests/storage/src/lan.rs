//! A target's machine, the hosts that connect to it, and the wire between them.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::Ipv4Addr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bluebell::{Access, MIB, Memory, Region, Remote, block_on, poll_once};
use bluebell_sim::{Board, Sim};

use crate::invalidation::disarm;
use crate::panel::Panel;
use crate::station::{Station, power_on};

pub const TARGET_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const HOST_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const NEIGHBOUR_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 3);
const TURN: Duration = Duration::from_micros(200);
const NAP: Duration = Duration::from_millis(50);

/// What the target's machine runs. It never ends.
pub type Program = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Mlx5,
    Mlx4,
}

impl Family {
    pub const ALL: [Self; 2] = [Self::Mlx5, Self::Mlx4];
}

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let byte = |at: u64| ((at + (seed << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    (0..len as u64).map(byte).collect()
}

pub struct Lan {
    pub family: Family,
    /// The target's card, and its memory.
    pub sim: Sim,
    pub memory: Memory,
    program: RefCell<Program>,
    pub panel: Rc<Panel>,
    switch: bluebell_sim::Lan,
    pub host: Station,
    neighbour: OnceCell<Station>,
    /// The host's memory, which the target may read and write.
    exposed: RefCell<Region>,
    /// Otherwise a receive ring that runs dry fails the test.
    pub expects_rnr: Rc<Cell<bool>>,
}

fn is_rnr_nak(frame: &[u8]) -> bool {
    const ROCE_PORT: [u8; 2] = 4791u16.to_be_bytes();
    const ACKNOWLEDGE: u8 = 0x11;
    frame.len() > 54
        && frame[36..38] == ROCE_PORT
        && frame[42] == ACKNOWLEDGE
        && frame[54] >> 5 == 1
}

impl Lan {
    /// `mac` ends the address of the target's card, and `limits` are the keys and values that differ
    /// in its profile. It returns once the target serves.
    pub fn new(
        mac: u8,
        family: Family,
        limits: &[(&str, &str)],
        exposed_bytes: usize,
        program: impl FnOnce((Board, Memory), Rc<Panel>) -> Program,
    ) -> Self {
        let host = Station::new(HOST_IP);
        let nic = host.manager.nic();
        let block = nic.memory().block(exposed_bytes).unwrap();
        let exposed = block_on(nic.register(host.domain, block, Access::ALL));

        let (sim, board) = match family {
            Family::Mlx5 => power_on("connectx5", "init_pages", limits, mac),
            Family::Mlx4 => power_on("connectx3-pro", "fw_pages", limits, mac),
        };
        let memory = bluebell_sim::memory(80 * MIB).unwrap();
        let (switch, panel) = (bluebell_sim::Lan::new(), Rc::<Panel>::default());
        switch.attach(&host.sim);
        switch.attach(&sim);
        let expects_rnr = Rc::new(Cell::new(false));
        let may_run_dry = expects_rnr.clone();
        switch.tamper(move |mut frame| {
            disarm(&mut frame);
            assert!(
                may_run_dry.get() || !is_rnr_nak(&frame),
                "a receive ring ran dry"
            );
            vec![frame]
        });
        let lan = Self {
            family,
            sim,
            memory,
            program: RefCell::new(program((board, memory), panel.clone())),
            panel,
            switch,
            host,
            neighbour: OnceCell::new(),
            expects_rnr,
            exposed: RefCell::new(exposed.unwrap()),
        };
        lan.until(|| lan.panel.limits.get());
        lan
    }

    /// Has the target's program reset its card, and returns once it serves again.
    pub fn reset_card(&self) {
        self.panel.wants_reset.set(true);
        self.until(|| (!self.panel.wants_reset.get()).then_some(()));
        self.until(|| self.panel.limits.get());
    }

    pub fn cut_power(&self) {
        self.panel.loses_the_disk.set(true);
        self.reset_card();
    }

    /// A second host, which has no memory for data.
    pub fn neighbour(&self) -> &Station {
        self.neighbour.get_or_init(|| {
            let station = Station::new(NEIGHBOUR_IP);
            self.switch.attach(&station.sim);
            station
        })
    }

    pub fn poll_target(&self) {
        assert!(poll_once(self.program.borrow_mut().as_mut()).is_pending());
    }

    pub fn turn(&self) {
        self.poll_target();
        for station in [&self.host].into_iter().chain(self.neighbour.get()) {
            station.manager.poll().unwrap();
        }
        self.carry_frames();
    }

    /// Carries each card's frames to the others, and lets a little time pass.
    pub fn carry_frames(&self) {
        self.switch.advance(TURN);
    }

    pub fn wait(&self, time: Duration) {
        (0..time.as_nanos() / TURN.as_nanos()).for_each(|_| self.turn());
    }

    /// Like [`Self::wait`], in few turns, for a long time in which little happens.
    pub fn doze(&self, time: Duration) {
        let end = self.now() + time;
        while self.now() < end {
            self.switch.advance(NAP);
            (0..4).for_each(|_| self.turn());
        }
    }

    pub fn now(&self) -> Duration {
        self.switch.now()
    }

    /// Long enough for all that needs no timeout.
    pub fn settle(&self) {
        self.wait(Duration::from_millis(40));
    }

    #[track_caller]
    pub fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        let deadline = self.now() + Duration::from_secs(120);
        loop {
            if let Some(found) = check() {
                return found;
            }
            assert!(self.now() < deadline, "it never happened");
            self.turn();
        }
    }

    #[track_caller]
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        self.until(|| match poll_once(future.as_mut()) {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        })
    }

    /// Injects a fault in the target's card, in its written form.
    pub fn inject(&self, fault: &str) {
        self.sim.card().inject(fault.parse().unwrap());
    }

    /// All of the target's that a leak would change.
    pub fn holdings(&self) -> [usize; 5] {
        let counts = self.sim.card().counts();
        let free = self.memory.free_bytes();
        [free, counts.qps, counts.cqs, counts.uars, counts.mkeys]
    }

    #[track_caller]
    pub fn until_it_holds(&self, holdings: [usize; 5]) {
        self.until(|| (self.holdings() == holdings).then_some(()));
    }

    /// A place in the host's memory.
    pub fn at(&self, offset: usize) -> Remote {
        self.exposed.borrow().remote().offset(offset as u64)
    }

    pub fn put(&self, offset: usize, bytes: &[u8]) {
        self.exposed.borrow_mut().write(offset, bytes).unwrap();
    }

    pub fn get(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.exposed.borrow().read(offset, &mut bytes).unwrap();
        bytes
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        let found = Vec::from_iter(self.switch.violations().iter().map(ToString::to_string));
        if std::thread::panicking() {
            eprintln!("violations: {found:#?}");
        } else {
            assert!(found.is_empty(), "{found:#?}");
        }
    }
}

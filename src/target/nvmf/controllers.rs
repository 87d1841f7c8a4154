//! Which queue belongs to which controller, and when each must end.
//!
//! A controller is made by its admin queue's Connect, and lasts as long as that queue. Its queues may
//! be on different cores, so none closes another: it leaves an order here for the control core.

use core::net::IpAddr;
use core::time::Duration;

use super::nqn::Nqn;
use super::wire::{ConnectData, ConnectParameter};
use crate::{Array, Error, Memory};

/// How long a queue may go without a Connect that has been answered. Linux waits as long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// For a discovery controller whose host asks for no keep-alive.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(120);
/// A keep-alive that is sent in time still has to arrive.
const KEEP_ALIVE_GRACE: Duration = Duration::from_secs(1);
const HIGHEST_CONTROLLER_ID: u16 = 0xffef;

/// The bits of the controller configuration property (CC).
pub(super) mod configuration {
    pub(in crate::target::nvmf) const ENABLE: u32 = 1;
    pub(in crate::target::nvmf) const SHUTDOWN: u32 = 0b11 << 14;
}

pub(super) struct Controller {
    pub(super) id: u16,
    pub(super) host: Nqn,
    pub(super) host_id: [u8; 16],
    /// Zero turns the timer off.
    pub(super) keep_alive_ms: u32,
    pub(super) is_discovery: bool,
    pub(super) configuration: u32,
    /// It was enabled with a configuration that it lacks.
    pub(super) is_fatal: bool,
    pub(super) has_shut_down: bool,
    /// Its host wants an event for a critical warning.
    pub(super) watches_health: bool,
}

impl Controller {
    /// Whether it takes commands other than those of the fabric.
    pub(super) fn is_ready(&self) -> bool {
        use configuration::{ENABLE, SHUTDOWN};
        self.configuration & (ENABLE | SHUTDOWN) == ENABLE && !self.is_fatal
    }

    fn patience(&self) -> Option<Duration> {
        match self.keep_alive_ms {
            0 => self.is_discovery.then_some(DISCOVERY_TIMEOUT),
            ms => Some(Duration::from_millis(ms.into()) + KEEP_ALIVE_GRACE),
        }
    }
}

#[expect(clippy::large_enum_variant, reason = "there is no heap to box it in")]
enum Role {
    Unconnected,
    Admin(Controller),
    Io { controller: u16, id: u16 },
}

/// What the control core is to do to a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Wake,
    Close(&'static str),
    /// Close it, since its host has been silent for too long.
    Expire,
}

pub(super) struct QueueRecord {
    role: Role,
    /// Our address that its host came by.
    local_ip: IpAddr,
    deadline: Option<Duration>,
    /// Its timer starts again when the control core next looks, since only that has a clock.
    was_heard: bool,
    order: Option<Order>,
}

/// Each queue has the place that its connection has in the engine.
pub(super) struct Controllers {
    queues: Array<Option<QueueRecord>>,
    last_id: u16,
}

impl Controllers {
    /// Ids start after `last_id`, so that one from before a restart is unlikely to name a new controller.
    pub(super) fn new(memory: Memory, connections: u32, last_id: u16) -> Result<Self, Error> {
        let queues = memory.array(connections as usize, |_| None)?;
        Ok(Self { queues, last_id })
    }

    pub(super) fn add_queue(&mut self, place: usize, local_ip: IpAddr, now: Duration) {
        self.queues[place] = Some(QueueRecord {
            role: Role::Unconnected,
            local_ip,
            deadline: Some(now + CONNECT_TIMEOUT),
            was_heard: false,
            order: None,
        });
    }

    pub(super) fn remove_queue(&mut self, place: usize) {
        match self.queues[place].take().map(|it| it.role) {
            Some(Role::Admin(controller)) => {
                self.close_io_queues(controller.id, "its admin queue has closed");
            }
            // A shutdown may be waiting for it.
            Some(Role::Io { .. }) => self.wake_admin_queues(),
            Some(Role::Unconnected) | None => {}
        }
    }

    /// Makes the queue in `place` the admin queue of a new controller, and returns that one's id.
    pub(super) fn create(
        &mut self,
        place: usize,
        data: ConnectData,
        keep_alive_ms: u32,
        is_discovery: bool,
    ) -> u16 {
        let id = loop {
            self.last_id = self.last_id % HIGHEST_CONTROLLER_ID + 1;
            if self.find(self.last_id).is_none() {
                break self.last_id;
            }
        };
        self.record(place).role = Role::Admin(Controller {
            id,
            host: data.host,
            host_id: data.host_id,
            keep_alive_ms,
            is_discovery,
            configuration: 0,
            is_fatal: false,
            has_shut_down: false,
            watches_health: false,
        });
        id
    }

    /// The controller that the Connect of an I/O queue names, if it is that host's.
    pub(super) fn named_by(&self, data: &ConnectData) -> Result<&Controller, ConnectParameter> {
        match self.find(data.controller).filter(|it| !it.is_discovery) {
            None => Err(ConnectParameter::Controller),
            Some(controller) if controller.host != data.host => Err(ConnectParameter::Host),
            Some(controller) if controller.host_id != data.host_id => Err(ConnectParameter::HostId),
            Some(controller) => Ok(controller),
        }
    }

    /// Makes the queue in `place` an I/O queue of a controller.
    pub(super) fn attach(&mut self, place: usize, controller: u16, id: u16) {
        let record = self.record(place);
        (record.role, record.deadline) = (Role::Io { controller, id }, None);
    }

    /// The controller whose admin queue is in `place`.
    pub(super) fn of_admin_queue(&mut self, place: usize) -> &mut Controller {
        match &mut self.record(place).role {
            Role::Admin(controller) => controller,
            _ => unreachable!("only an admin queue that is connected asks"),
        }
    }

    pub(super) fn local_ip(&mut self, place: usize) -> IpAddr {
        self.record(place).local_ip
    }

    /// The ids of a controller's I/O queues. One that has been closed counts until its commands have ended.
    pub(super) fn io_queues(&self, of: u16) -> impl Iterator<Item = u16> {
        (self.queues.iter().flatten()).filter_map(move |record| match record.role {
            Role::Io { controller, id } if controller == of => Some(id),
            _ => None,
        })
    }

    pub(super) fn close_io_queues(&mut self, of: u16, why: &'static str) {
        for record in self.queues.iter_mut().flatten() {
            if matches!(record.role, Role::Io { controller, .. } if controller == of) {
                record.order = Some(Order::Close(why));
            }
        }
    }

    /// Has every admin queue look again at the commands that it holds.
    pub(super) fn wake_admin_queues(&mut self) {
        for record in self.queues.iter_mut().flatten() {
            if matches!(record.role, Role::Admin(_)) {
                record.order.get_or_insert(Order::Wake);
            }
        }
    }

    pub(super) fn restart_timer(&mut self, place: usize) {
        self.record(place).was_heard = true;
    }

    /// Runs the timer of the queue in `place`, and takes any order for it.
    pub(super) fn take_order(&mut self, place: usize, now: Duration) -> Option<Order> {
        let record = self.queues[place].as_mut()?;
        if let (true, Role::Admin(controller)) =
            (core::mem::take(&mut record.was_heard), &record.role)
        {
            record.deadline = controller.patience().map(|patience| now + patience);
        }
        match record.deadline.take_if(|deadline| now > *deadline) {
            Some(_) => Some(Order::Expire),
            None => record.order.take(),
        }
    }

    pub(super) fn places(&self) -> usize {
        self.queues.len()
    }

    pub(super) fn queue_count(&self) -> usize {
        self.queues.iter().flatten().count()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Controller> {
        (self.queues.iter().flatten()).filter_map(|record| match &record.role {
            Role::Admin(controller) => Some(controller),
            _ => None,
        })
    }

    fn find(&self, id: u16) -> Option<&Controller> {
        self.iter().find(|controller| controller.id == id)
    }

    fn record(&mut self, place: usize) -> &mut QueueRecord {
        (self.queues[place].as_mut()).expect("a queue has its record until it is dropped")
    }
}

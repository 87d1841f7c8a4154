//! A host's controller, brought up in Linux's order and held to what Linux demands of it.

use std::net::SocketAddr;

use super::capsule::property::{CAP, CC, CSTS};
use super::capsule::{ANY_CONTROLLER, Caller, Command, DISCOVERY_NQN, field, text};
use super::queue::{Failure, Queue};
use crate::station::Station;

pub const ADMIN_ENTRIES: u16 = 32;
pub const ADMIN_WINDOW: usize = 16 << 10;
/// The configuration with the usual sizes of entry, and not enabled.
pub const CONFIGURATION: u32 = 6 << 16 | 4 << 20;
pub const ENABLE: u32 = 1;
pub const SHUT_DOWN: u32 = 1 << 14;
pub const READY: u64 = 1;

pub struct Controller<'a> {
    route: (&'a Station, SocketAddr),
    pub caller: Caller<'a>,
    pub admin: Queue,
    pub id: u16,
    /// Its Identify Controller, once it is enabled.
    pub identity: Vec<u8>,
}

/// What Identify says of a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub id: u32,
    pub block_size: usize,
    pub blocks: u64,
    /// Each identifier's type and value.
    pub identifiers: Vec<(u8, Vec<u8>)>,
}

impl<'a> Controller<'a> {
    /// Goes no further than the admin queue's Connect.
    pub async fn connect(
        route: (&'a Station, SocketAddr),
        caller: Caller<'a>,
    ) -> Result<Self, Failure> {
        let mut admin = Queue::open(route, (0, ADMIN_ENTRIES), ADMIN_WINDOW).await?;
        let result = admin.connect(&caller, ANY_CONTROLLER).await?.ok()?;
        assert!(result < 0xfff0, "{result:#x} is no controller id");
        Ok(Self {
            route,
            caller,
            admin,
            id: result as u16,
            identity: Vec::new(),
        })
    }

    pub async fn attach(
        route: (&'a Station, SocketAddr),
        caller: Caller<'a>,
    ) -> Result<Self, Failure> {
        let mut controller = Self::connect(route, caller).await?;
        controller.enable().await?;
        Ok(controller)
    }

    pub async fn enable(&mut self) -> Result<(), Failure> {
        let admin = &mut self.admin;
        let capabilities = admin.execute(Command::get_property(CAP)).await?;
        assert_eq!(capabilities >> 48 & 0xf, 0, "it must have pages of 4 KiB");
        for value in [CONFIGURATION, CONFIGURATION | ENABLE] {
            admin.execute(Command::set_property(CC, value)).await?;
        }
        while admin.execute(Command::get_property(CSTS)).await? & READY == 0 {}

        let identity = admin.fetch(Command::identify(1, 0), 4096).await?;
        let number = |at, len| field(&identity, at, len);
        assert_eq!(number(78, 2), u64::from(self.id));
        assert_eq!(text(&identity, 768, 256), self.caller.subsystem);
        assert_ne!(number(514, 2), 0, "MAXCMD");
        assert_ne!(number(536, 4) & 1 << 2, 0, "it must have keyed descriptors");
        assert_eq!(number(1800, 2), 0, "ICDOFF");
        if self.caller.subsystem != DISCOVERY_NQN {
            assert_ne!(number(320, 2), 0, "KAS");
            assert!(number(1792, 4) >= 4 && number(1796, 4) >= 1, "capsules");
        }
        self.identity = identity;
        Ok(())
    }

    /// The most data in a capsule on an I/O queue.
    pub fn most_in_capsule(&self) -> usize {
        field(&self.identity, 1792, 4) as usize * 16 - 64
    }

    /// The most data in a command, which it must limit.
    pub fn most_transfer(&self) -> usize {
        assert_ne!(self.identity[77], 0, "MDTS");
        4096 << self.identity[77]
    }

    /// Returns the number of I/O queues that it grants.
    pub async fn ask_for_queues(&mut self, count: u32) -> Result<u32, Failure> {
        let command = Command::set_feature(0x07, (count - 1) * 0x1_0001);
        let result = self.admin.execute(command).await? as u32;
        Ok((result & 0xffff).min(result >> 16) + 1)
    }

    pub async fn open_queue(&self, id: u16, entries: u16, window: usize) -> Result<Queue, Failure> {
        let mut queue = Queue::open(self.route, (id, entries), window).await?;
        let result = queue.connect(&self.caller, self.id).await?.ok()?;
        assert_eq!(result, u64::from(self.id));
        Ok(queue)
    }

    /// The active namespaces above `id`.
    pub async fn namespaces_after(&mut self, id: u32) -> Result<Vec<u32>, Failure> {
        let list = self.admin.fetch(Command::identify(2, id), 4096).await?;
        let mut ids = Vec::from_iter((0..1024).map(|at| field(&list, 4 * at, 4) as u32));
        while ids.pop_if(|id| *id == 0).is_some() {}
        let is_sorted = ids.is_sorted_by(|a, b| a < b);
        assert!(is_sorted && ids.iter().all(|&it| it > id), "{ids:?}");
        Ok(ids)
    }

    pub async fn scan(&mut self) -> Result<Vec<Namespace>, Failure> {
        let mut found = Vec::new();
        for id in self.namespaces_after(0).await? {
            assert!(u64::from(id) <= field(&self.identity, 516, 4), "NN");
            let list = self.admin.fetch(Command::identify(3, id), 4096).await?;
            let (mut identifiers, mut rest) = (Vec::new(), &list[..]);
            while let [kind, len @ 1..=255, ..] = *rest {
                assert!(matches!((kind, len), (1, 8) | (2 | 3, 16) | (4, 1)));
                identifiers.push((kind, rest[4..][..len.into()].to_vec()));
                rest = &rest[4 + usize::from(len)..];
            }
            let data = self.admin.fetch(Command::identify(0, id), 4096).await?;
            assert!(data[26] & 0xf <= data[25], "FLBAS");
            let format = &data[128 + 4 * usize::from(data[26] & 0xf)..];
            assert_eq!(field(format, 0, 2), 0, "metadata");
            // Linux takes a namespace with no capacity for one that is not attached.
            assert_ne!(field(&data, 8, 8), 0, "NCAP");
            found.push(Namespace {
                id,
                block_size: 1 << format[2],
                blocks: field(&data, 0, 8),
                identifiers,
            });
        }
        Ok(found)
    }
}

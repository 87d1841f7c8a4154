//! A host with an NVMe controller of two I/O queues.

use std::collections::BTreeMap;

use bluebell_storage_tests::connection::Connection;
use bluebell_storage_tests::nvmf::capsule::{Caller, Command, FORCE_UNIT_ACCESS, range_list};
use bluebell_storage_tests::nvmf::controller::{Controller, Namespace};
use bluebell_storage_tests::nvmf::queue::Queue;
use bluebell_storage_tests::station::Station;

use super::firmware::{SUBSYSTEM, TARGET_IP};
use super::reference::{EXTENT, Job, Kind};
use super::workload::{SLOTS, Session, WINDOW};

const CALLER: Caller = Caller {
    host_id: 1,
    host: "nqn.2026-01.org.example:host",
    subsystem: SUBSYSTEM,
    keep_alive: 5000,
};
/// The steps from one admin command to the next.
const ADMIN_INTERVAL: u32 = 100;

pub(super) struct NvmeHost {
    admin: Queue,
    queues: [Queue; 2],
    namespaces: Vec<u32>,
    /// The slot of each queue's commands.
    slots: BTreeMap<(u16, u16), usize>,
    steps: u32,
}

impl Session for NvmeHost {
    const CASES: [&'static str; 7] = [
        "NVMe read",
        "NVMe write",
        "NVMe write zeroes",
        "NVMe deallocate",
        "NVMe flush",
        "NVMe write with FUA",
        "NVMe write in its capsule",
    ];
    type Names = Vec<Namespace>;

    async fn open(station: &Station) -> Option<(Self, Vec<Namespace>)> {
        let route = (station, (TARGET_IP, 4420).into());
        let mut controller = Controller::attach(route, CALLER).await.ok()?;
        assert!(controller.ask_for_queues(2).await.ok()? >= 2);
        let open = |id| controller.open_queue(id, SLOTS as u16, WINDOW);
        let queues = [open(1).await.ok()?, open(2).await.ok()?];
        let found = controller.scan().await.ok()?;
        let host = Self {
            admin: controller.admin,
            queues,
            namespaces: found.iter().map(|it| it.id).collect(),
            slots: BTreeMap::new(),
            steps: 0,
        };
        Some((host, found))
    }

    fn connection(&mut self, slot: usize) -> &mut Connection {
        &mut self.queues[slot % 2].connection
    }

    async fn start(&mut self, slot: usize, job: &Job) {
        let (id, (first, count)) = (self.namespaces[job.disk], job.blocks());
        let queue = &mut self.queues[slot % 2];
        let keyed = |command: Command| {
            let command = command.keyed(queue.connection.at(slot * EXTENT), job.bytes.len());
            match slot < SLOTS / 2 {
                true => command.invalidating(),
                false => command,
            }
        };
        let command = match job.kind {
            Kind::Read => keyed(Command::read(id, first, count)),
            Kind::Write if job.is_inside => {
                Command::write(id, first, count).in_capsule(&job.data())
            }
            Kind::Write => keyed(Command::write(id, first, count)),
            Kind::WriteZeroes => Command::write_zeroes(id, first, count),
            Kind::Deallocate => {
                let ranges = [(first, 1), (first + 1, count as u32 - 1)];
                Command::deallocate(id, 2).in_capsule(&range_list(&ranges))
            }
            Kind::Flush => Command::flush(id),
        };
        let command = command.with(12, FORCE_UNIT_ACCESS * u32::from(job.is_forced));
        if let Ok(command) = queue.submit(command).await {
            self.slots.insert((queue.id, command), slot);
        }
    }

    fn poll(&mut self) -> Option<(usize, Option<String>)> {
        let answer = self.queues.iter_mut().find_map(Queue::try_answer)?;
        let slot = self.slots.remove(&(answer.queue, answer.command))?;
        Some((slot, answer.ok().err().map(|it| format!("{it:x?}"))))
    }

    async fn tend(&mut self) {
        while self.admin.try_answer().is_some() {}
        self.steps += 1;
        if self.steps.is_multiple_of(ADMIN_INTERVAL) && self.admin.outstanding() < 4 {
            let health = Command::get_log(0x02, 0, 512).keyed(self.admin.connection.at(0), 512);
            for command in [Command::keep_alive(), health] {
                // The workload finds out that the connection is closed.
                let _ = self.admin.submit(command).await;
            }
        }
    }

    fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        (self.queues.iter_mut().chain([&mut self.admin])).map(|queue| &mut queue.connection)
    }
}

//! One queue of a host, which keeps to its size and checks each completion.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use bluebell::{cm, yield_now};

use super::capsule::{Caller, Command, Completion, connect_request, field, status};
use crate::connection::Connection;
use crate::station::Station;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The target rejected the connection, with this status.
    Rejected(u16),
    /// It was not made for another cause.
    Unreachable,
    Closed,
    /// A command ended with this status.
    Status(u16),
}

pub struct Queue {
    pub connection: Connection,
    pub id: u16,
    pub entries: u16,
    next_command: u16,
    /// Each unanswered command, and the key that its answer may invalidate.
    outstanding: BTreeMap<u16, Option<u32>>,
    /// Those that came while another was awaited.
    answers: VecDeque<Completion>,
}

impl Queue {
    /// Makes the connection, with a window of that many bytes, and sends nothing yet.
    pub async fn open(
        route: (&Station, SocketAddr),
        (id, entries): (u16, u16),
        window: usize,
    ) -> Result<Self, Failure> {
        Self::open_with(route, &connect_request(id, entries), window).await
    }

    pub async fn open_with(
        (station, target): (&Station, SocketAddr),
        request: &[u8; 32],
        window: usize,
    ) -> Result<Self, Failure> {
        let (id, entries) = (field(request, 2, 2), field(request, 6, 2) + 1);
        let room = (entries.min(512) as usize, window);
        let connection = match Connection::open(station, target, request, room).await {
            Ok(connection) => connection,
            Err(cm::Failure::Rejected(rejection))
                if rejection.cause() == cm::Reason::ConsumerReject =>
            {
                let data = rejection.private_data();
                assert_eq!(field(data, 0, 2), 0, "the reject's format");
                return Err(Failure::Rejected(field(data, 2, 2) as u16));
            }
            Err(_) => return Err(Failure::Unreachable),
        };
        assert_eq!(field(&connection.acceptance, 0, 2), 0, "the reply's format");
        let receives = field(&connection.acceptance, 2, 2);
        assert!(receives >= entries - 1, "only {receives} receives");
        Ok(Self {
            connection,
            id: id as u16,
            entries: entries as u16,
            // Linux keeps a generation in the highest bits, so an id is no index.
            next_command: 0xffc0,
            outstanding: BTreeMap::new(),
            answers: VecDeque::new(),
        })
    }

    /// Sends Connect as Linux does: the data is in the capsule, except on an admin queue.
    pub async fn connect(
        &mut self,
        caller: &Caller<'_>,
        controller: u16,
    ) -> Result<Completion, Failure> {
        let keep_alive = if self.id == 0 { caller.keep_alive } else { 0 };
        let command = Command::connect(self.id, self.entries, keep_alive);
        let data = caller.connect_data(controller);
        let command = match self.id {
            0 => self.with_data(command, &data),
            _ => command.in_capsule(&data),
        };
        self.ask(command).await
    }

    /// Puts a command's data at the start of the window.
    pub fn with_data(&mut self, command: Command, data: &[u8]) -> Command {
        self.connection.put(0, data);
        (command.keyed(self.connection.at(0), data.len())).invalidating()
    }

    pub fn outstanding(&self) -> usize {
        self.outstanding.len()
    }

    /// Sends a command as soon as there is room, and returns the id that it was given.
    pub async fn submit(&mut self, Command(mut capsule): Command) -> Result<u16, Failure> {
        let id = self.next_command;
        self.next_command = id.wrapping_add(1);
        if let Some(place) = capsule.get_mut(2..4) {
            place.copy_from_slice(&id.to_le_bytes());
        }
        loop {
            self.poll();
            if self.connection.is_closed() {
                return Err(Failure::Closed);
            }
            // A full queue has one entry empty.
            let has_room = self.outstanding.len() < usize::from(self.entries.max(2) - 1);
            if has_room && self.connection.try_send(&capsule) {
                break;
            }
            yield_now().await;
        }
        let key = (capsule.get(39) == Some(&0x4f)).then(|| field(&capsule, 35, 4) as u32);
        self.outstanding.insert(id, key);
        Ok(id)
    }

    fn poll(&mut self) {
        while let Some(message) = self.connection.try_receive() {
            let answer = Completion::parse(&message);
            let Some(key) = self.outstanding.remove(&answer.command) else {
                panic!("{answer:x?} answers nothing")
            };
            assert!(
                answer.invalidated.is_none() || answer.invalidated == key,
                "{answer:x?} invalidates the wrong key"
            );
            assert_eq!(answer.queue, self.id);
            let is_within = answer.head < self.entries || answer.head == u16::MAX;
            assert!(is_within, "{answer:x?} has a head outside its queue");
            self.answers.push_back(answer);
        }
    }

    pub fn try_answer(&mut self) -> Option<Completion> {
        self.poll();
        self.answers.pop_front()
    }

    /// Sends a command, and waits for its own answer.
    pub async fn ask(&mut self, command: Command) -> Result<Completion, Failure> {
        let id = self.submit(command).await?;
        loop {
            self.poll();
            if let Some(at) = self.answers.iter().position(|it| it.command == id) {
                return Ok(self.answers.remove(at).unwrap());
            }
            if self.connection.is_closed() {
                return Err(Failure::Closed);
            }
            yield_now().await;
        }
    }

    /// The result of a command that should succeed.
    pub async fn execute(&mut self, command: Command) -> Result<u64, Failure> {
        self.ask(command).await?.ok()
    }

    /// The data that a command returns, by way of the start of the window.
    pub async fn fetch(&mut self, command: Command, len: usize) -> Result<Vec<u8>, Failure> {
        let command = self.with_data(command, &vec![0xaa; len]);
        self.execute(command).await?;
        Ok(self.connection.get(0, len))
    }
}

impl Completion {
    pub fn ok(self) -> Result<u64, Failure> {
        match self.status {
            status::SUCCESS => Ok(self.result),
            status => Err(Failure::Status(status)),
        }
    }
}

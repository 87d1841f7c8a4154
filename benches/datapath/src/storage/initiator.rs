//! The commands of one poll group's busy connections, and the checks of what the target posts for them.
//!
//! It takes the commands' data and answers in any order that a host would.

use bluebell::{Array, Memory, MemoryError, Remote};

use super::cases::{Protocol, Shape, Workload};
use super::command::Command;
use super::login::Logins;
use super::null_drive;
use super::null_pair::{Local, Posted};
use super::null_queues::NullQueues;
use super::{nvmf, srp};

/// More than any lap takes.
const MOST_TURNS: usize = 16;

/// The disk, as its protocol names it.
#[derive(Clone, Copy)]
pub(super) enum Volume {
    Srp(srp::Unit),
    Nvmf(nvmf::Namespace),
}

impl Volume {
    /// Makes so many connections that can carry I/O, and finds the disk.
    pub(super) fn log_in(protocol: Protocol, logins: &mut Logins<'_>, connections: u16) -> Self {
        match protocol {
            Protocol::Srp => Self::Srp(srp::Unit::log_in(logins, connections)),
            Protocol::Nvmf => Self::Nvmf(nvmf::Namespace::log_in(logins, connections)),
        }
    }
}

/// How far one command has got.
#[derive(Clone, Copy, Default)]
struct Progress {
    moved: usize,
    /// The last turn that moved any of its data.
    moved_in: usize,
    is_answered: bool,
}

/// The commands that are in flight together. Each busy connection in turn has `depth` of them.
struct Lap {
    oldest: Command,
    commands: Array<Progress>,
    depth: usize,
    /// The busy connections are this one and those that were made after it.
    first_pair: usize,
    /// Where the RAM disk's bytes are.
    disk_start: usize,
}

pub(super) struct Initiator {
    pub(super) queues: NullQueues,
    volume: Volume,
    lap: Lap,
}

impl Initiator {
    pub(super) fn new(
        (queues, volume): (NullQueues, Volume),
        (workload, shape): (Workload, Shape),
        (disk_start, half): (usize, usize),
        memory: Memory,
    ) -> Result<Self, MemoryError> {
        let (busy, depth) = (usize::from(shape.busy), usize::from(shape.depth));
        let lap = Lap {
            oldest: Command {
                workload,
                tag: 1,
                half,
            },
            commands: memory.array(busy * depth, |_| Progress::default())?,
            depth,
            first_pair: queues.pair_count() - busy,
            disk_start,
        };
        Ok(Self {
            queues,
            volume,
            lap,
        })
    }

    /// Runs laps of at least so many commands in all, and returns how many.
    pub(super) fn run(&mut self, least: u64, turn: &mut dyn FnMut()) -> u64 {
        let each = self.lap.commands.len() as u64;
        let laps = least.div_ceil(each);
        for _ in 0..laps {
            self.send_commands();
            self.await_answers(turn);
            self.lap.oldest.tag += each;
        }
        laps * each
    }

    /// The connections take turns, command by command, as they would on a wire.
    fn send_commands(&mut self) {
        let lap = &mut self.lap;
        lap.commands.fill(Progress::default());
        let workload = lap.oldest.workload;
        for nth in 0..lap.depth {
            for index in (nth..lap.commands.len()).step_by(lap.depth) {
                let (pair, tag) = (lap.pair_of(index), lap.oldest.tag + index as u64);
                let command = lap.oldest.with_tag(tag);
                match self.volume {
                    Volume::Srp(unit) => {
                        let len = srp::message_bytes(workload);
                        (self.queues).deliver(pair, len, |iu| unit.write(iu, command));
                    }
                    Volume::Nvmf(namespace) => {
                        let len = nvmf::message_bytes(workload);
                        (self.queues).deliver(pair, len, |it| namespace.write(it, command));
                    }
                }
            }
        }
    }

    fn await_answers(&mut self, turn: &mut dyn FnMut()) {
        let (lap, volume) = (&mut self.lap, self.volume);
        let (workload, mut unanswered) = (lap.oldest.workload, lap.commands.len());
        for now in 0..MOST_TURNS {
            turn();
            self.queues.run_sends(|pair, id, posted| match posted {
                Posted::Write(local, remote) if workload.is_read() => {
                    lap.on_data(pair, local, remote, now);
                }
                Posted::Read(local, remote) if workload == Workload::Write => {
                    lap.on_data(pair, local, remote, now);
                }
                Posted::Send(answer, key) => {
                    let tag = match volume {
                        Volume::Srp(_) => srp::check_answer(answer, key),
                        Volume::Nvmf(_) => nvmf::check_answer(answer, key, id, lap.oldest),
                    };
                    lap.on_answer(pair, lap.oldest.with_tag(tag), now);
                    unanswered -= 1;
                }
                other => panic!("no command asks for {other:x?}"),
            });
            if unanswered == 0 {
                return;
            }
        }
        panic!("the target has not answered {unanswered} commands");
    }
}

impl Lap {
    fn pair_of(&self, index: usize) -> usize {
        self.first_pair + index / self.depth
    }

    /// The command must be in flight on that pair.
    fn progress(&mut self, pair: usize, command: Command) -> &mut Progress {
        let index = (command.tag - self.oldest.tag) as usize;
        assert_eq!(pair, self.pair_of(index), "it is another connection's");
        assert!(!self.commands[index].is_answered, "it has been answered");
        &mut self.commands[index]
    }

    fn on_data(&mut self, pair: usize, local: Local, remote: Remote, turn: usize) {
        let (command, offset) = self.oldest.with_address(remote.address);
        assert_eq!(remote.key, command.remote().key);
        let on_disk = command.disk_offset() + offset;
        match command.workload {
            Workload::SsdRead => assert!(null_drive::has_read(local, on_disk)),
            _ => assert_eq!(local.start, self.disk_start + on_disk),
        }
        let progress = self.progress(pair, command);
        assert_eq!(offset, progress.moved);
        (progress.moved, progress.moved_in) = (offset + local.len, turn);
    }

    fn on_answer(&mut self, pair: usize, command: Command, turn: usize) {
        let (start, len) = (self.disk_start + command.disk_offset(), command.len());
        let progress = self.progress(pair, command);
        progress.is_answered = true;
        assert!(match command.workload {
            Workload::Read | Workload::LargeRead | Workload::SsdRead => progress.moved == len,
            // The READ must have completed, and not only been posted.
            Workload::Write => progress.moved == len && progress.moved_in < turn,
            Workload::InlineWrite => Local { start, len }
                .with(|data| data[0] == command.fill_byte() && data[1..] == data[..len - 1]),
        });
    }
}

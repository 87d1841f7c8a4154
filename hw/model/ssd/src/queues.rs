//! Fetching commands, and posting their completions.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::entry::{Outcome, fail, require, status};
use crate::{Drive, Fault, Submission};

pub(crate) struct SubmissionQueue {
    pub(crate) base: u64,
    pub(crate) entries: u32,
    pub(crate) completion_queue: u16,
    pub(crate) head: u32,
}

pub(crate) struct CompletionQueue {
    base: u64,
    entries: u32,
    head: u32,
    tail: u32,
    phase: bool,
    /// Entries that wait for room, but for their phase.
    backlog: VecDeque<[u32; 4]>,
}

impl CompletionQueue {
    pub(crate) fn new(base: u64, entries: u32) -> Self {
        Self {
            base,
            entries,
            head: 0,
            tail: 0,
            phase: true,
            backlog: VecDeque::new(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Queues {
    pub(crate) submission: BTreeMap<u16, SubmissionQueue>,
    pub(crate) completion: BTreeMap<u16, CompletionQueue>,
    /// The I/O queues that Set Features has allotted.
    pub(crate) allotted: Option<u16>,
    /// Each with the time at which it is due.
    pub(crate) fetched: Vec<(Duration, Submission)>,
}

impl Queues {
    pub(crate) fn open_admin(&mut self, [(base, entries), completions]: [(u64, u32); 2]) {
        let queue = SubmissionQueue {
            base,
            entries,
            completion_queue: 0,
            head: 0,
        };
        self.submission.insert(0, queue);
        (self.completion).insert(0, CompletionQueue::new(completions.0, completions.1));
    }
}

impl Drive {
    pub(crate) fn ring_submissions(&mut self, id: u16, tail: u32, is_ordered: bool) {
        self.counts.submission_doorbells += 1;
        let Some(queue) = self.queues.submission.get_mut(&id) else {
            return self.violate(format!(
                "a doorbell for submission queue {id}, which is absent"
            ));
        };
        let (base, entries, mut head) = (queue.base, queue.entries, queue.head);
        if tail >= entries || tail == head {
            return self.violate(format!("a tail of {tail} at head {head} of {entries}"));
        }
        queue.head = tail;
        if !is_ordered {
            self.violate("a doorbell with no barrier after its entries");
        }
        if self.registers.shutdown != 0 {
            return self.violate("a command after the shutdown notification");
        }
        while head != tail {
            let mut bytes = [0; 64];
            if !self.is_bus_master || !self.memory.read(base + 64 * u64::from(head), &mut bytes) {
                return self.violate(format!("submission queue {id} cannot be reached"));
            }
            let dwords = std::array::from_fn(|at| u32::from_le_bytes(bytes.as_chunks().0[at]));
            self.accept(Submission { queue: id, dwords }, entries);
            head = (head + 1) % entries;
        }
    }

    fn accept(&mut self, command: Submission, entries: u32) {
        let others = (self.queues.fetched.iter()).filter(|(_, it)| it.queue == command.queue);
        let ids = Vec::from_iter(others.map(|(_, it)| it.id()));
        if ids.contains(&command.id()) || command.id() == u16::MAX {
            self.violate(format!("command id {:#x} is not free", command.id()));
        }
        // Silicon need not fetch a command until it starts on it.
        if ids.len() as u32 + 1 >= entries {
            self.violate(format!("submission queue {} overflowed", command.queue));
        }
        if let Some(history) = &mut self.history {
            history.push(command);
        }
        let latency = self.spec.latency.as_nanos() as u64;
        let mut due = self.now;
        if command.queue != 0 {
            due += Duration::from_nanos(self.random.u64(..=latency));
            let is_lost = |fault| match fault {
                Fault::LoseNext => Some(None),
                Fault::WrongId(id) => Some(Some(id)),
                _ => None,
            };
            if let Some(wrong_id) = self.take_fault(is_lost) {
                due = Duration::MAX;
                wrong_id.inspect(|&id| self.complete(command.queue, id, 0, 0));
            }
        }
        self.queues.fetched.push((due, command));
    }

    pub(crate) fn ring_completions(&mut self, id: u16, head: u32) {
        self.counts.completion_doorbells += 1;
        let Some(queue) = self.queues.completion.get_mut(&id) else {
            return self.violate(format!(
                "a doorbell for completion queue {id}, which is absent"
            ));
        };
        let ahead = |index: u32| (index + queue.entries - queue.head) % queue.entries;
        if head >= queue.entries || ahead(head) > ahead(queue.tail) {
            return self.violate(format!(
                "a head of {head}, past what queue {id} has completed"
            ));
        }
        queue.head = head;
    }

    /// Carries out the commands that are due, the earliest first.
    pub(crate) fn work(&mut self) {
        if self.has(Fault::Hang) || self.has(Fault::Fatal) || !self.is_bus_master {
            return;
        }
        let (now, hangs_on_io) = (self.now, self.has(Fault::HangIo));
        let is_due = |(due, command): &mut (Duration, Submission)| {
            *due <= now && (command.queue == 0 || !hangs_on_io)
        };
        let mut due = Vec::from_iter(self.queues.fetched.extract_if(.., is_due));
        due.sort_by_key(|(due, _)| *due);
        for (_, command) in due {
            let (result, status) = match self.execute(&command) {
                Ok(result) => (result, 0),
                Err(refusal) => {
                    if let Some(mistake) = refusal.mistake {
                        self.violate(format!("{mistake}: {command:x?}"));
                    }
                    (0, refusal.status)
                }
            };
            self.complete(command.queue, command.id(), result, status);
        }
        self.post();
    }

    fn execute(&mut self, command: &Submission) -> Outcome {
        // Fused commands, SGLs, metadata and protection information.
        let unused = [
            command.dwords[0] & 0xff00,
            command.dwords[14],
            command.dwords[15],
        ];
        let is_plain = unused == [0; 3] && command.dwords[2..6] == [0; 4];
        require(is_plain, status::INVALID_FIELD, "a field that it lacks")?;
        if command.queue == 0 {
            self.counts.admin_commands += 1;
            return self.execute_admin(command);
        }
        let failure = self.take_fault(|fault| match fault {
            Fault::FailNext(status) => Some(status),
            _ => None,
        });
        failure.map_or_else(|| self.execute_io(command).map(|()| 0), fail)
    }

    fn complete(&mut self, queue: u16, id: u16, result: u32, status: u16) {
        let mut once =
            |wanted| queue != 0 && self.take_fault(|it| (it == wanted).then_some(())).is_some();
        let copies = 1 + usize::from(once(Fault::RepeatCompletion));
        let named = u32::from(queue) + u32::from(once(Fault::WrongQueue));
        let has_wrong_head = self.has(Fault::WrongHead);
        let Some(from) = self.queues.submission.get(&queue) else {
            return;
        };
        let head = if has_wrong_head { 0xffff } else { from.head };
        let last = u32::from(id) | u32::from(status) << 17;
        if let Some(to) = self.queues.completion.get_mut(&from.completion_queue) {
            (to.backlog).extend(std::iter::repeat_n(
                [result, 0, head | named << 16, last],
                copies,
            ));
        }
    }

    fn post(&mut self) {
        let mut is_reachable = true;
        for queue in self.queues.completion.values_mut() {
            while (queue.tail + 1) % queue.entries != queue.head
                && let Some(mut entry) = queue.backlog.pop_front()
            {
                entry[3] |= u32::from(queue.phase) << 16;
                let (bytes, at) = (
                    entry.map(u32::to_le_bytes),
                    queue.base + 16 * u64::from(queue.tail),
                );
                // The phase comes last.
                is_reachable &= self.memory.write(at, bytes[..3].as_flattened())
                    && self.memory.write(at + 12, &bytes[3]);
                queue.tail = (queue.tail + 1) % queue.entries;
                queue.phase ^= queue.tail == 0;
            }
        }
        if !is_reachable {
            self.violate("a completion queue cannot be reached");
        }
    }
}

//! The admin commands. It has none that stores anything, so one that would is a violation.

use crate::entry::{Outcome, blame, fail, require, status};
use crate::queues::{CompletionQueue, SubmissionQueue};
use crate::registers::PAGE;
use crate::{Drive, Submission};

impl Drive {
    pub(crate) fn execute_admin(&mut self, command: &Submission) -> Outcome {
        if self.registers.interrupt_mask & 1 == 0 {
            self.violate("an admin command raised an interrupt, and nothing serves it");
        }
        let id = command.dwords[10] as u16;
        match command.opcode() {
            0x00 => self.delete_submission_queue(id),
            0x01 => self.create_submission_queue(command),
            0x02 => self.get_log_page(command),
            0x04 => self.delete_completion_queue(id),
            0x05 => self.create_completion_queue(command),
            0x06 => (self.identify(command)).and_then(|data| self.give_to_host(command, &data)),
            0x09 => return self.set_features(command),
            _ => blame(status::INVALID_OPCODE, "an admin command that it lacks"),
        }
        .map(|()| 0)
    }

    fn set_features(&mut self, command: &Submission) -> Outcome {
        // The top bit would save the feature on the drive.
        let is_queue_count = command.dwords[10] == 0x07;
        require(
            is_queue_count,
            status::INVALID_FIELD,
            "a feature that it lacks",
        )?;
        let has_queues = self.queues.completion.len() > 1;
        require(
            !has_queues,
            status::SEQUENCE_ERROR,
            "a number of queues, when some exist",
        )?;
        let asked = [command.dwords[11] as u16, (command.dwords[11] >> 16) as u16];
        require(
            !asked.contains(&u16::MAX),
            status::INVALID_FIELD,
            "65536 queues",
        )?;
        // It may allot more than were asked for.
        let allotted = *self.queues.allotted.get_or_insert(self.spec.io_queues);
        Ok(u32::from(allotted - 1) * 0x1_0001)
    }

    fn get_log_page(&mut self, command: &Submission) -> Outcome<()> {
        let [tenth, eleventh, offset, offset_high] = [10, 11, 12, 13].map(|at| command.dwords[at]);
        require(
            tenth as u8 == 0x02,
            status::INVALID_LOG_PAGE,
            "a log that it lacks",
        )?;
        let is_whole_drive = matches!(command.namespace(), 0 | u32::MAX);
        require(
            is_whole_drive,
            status::INVALID_FIELD,
            "the health of one namespace",
        )?;
        let (log, bytes) = (self.health_log(), ((tenth >> 16) as usize + 1) * 4);
        let fits = bytes <= log.len() && [eleventh, offset, offset_high] == [0; 3];
        require(fits, status::INVALID_FIELD, "a read outside the log")?;
        self.give_to_host(command, &log[..bytes])
    }

    /// The id, the base and the entries of a queue to be created.
    fn new_queue(&self, command: &Submission) -> Outcome<(u16, u64, u32)> {
        let (id, entries) = (command.dwords[10] as u16, (command.dwords[10] >> 16) + 1);
        let ([base, _], allotted) = (command.pointers(), self.queues.allotted.unwrap_or(0));
        let is_allotted = (1..=allotted).contains(&id);
        require(
            is_allotted,
            status::INVALID_QUEUE_ID,
            "a queue that was not allotted",
        )?;
        let fits = (2..=self.spec.most_entries).contains(&entries);
        require(
            fits,
            status::INVALID_QUEUE_SIZE,
            "a queue larger than MQES, or of one entry",
        )?;
        let is_contiguous = command.dwords[11] & 1 != 0;
        require(is_contiguous, status::INVALID_FIELD, "a queue in pieces")?;
        require(
            base.is_multiple_of(PAGE),
            status::INVALID_PRP_OFFSET,
            "a misaligned queue",
        )?;
        let has_sizes = self.registers.configuration >> 16 & 0xff == 0x46;
        require(
            has_sizes,
            status::INVALID_QUEUE_SIZE,
            "entry sizes that it lacks",
        )?;
        Ok((id, base, entries))
    }

    fn create_completion_queue(&mut self, command: &Submission) -> Outcome<()> {
        let (id, base, entries) = self.new_queue(command)?;
        let exists = self.queues.completion.contains_key(&id);
        require(!exists, status::INVALID_QUEUE_ID, "a queue that exists")?;
        let interrupts = command.dwords[11] & 2 != 0;
        require(
            !interrupts,
            status::INVALID_FIELD,
            "interrupts, which nothing serves",
        )?;
        let mut ring = vec![0; 16 * entries as usize];
        let is_clear =
            self.memory.read(base, &mut ring) && ring.chunks(16).all(|it| it[14] & 1 == 0);
        require(
            is_clear,
            status::INVALID_FIELD,
            "a ring whose phases are not clear",
        )?;
        (self.queues.completion).insert(id, CompletionQueue::new(base, entries));
        Ok(())
    }

    fn create_submission_queue(&mut self, command: &Submission) -> Outcome<()> {
        let (id, base, entries) = self.new_queue(command)?;
        let exists = self.queues.submission.contains_key(&id);
        require(!exists, status::INVALID_QUEUE_ID, "a queue that exists")?;
        let completion_queue = (command.dwords[11] >> 16) as u16;
        let is_sound =
            completion_queue != 0 && self.queues.completion.contains_key(&completion_queue);
        require(
            is_sound,
            status::INVALID_COMPLETION_QUEUE,
            "an absent completion queue",
        )?;
        if entries > self.spec.accepted_entries {
            return fail(status::INVALID_QUEUE_SIZE);
        }
        let queue = SubmissionQueue {
            base,
            entries,
            completion_queue,
            head: 0,
        };
        self.queues.submission.insert(id, queue);
        Ok(())
    }

    fn delete_submission_queue(&mut self, id: u16) -> Outcome<()> {
        let existed = id != 0 && self.queues.submission.remove(&id).is_some();
        require(
            existed,
            status::INVALID_QUEUE_ID,
            "deleting an absent queue",
        )?;
        self.queues.fetched.retain(|(_, it)| it.queue != id);
        Ok(())
    }

    fn delete_completion_queue(&mut self, id: u16) -> Outcome<()> {
        let is_used = (self.queues.submission.values()).any(|it| it.completion_queue == id);
        require(
            !is_used,
            status::INVALID_QUEUE_DELETION,
            "deleting a queue in use",
        )?;
        let existed = self.queues.completion.remove(&id).is_some();
        require(
            existed,
            status::INVALID_QUEUE_ID,
            "deleting an absent queue",
        )
    }
}

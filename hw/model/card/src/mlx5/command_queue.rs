//! The command queue: 32 slots that change hands by their ownership bit.

use std::time::Duration;

use super::Mlx5;
use super::command::{self, CREATE_QP, INLINE_LEN, Refusal, Status};
use super::eq::Event;
use super::health::FULL_DRIVER;
use super::layout::{entry, hca_cap, header, reply};
use super::mailbox::{Block, DATA_LEN, Delivery, Undelivered, parity, read_chain};
use crate::common::buffer::PAGE_SIZE;
use crate::common::field::{Field, check_reserved};
use crate::fault::Fault;
use crate::machine::Machine;
use crate::violation::{Violation, require, violation};

pub(super) const LOG_SLOTS: u32 = 5;
pub(super) const LOG_SLOT_SIZE: u32 = 6;
const SLOTS: usize = 1 << LOG_SLOTS;
const PCIE_TRANSPORT: u32 = 7;
const MIN_LEN: usize = 8;
const MAX_LEN: usize = 16 << 20;
/// `cmdif_checksum`: 1 signs replies, and 3 also checks commands.
const CHECK_SIGNATURES: u32 = 3;

type Entry = [u8; 1 << LOG_SLOT_SIZE];

#[derive(Clone, Copy)]
enum Due {
    At(Duration),
    WhenPagesAreGiven,
    Never,
}

/// A command that the firmware has accepted and not answered.
struct Running {
    slot: usize,
    entry: Entry,
    input: Vec<u8>,
    output: Vec<Block>,
    due: Due,
    /// Whether an event queue listened when it began. The command that creates one raises nothing.
    announced: bool,
}

#[derive(Default)]
pub(super) struct CommandQueue {
    pub(super) address_high: u32,
    pub(super) address: Option<u64>,
    running: Vec<Running>,
    /// The slots as they stood at the last doorbell barrier.
    fenced: Fenced,
}

struct Fenced([Entry; SLOTS]);

impl Default for Fenced {
    fn default() -> Self {
        Self([[0; _]; _])
    }
}

impl CommandQueue {
    pub(super) fn next_deadline(&self) -> Option<Duration> {
        let deadlines = self.running.iter().filter_map(|command| match command.due {
            Due::At(time) => Some(time),
            Due::WhenPagesAreGiven | Due::Never => None,
        });
        deadlines.min()
    }

    pub(super) fn doorbell_barrier(&mut self, machine: &mut Machine) {
        if let Some(address) = self.address {
            // A queue that is not mapped is reported when its doorbell rings.
            _ = machine.read(address, self.fenced.0.as_flattened_mut());
        }
    }

    fn slot_address(&self, slot: usize) -> Result<u64, Violation> {
        let queue = self.address;
        let queue = queue.ok_or_else(|| violation!(OutOfOrder, "the queue has no address yet"))?;
        Ok(queue + ((slot as u64) << LOG_SLOT_SIZE))
    }
}

impl Mlx5 {
    pub(super) fn set_command_queue_high(&mut self, high: u32) -> Result<(), Violation> {
        self.command_queue.address_high = high;
        Ok(())
    }

    /// Writing the low half latches the address. Its last byte is read-only.
    pub(super) fn set_command_queue_low(&mut self, low: u32) -> Result<(), Violation> {
        match low >> 8 & 7 {
            FULL_DRIVER => self.firmware.interface = FULL_DRIVER,
            state => return self.leave_interface(state),
        }
        let queue = &mut self.command_queue;
        let address = u64::from(queue.address_high) << 32 | u64::from(low & !0xff);
        let aligned = address.is_multiple_of(PAGE_SIZE);
        require!(aligned, BadField, "{address:#x} is not aligned to 4096");
        require!(queue.running.is_empty(), OutOfOrder, "a command is running");
        queue.address = Some(address);
        Ok(())
    }

    pub(super) fn ring_commands(&mut self, slots: u32) -> Result<(), Violation> {
        let starting = self.boot.under_way(self.machine.now);
        require!(!starting, OutOfOrder, "the firmware is still initializing");
        for slot in (0..SLOTS).filter(|slot| slots >> slot & 1 == 1) {
            let accepted = self.accept(slot);
            (self.machine).note(accepted.map_err(|error| error.within(format!("slot {slot}"))));
        }
        self.run_commands();
        Ok(())
    }

    fn accept(&mut self, slot: usize) -> Result<(), Violation> {
        let queue = &self.command_queue;
        let busy = queue.running.iter().any(|command| command.slot == slot);
        require!(!busy, BadCommand, "its last command is still running");
        let mut entry: Entry = [0; _];
        self.machine.read(queue.slot_address(slot)?, &mut entry)?;
        let owned = entry::OWNERSHIP.flag(&entry);
        require!(owned, BadCommand, "the card does not own it");
        // A barrier vouches for one command only, even if the next is the same.
        let fenced = std::mem::replace(&mut self.command_queue.fenced.0[slot], [0; _]);
        if self.machine.sees_barriers && fenced != entry {
            self.machine.report(violation!(
                MissingDoorbellBarrier,
                "command slot {slot} was written after the last barrier"
            ));
        }
        self.machine.commands += 1;
        match self.fetch(&entry) {
            Ok((input, output)) => {
                let due = self.due(header::OPCODE.get(&input) as u16);
                self.command_queue.running.push(Running {
                    slot,
                    entry,
                    input,
                    output,
                    due,
                    announced: self.resources.listens(Event::Command { slot }),
                });
                Ok(())
            }
            Err(Undelivered(status, violation)) => {
                entry::STATUS.set(&mut entry, status as u8);
                self.hand_back(slot, entry, true)?;
                Err(violation)
            }
        }
    }

    fn checksum_mode(&self) -> u32 {
        self.resources.caps.get(hca_cap::CMDIF_CHECKSUM)
    }

    /// Reads a command's input, and the blocks that its output will go to.
    fn fetch(&mut self, entry: &Entry) -> Result<(Vec<u8>, Vec<Block>), Undelivered> {
        let kind = entry::TYPE.get(entry);
        Delivery::Type.check(kind == PCIE_TRANSPORT, || format!("type is {kind}, not 7"))?;
        check_reserved(entry, &[(0, entry::FIELDS)])
            .map_err(|violation| Undelivered(Delivery::Reserved, violation))?;
        let mut chain = |pointer: Field, length: Field, errors| {
            let (bad_length, misaligned): (Delivery, Delivery) = errors;
            let len = length.get(entry) as usize;
            bad_length.check((MIN_LEN..=MAX_LEN).contains(&len), || {
                format!("{length} is {len}")
            })?;
            let (address, token) = (pointer.get64(entry), entry::TOKEN.get(entry));
            let rest = len.saturating_sub(INLINE_LEN);
            read_chain(&mut self.machine, address, rest, token, misaligned)
        };
        let errors = (Delivery::InputLength, Delivery::InputAlignment);
        let blocks = chain(entry::IN_PTR, entry::INLEN, errors)?;
        let errors = (Delivery::OutputLength, Delivery::OutputAlignment);
        let output = chain(entry::OUT_PTR, entry::OUTLEN, errors)?;
        if self.checksum_mode() == CHECK_SIGNATURES {
            let signed = parity(entry) == 0xff && blocks.iter().all(Block::is_signed);
            Delivery::Signature.check(signed, || "a signature is wrong".to_owned())?;
        }
        let mut input = entry[entry::IN.span()].to_vec();
        input.extend(blocks.iter().flat_map(Block::data));
        input.truncate(entry::INLEN.get(entry) as usize);
        Ok((input, output))
    }

    fn due(&mut self, command: u16) -> Due {
        let now = self.machine.now;
        let faults = &mut self.machine.faults;
        if let Some(delay) = faults.take_delay(command) {
            let due = now.checked_add(delay).filter(|&due| due < Duration::MAX);
            return due.map_or(Due::Never, Due::At);
        }
        let Some(count) = faults.take(|fault| match *fault {
            Fault::PagesForCreateQp(count) if command == CREATE_QP => Some(count),
            _ => None,
        }) else {
            return match self.awaits_later_pages(command) {
                true => Due::WhenPagesAreGiven,
                false => Due::At(now),
            };
        };
        self.request_pages(count.try_into().unwrap_or(i32::MAX));
        Due::WhenPagesAreGiven
    }

    pub(super) fn run_commands(&mut self) {
        while let Some(index) = (self.command_queue.running.iter()).position(|c| match c.due {
            Due::At(time) => time <= self.machine.now,
            Due::WhenPagesAreGiven => self.pages.shortfall() <= 0,
            Due::Never => false,
        }) {
            let command = self.command_queue.running.remove(index);
            let answered = self.answer(command);
            self.machine.note(answered);
        }
    }

    fn answer(&mut self, command: Running) -> Result<(), Violation> {
        let mut entry = command.entry;
        let mut output = vec![0; entry::OUTLEN.get(&entry) as usize];
        let starved = matches!(command.due, Due::WhenPagesAreGiven) && self.pages.refused;
        let outcome = match starved {
            true => Err(Refusal::status(Status::NoResources)),
            false => command::execute(self, &command.input, &mut output),
        };
        if let Err(refusal) = outcome {
            let (status, syndrome) = refusal.report(&mut self.machine);
            output.fill(0);
            reply::STATUS.set(&mut output, status);
            reply::SYNDROME.set(&mut output, syndrome);
        }
        let (inline, rest) = output.split_at(output.len().min(INLINE_LEN));
        entry[entry::OUT.span()][..inline.len()].copy_from_slice(inline);
        entry::STATUS.set(&mut entry, 0u8);
        let sign = self.checksum_mode() != 0;
        for (block, data) in command.output.into_iter().zip(rest.chunks(DATA_LEN)) {
            block.fill(&mut self.machine, data, sign)?;
        }
        self.hand_back(command.slot, entry, command.announced)
    }

    fn hand_back(
        &mut self,
        slot: usize,
        mut entry: Entry,
        announce: bool,
    ) -> Result<(), Violation> {
        let address = self.command_queue.slot_address(slot)?;
        let at = |range: &std::ops::Range<usize>| address + range.start as u64;
        let (out, signature) = (entry::OUT.span(), entry::SIG.span());
        entry::OWNERSHIP.set(&mut entry, false);
        if self.checksum_mode() != 0 {
            entry[signature.start] ^= !parity(&entry);
            self.machine.write(at(&signature), &entry[signature])?;
        }
        self.machine.write_guarded(at(&out), &entry[out])?;
        let owner = entry::OWNERSHIP.span();
        self.machine.write_owner(at(&owner), entry[owner.start])?;
        if announce {
            self.resources
                .raise(&mut self.machine, Event::Command { slot });
        }
        Ok(())
    }
}

//! The command register, which changes hands by its go and toggle bits.

use std::time::Duration;

use super::command::{self, Call};
use super::layout::hcr;
use super::{Mlx4, Stage};
use crate::common::eq::Event;
use crate::common::field::check_reserved;
use crate::machine::Health;
use crate::violation::{Violation, require};

/// Commands that may run at once, when they answer by event.
pub(super) const LOG_MAX_COMMANDS: u32 = 4;

type Words = [u8; 0x1c];

/// A command that the firmware has accepted and not answered.
struct Running {
    words: Words,
    /// Whether a doorbell barrier came between the last command and this one.
    fenced: bool,
    due: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Hcr {
    words: Words,
    running: Vec<Running>,
    /// Whether there has been a doorbell barrier since the last command.
    pub(super) fenced: bool,
}

impl Hcr {
    pub(super) fn read(&self, offset: u64) -> u32 {
        u32::from_be_bytes(self.words.as_chunks().0[offset as usize / 4])
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.running.iter().filter_map(|command| command.due).min()
    }
}

impl Mlx4 {
    pub(super) fn write_hcr(&mut self, offset: u64, word: u32) -> Result<(), Violation> {
        let mut words = self.hcr.words;
        let (busy, toggle) = (hcr::GO.flag(&words), hcr::T.flag(&words));
        require!(!busy, BadCommand, "the HCR is written while go is set");
        words.as_chunks_mut().0[offset as usize / 4] = word.to_be_bytes();
        if !hcr::GO.flag(&words) {
            hcr::T.set(&mut words, toggle);
            self.hcr.words = words;
            return Ok(());
        }
        require!(
            hcr::T.flag(&words) != toggle,
            BadCommand,
            "the toggle bit is {}, as it was before",
            u8::from(toggle)
        );
        check_reserved(&words, &[(0, hcr::FIELDS)]).map_err(|v| v.within("the HCR"))?;
        if hcr::E.flag(&words) {
            let heard = self.stage == Stage::Initialized && self.resources.listens(reply(&words));
            require!(heard, OutOfOrder, "no EQ takes the events of commands");
            let room = self.hcr.running.len() < 1 << LOG_MAX_COMMANDS;
            require!(room, BadCommand, "too many commands are running");
        }
        self.hcr.words = words;
        if self.health == Health::Good {
            self.accept(words);
        }
        Ok(())
    }

    fn accept(&mut self, words: Words) {
        self.machine.commands += 1;
        let opcode = hcr::OPCODE.get(&words) as u16;
        let delay = self.machine.faults.take_delay(opcode);
        let due = self.machine.now.checked_add(delay.unwrap_or_default());
        self.hcr.running.push(Running {
            words,
            fenced: std::mem::take(&mut self.hcr.fenced),
            due: due.filter(|&due| due < Duration::MAX),
        });
        // One that answers by event frees the register at once.
        hcr::GO.set(&mut self.hcr.words, !hcr::E.flag(&words));
        self.run_commands();
    }

    pub(super) fn run_commands(&mut self) {
        let now = self.machine.now;
        let is_due = |command: &Running| command.due.is_some_and(|due| due <= now);
        while let Some(index) = self.hcr.running.iter().position(is_due) {
            let Running {
                mut words, fenced, ..
            } = self.hcr.running.remove(index);
            let call = Call {
                param: hcr::IN_PARAM.get64(&words),
                modifier: hcr::IN_MODIFIER.get(&words),
                input: Vec::new(),
            };
            let status = match command::execute(self, &mut words, call, fenced) {
                Ok(()) => 0,
                Err(refusal) => refusal.report(&mut self.machine).0,
            };
            hcr::STATUS.set(&mut words, status);
            hcr::GO.set(&mut words, false);
            match hcr::E.flag(&words) {
                true => self.resources.raise(&mut self.machine, reply(&words)),
                false => self.hcr.words = words,
            }
        }
    }
}

fn reply(words: &Words) -> Event {
    Event::Reply {
        token: hcr::TOKEN.get(words) as u16,
        status: hcr::STATUS.get(words) as u8,
        out: hcr::OUT_PARAM.get64(words),
    }
}

//! The admin queue, which has one command in flight at a time.

use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use super::SsdError;
use super::command::{AdminCommand, Status};
use super::identify::Data;
use super::registers::{Capabilities, ControllerRegisters};
use super::ring::{Ring, ring_bytes};
use crate::dma::{Attachment, Lent};
use crate::platform::{BusAddress, Platform, Registers};
use crate::sizing::footprint::PAGE;
use crate::task::until;

/// Two would do, but this is what drives are tested with.
const ENTRIES: u16 = 32;

/// The static memory that it takes.
pub(super) const BYTES: usize = ring_bytes(ENTRIES as u32) + PAGE;

/// How a command ended.
#[derive(Clone, Copy)]
pub(super) struct Reply {
    pub(super) command: AdminCommand,
    pub(super) status: Status,
    result: u32,
}

impl Reply {
    /// Dword 0 of the completion, if the command succeeded.
    pub(super) fn result(&self) -> Result<u32, SsdError> {
        self.status.check(self.command).map(|()| self.result)
    }
}

pub(super) struct Admin<R> {
    pub(super) registers: ControllerRegisters<R>,
    pub(super) limits: Capabilities,
    pub(super) timeout: Duration,
    ring: Ring<R>,
    page: Lent,
    page_address: BusAddress,
    last_id: u16,
    /// The command in flight, and its deadline.
    pending: Option<(AdminCommand, Duration)>,
}

impl<R: Registers> Admin<R> {
    pub(super) fn new(
        drive: &Attachment<impl Platform<Registers = R>>,
        timeout: Duration,
    ) -> Result<Self, SsdError> {
        let registers = ControllerRegisters::map(drive.platform())?;
        let limits = registers.capabilities()?;
        let page = drive.mapping.lend(PAGE)?;
        Ok(Self {
            registers,
            limits,
            timeout,
            ring: Ring::new(drive, &limits, 0, (ENTRIES, 1))?,
            page_address: drive.mapping.bus(page.start()),
            page,
            last_id: 0,
            pending: None,
        })
    }

    /// Starts a controller that is disabled and no longer ready.
    pub(super) fn enable(&mut self) {
        self.ring.rewind(0);
        self.pending = None;
        let rings = [self.ring.place.submissions, self.ring.place.completions];
        self.registers.enable(&self.limits, rings, ENTRIES);
    }

    /// Whether the controller has become ready, `waited` after it was enabled.
    pub(super) fn has_started(&self, waited: Duration) -> Result<bool, SsdError> {
        if self.registers.sound_status()?.is_ready() {
            self.registers.mask_interrupts();
            return Ok(true);
        }
        match waited < self.limits.timeout {
            true => Ok(false),
            false => Err(SsdError::Timeout {
                waiting_for: "the drive to become ready",
                after: self.limits.timeout,
            }),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.pending.is_none()
    }

    /// The queue must be idle.
    pub(super) fn submit(&mut self, command: AdminCommand, now: Duration) {
        // What a drive leaves unwritten must not read as its last answer.
        for word in self.page.words() {
            word.store(0, Relaxed);
        }
        // The id of all ones means "no command" in the drive's error log.
        self.last_id = (self.last_id + 1) % 0x8000;
        (self.ring).push(&command.encode(self.page_address), self.last_id);
        self.ring.ring();
        self.pending = Some((command, now + self.timeout));
    }

    /// After an error the drive must be reset.
    pub(super) fn poll(&mut self, now: Duration) -> Result<Option<Reply>, SsdError> {
        match (self.ring.pop(), self.pending) {
            (None, Some((command, deadline))) if now >= deadline => Err(SsdError::Timeout {
                waiting_for: command.name(),
                after: self.timeout,
            }),
            (None, _) => Ok(None),
            (Some((completion, result)), Some((command, _)))
                if completion.id() == self.last_id && completion.queue() == 0 =>
            {
                self.ring.acknowledge();
                self.pending = None;
                Ok(Some(Reply {
                    command,
                    status: completion.status(),
                    result,
                }))
            }
            (Some(_), _) => Err(SsdError::BadReply(
                "it completed an admin command that was not in flight",
            )),
        }
    }

    /// Sends a command and waits for it, after any that a dropped future has left in flight.
    pub(super) async fn execute(
        &mut self,
        platform: &impl Platform,
        command: AdminCommand,
    ) -> Result<Reply, SsdError> {
        if !self.is_idle() {
            self.reply(platform).await?;
        }
        self.submit(command, platform.now());
        self.reply(platform).await
    }

    fn reply(&mut self, platform: &impl Platform) -> impl Future<Output = Result<Reply, SsdError>> {
        until(platform, |_| {
            let reply = self.poll(platform.now()).transpose();
            reply.or_else(|| self.registers.sound_status().err().map(Err))
        })
    }

    /// What the last command returned.
    pub(super) fn data(&self) -> Data<'_> {
        Data(self.page.words())
    }
}

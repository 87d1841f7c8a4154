//! The initialisation segment: the card's few registers outside its doorbell pages.

use core::time::Duration;

use super::command_entry::{CommandEntry, ENTRY_BYTES};
use super::layout::initial_seg;
use crate::driver::common::field::Field;
use crate::driver::common::registers::RegisterPage;
use crate::platform::{Bar, Barrier, BusAddress, Platform, Registers};
use crate::sizing::FirmwareVersion;
use crate::sizing::footprint::PAGE;
use crate::task::until;
use crate::verbs::types::Error;

const COMMAND_INTERFACE_REVISION: u32 = 5;
/// As long as Linux allows the firmware to start.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(120);
/// The states of `nic_interface` in which the firmware no longer serves us.
const DISABLED: u32 = 1;
const SW_RESET: u32 = 7;

/// The segment comes first in it, and then the doorbell pages.
pub(super) const BAR: Bar = Bar(0);

pub(super) struct InitSegment<R>(RegisterPage<R>);

impl<R: Registers> InitSegment<R> {
    pub(super) fn map(platform: &impl Platform<Registers = R>) -> Result<Self, Error> {
        Ok(Self(RegisterPage::map(platform, BAR, 0)?))
    }

    pub(super) fn get(&self, field: Field) -> u32 {
        field.extract(self.0.read(field.word()))
    }

    fn write(&self, field: Field, word: u32) {
        self.0.write(field.word(), word);
    }

    pub(super) fn firmware(&self) -> FirmwareVersion {
        let [major, minor, subminor] = [
            initial_seg::fw_rev_major,
            initial_seg::fw_rev_minor,
            initial_seg::fw_rev_subminor,
        ]
        .map(|field| self.get(field) as u16);
        FirmwareVersion::new(major, minor, subminor)
    }

    /// What Linux takes for fatal. A card that has logged a syndrome goes on, unless it asks to be
    /// reset. One that has left the bus seems to ask for that, since it reads as all ones.
    pub(super) fn check_fatal_signs(&self) -> Result<(), Error> {
        if self.get(initial_seg::health_rfr) == 1 {
            self.check_syndrome()?;
        }
        match self.get(initial_seg::nic_interface) {
            DISABLED | SW_RESET => Err(Error::CardTakenDown),
            _ => Ok(()),
        }
    }

    pub(super) fn check_syndrome(&self) -> Result<(), Error> {
        // A card that has left the bus reads as all ones.
        if self.get(initial_seg::health_fw_version) == u32::MAX {
            return Err(Error::CardFailed { syndrome: None });
        }
        match self.get(initial_seg::health_synd) as u8 {
            0 => Ok(()),
            syndrome => Err(Error::CardFailed {
                syndrome: Some(syndrome),
            }),
        }
    }

    pub(super) async fn wait_until_ready(
        &self,
        platform: &impl Platform,
        most: Duration,
    ) -> Result<(), Error> {
        until(platform, |waited| {
            if self.get(initial_seg::initializing) == 0 {
                return Some(Ok(()));
            }
            // A card fresh from a reset may read as all ones for a while, so that is no verdict yet.
            let timeout = Error::Timeout {
                waiting_for: "the card's firmware to start",
                after: waited,
            };
            (waited >= most).then(|| self.check_syndrome().and(Err(timeout)))
        })
        .await
    }

    /// The command ring's entries, and the bytes between them.
    pub(super) fn command_ring(&self) -> Result<(u32, usize), Error> {
        if self.get(initial_seg::cmd_interface_rev) != COMMAND_INTERFACE_REVISION {
            return Err(Error::Unsupported(
                "the card's command interface is not revision 5",
            ));
        }
        let entries = 1 << self.get(initial_seg::log_cmdq_size);
        let stride = 1 << self.get(initial_seg::log_cmdq_stride);
        let fits = stride >= ENTRY_BYTES && entries as usize * stride <= PAGE;
        if !fits || !(2..=u32::BITS).contains(&entries) {
            return Err(Error::BadReply("the size of its command ring"));
        }
        Ok((entries, stride))
    }

    pub(super) fn set_command_ring(&self, ring: BusAddress) {
        self.0.barrier(Barrier::Doorbell);
        // The low word goes last, and its low bits select the full driver interface by being zero.
        self.write(initial_seg::cmdq_phy_addr_63_32, (ring.0 >> 32) as u32);
        self.write(initial_seg::cmdq_phy_addr_31_12, ring.0 as u32);
    }

    pub(super) fn submit(&self, entry: &mut CommandEntry) {
        entry.seal();
        self.0.barrier(Barrier::Doorbell);
        self.write(initial_seg::command_doorbell_vector, 1 << entry.index);
    }

    /// The command's outcome, if the card has given the command entry back.
    pub(super) fn reap(&self, entry: &CommandEntry) -> Option<Result<(), Error>> {
        (!entry.is_with_card()).then(|| {
            self.0.barrier(Barrier::Read);
            entry.outcome()
        })
    }
}

//! `qemu`: boots a firmware on a modelled card, and follows its log.

mod board;
mod host;
pub mod layout;
pub mod machine;
pub mod watch;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use bluebell_model::{Fault, ModelError, Profile};
use bluebell_plan::BadFlags;
use bluebell_plan::flags::CardFlags;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};

pub use self::host::HostFlags;
use self::machine::Machine;
use self::watch::Message;
use crate::card::Card;
use crate::image::Image;
use crate::setup::emulator::Emulator;

/// A user's firmware meets only the faults that are asked for, as in its host tests.
pub const NO_LINK_TRAINING: Fault = Fault::LinkTraining(Duration::ZERO);

/// The flags of `qemu`, but for `--fault`, to which xtask adds its firmware's own.
#[derive(Args)]
#[command(about = None)]
#[group(id = "qemu-flags")]
pub struct Flags {
    /// Succeed at the first line of the log that contains this
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    until: Option<String>,
    /// Report a hang when the log has been silent for this long
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..))]
    patience: Option<u64>,
    /// Record the wire
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// The machine, and what it boots.
    #[command(flatten)]
    pub host: HostFlags,
    #[command(flatten)]
    card: CardFlags,
}

impl Flags {
    /// The card's profile. Fails if such a card cannot have one of `faults`.
    pub fn profile(&self, faults: &[Fault]) -> Result<Profile, BadFlags> {
        let profile = self.card.profile()?;
        let family = profile.family();
        match faults
            .iter()
            .find(|fault| !fault.applies_to(family))
            .cloned()
        {
            Some(fault) => Err(BadFlags(format!(
                "--fault: {}",
                ModelError::ForeignFault { fault, family }
            ))),
            None => Ok(profile),
        }
    }

    /// Boots what [`HostFlags::disk`] gave, and follows it as [`watch::follow`] does. Fails too if
    /// the firmware broke a rule of the card's.
    pub fn boot(
        &self,
        (image, disk): (Image, Vec<u8>),
        profile: &Profile,
        faults: &[Fault],
        log: &mut dyn Write,
        mut judge: impl FnMut(&str) -> Result<Message>,
    ) -> Result<()> {
        let emulator = Emulator::provide(image.arch)?;
        let mut cards = Vec::new();
        for is_used in self.host.cards() {
            cards.push(match is_used {
                true => Card::serve(profile, faults, self.pcap.as_deref())?,
                // A firmware that takes the wrong card fails.
                false => Card::serve(profile, &[Fault::Dead], None)?,
            });
        }
        let layout = (self.host).layout(&image, cards.iter().map(Card::socket).collect())?;
        let mut machine = Machine::boot(emulator, &disk, &layout)?;
        let hang = self.patience.map(Duration::from_secs);
        let outcome = watch::follow(&mut machine, &image.elf, hang, log, |message| {
            match self
                .until
                .as_ref()
                .is_some_and(|text| message.contains(text))
            {
                true => Ok(Message::Last),
                false => judge(message),
            }
        });
        drop(machine);
        match (outcome, cards.into_iter().try_for_each(Card::stop)) {
            // Either may have caused the other.
            (Err(firmware), Err(card)) => bail!("{firmware:#}\n{card:#}"),
            (firmware, card) => firmware.and(card),
        }
    }
}

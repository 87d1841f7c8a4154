//! What an appliance keeps through a power cut: its boot disk, its SSDs, its card, and its cable.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;

use anyhow::Result;
use bluebell_model::{Fault, Profile};

use super::Blueprint;
use crate::arch::Arch;
use crate::card::{Card, FarEnd};
use crate::qemu::layout::Layout;
use crate::qemu::machine::Machine;
use crate::setup::emulator::Emulator;
use crate::ssd::Ssd;

pub(super) struct Hardware {
    arch: Arch,
    disk: Vec<u8>,
    layout: Layout,
    profile: Profile,
    mac: [u8; 6],
    faults: Vec<Fault>,
    pcap: Option<PathBuf>,
    cable: FarEnd,
    boots: u32,
}

impl Hardware {
    pub(super) fn new(plan: &Blueprint) -> Result<Self> {
        Ok(Self {
            arch: plan.image.arch,
            disk: plan.image.disk()?,
            layout: Layout {
                cores: plan.cores,
                watchdog: plan.watchdog,
                counts_instructions: plan.counts_instructions,
                ssds: plan.ssds.to_vec(),
                ..Layout::around(&plan.image, Vec::new())?
            },
            profile: plan.profile.clone(),
            // A guest that has a modelled card too keeps the model's usual address.
            mac: [2, 0, 0, 0, 0, 1 + plan.number],
            faults: plan.faults.to_vec(),
            pcap: plan.pcap.map(PathBuf::from),
            cable: FarEnd::new()?,
            boots: 0,
        })
    }

    /// The free end of the card's cable.
    pub(super) fn cable(&self) -> Result<UnixDatagram> {
        Ok(self.cable.socket.try_clone()?)
    }

    pub(super) fn ssds(&self) -> &[Ssd] {
        &self.layout.ssds
    }

    /// A new QEMU and a new card, so that nothing in memory is left from the last boot.
    pub(super) fn power_on(&mut self) -> Result<(Machine, Card)> {
        self.boots += 1;
        // A new card starts its capture afresh, which must not cost the earlier ones.
        let pcap = self.pcap.as_ref().map(|path| match self.boots {
            1 => path.clone(),
            boot => path.with_added_extension(boot.to_string()),
        });
        let mut card = Card::serve(&self.profile, &self.faults, pcap.as_deref())?;
        card.server.set_mac(self.mac);
        card.lead_to(&self.cable)?;
        self.layout.card_sockets = vec![card.socket()];
        let machine = Machine::boot(Emulator::provide(self.arch)?, &self.disk, &self.layout)?;
        Ok((machine, card))
    }
}

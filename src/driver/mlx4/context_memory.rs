//! The card has almost no memory of its own: its firmware and every context live in ours.
//!
//! Contexts lie in tables in an address space of the card's (ICM). All that we will ever use of it
//! is mapped at bring-up, so creating an object never needs memory for the card.

use super::capabilities::Capabilities;
use super::command::Commands;
use super::layout::init_hca;
use super::opcodes::{
    Command, INIT_HCA, MAP_FA, MAP_ICM, MAP_ICM_AUX, SET_ICM_SIZE, UNMAP_ICM, UNMAP_ICM_AUX,
};
use super::translation::Translations;
use crate::dma::Lent;
use crate::driver::common::field::Field;
use crate::platform::{BusAddress, Platform};
use crate::sizing::Family;
use crate::sizing::footprint::{self, PAGE};
use crate::verbs::backend::Fallible;
use crate::verbs::types::Error;

/// The control keys of each kind of queue start this many entries apart.
const CMPT_SPACING: u64 = 1 << 24;
/// Linux maps this many event queues, however few it declares.
const EVENT_QUEUES: u32 = 1024;
/// The steering table has the size of Linux's smallest profile. Half of it is the hash.
pub(super) const LOG_STEERING_ENTRIES: u32 = 8;
const LOG_STEERING_ENTRY: u32 = 10;
/// The largest piece that Linux maps.
const LOG_LARGEST_PIECE: u32 = 18;
const INIT_HCA_VERSION: u32 = 2;
/// The firmware shares out the event queues.
const SYSTEM_EQS: u32 = 0x1f;
/// 64 bytes, counting from 16.
const LOG_CACHE_LINE: u32 = 2;

/// A range of the card's address space that has memory behind it.
#[derive(Clone, Copy)]
struct Table {
    start: u64,
    pages: usize,
    /// Where INIT_HCA is told of it.
    base: Option<Field>,
}

/// The translation table comes first.
pub(super) struct Tables {
    tables: heapless::Vec<Table, 14>,
    end: u64,
}

impl Tables {
    fn plan(card: &Capabilities, translations: u32) -> Self {
        let sizes = card.entry_sizes;
        let (pairs, cqs, srqs) = (card.pairs.end, card.cqs.end, 2 * card.reserved_srqs);
        let eqs = EVENT_QUEUES.max(card.num_sys_eqs.next_power_of_two());
        let bytes = |entries: u32, size: u32| u64::from(entries) * u64::from(size);
        let spacing = CMPT_SPACING * u64::from(sizes.cmpt);
        // The control keys are at the very start.
        let mut plan = Self {
            tables: heapless::Vec::new(),
            end: 4 * spacing,
        };

        plan.add(Some(init_hca::mtt_base), plan.end, bytes(translations, 8));
        // Room for the largest, so that what the card needs beside it does not depend on our memory.
        plan.end += bytes(Translations::MOST_ENTRIES, 8);
        for (kind, entries) in (0..).zip([pairs, srqs, cqs, eqs]) {
            plan.add(None, kind * spacing, bytes(entries, sizes.cmpt));
        }
        for (base, entries, size) in [
            (
                init_hca::rdmarc_base,
                pairs * u32::from(card.attributes.read_depth),
                sizes.rdmarc,
            ),
            (init_hca::qpc_base, pairs, sizes.qpc),
            (init_hca::cqc_base, cqs, sizes.cqc),
            (init_hca::auxc_base, pairs, sizes.auxc),
            (
                init_hca::mc_base,
                1 << LOG_STEERING_ENTRIES,
                1 << LOG_STEERING_ENTRY,
            ),
            (init_hca::altc_base, pairs, sizes.altc),
            (init_hca::dmpt_base, card.keys.end, sizes.dmpt),
            (init_hca::eqc_base, eqs, sizes.eqc),
            (init_hca::srqc_base, srqs, sizes.srqc),
        ] {
            // Each is aligned to its size.
            let bytes = bytes(entries, size).max(PAGE as u64);
            let start = plan.end.next_multiple_of(bytes);
            plan.add(Some(base), start, bytes);
            plan.end = start + bytes;
        }
        plan
    }

    fn add(&mut self, base: Option<Field>, start: u64, bytes: u64) {
        let pages = (bytes as usize).div_ceil(PAGE);
        let added = self.tables.push(Table { start, pages, base });
        assert!(added.is_ok(), "there is room for each that `plan` lists");
    }
}

/// The pages that the card holds, until it is reset.
pub(super) struct ContextMemory {
    pub(super) tables: Tables,
    pub(super) translations: Translations,
    /// Without those that translate the static memory.
    pub(super) pages: u32,
}

impl<P: Platform> Commands<'_, P> {
    /// `demand` is all that the card will then hold, but for its table of the static memory.
    fn lend(self, pages: u64, demand: u64) -> Result<Lent, Error> {
        let mapping = self.attachment.mapping;
        mapping
            .lend(pages as usize * PAGE)
            .map_err(|_| Error::CardNeedsMemory {
                pages: demand,
                needed: footprint::card_and_domain(Family::Mlx4, demand),
                free: mapping.memory.free_bytes() as u64,
            })
    }

    /// Gives the firmware the memory that it runs in.
    pub(super) async fn map_firmware_area(self, pages: u32) -> Result<(), Error> {
        let area = self.lend(pages.into(), pages.into())?;
        self.map(
            MAP_FA,
            None,
            self.attachment.mapping.bus(area.start()),
            pages as usize,
        )
        .await
    }

    pub(super) async fn map_contexts(
        self,
        card: &Capabilities,
        held: u32,
    ) -> Result<ContextMemory, Error> {
        let mapping = self.attachment.mapping;
        let tables = Tables::plan(card, Translations::entries(card, mapping)?);
        if tables.end > card.most_context_memory {
            return Err(Error::Unsupported("the card's context memory is too small"));
        }
        let aux_pages = self
            .order_with(SET_ICM_SIZE, 0, tables.end)
            .read(|output| output.immediate())
            .await?;
        let aux_pages = u32::try_from(aux_pages)
            .map_err(|_| Error::BadReply("the size of its auxiliary memory"))?
            as usize;
        let table_pages: usize = tables.tables.iter().map(|table| table.pages).sum();
        let pages = (table_pages + aux_pages) as u64;
        let usable = mapping.memory.extent().len() as u64;
        let for_static = footprint::translation_memory(Family::Mlx4, usable) / PAGE as u64;
        let demand = u64::from(held) + pages - for_static;
        let lent = self.lend(pages, demand)?;

        let mut next = mapping.bus(lent.start());
        let aux = BusAddress(next.0 + (table_pages * PAGE) as u64);
        self.map(MAP_ICM_AUX, None, aux, aux_pages).await?;
        for table in &tables.tables {
            self.map(MAP_ICM, Some(table.start), next, table.pages)
                .await?;
            next.0 += (table.pages * PAGE) as u64;
        }
        let translations = Translations::new(lent, card, mapping);
        Ok(ContextMemory {
            tables,
            translations,
            pages: demand as u32,
        })
    }

    pub(super) async fn unmap_contexts(self, tables: &Tables) -> Result<(), Error> {
        for table in &tables.tables {
            self.order_with(UNMAP_ICM, table.pages as u32, table.start)
                .await?;
        }
        self.order(UNMAP_ICM_AUX, 0).await
    }

    /// Lists adjacent pages as pieces that are each aligned to their size, on both sides.
    async fn map(
        self,
        command: Command,
        start: Option<u64>,
        bus: BusAddress,
        pages: usize,
    ) -> Result<(), Error> {
        let (mut done, bytes) = (0, (pages * PAGE) as u64);
        while done < bytes {
            self.run(command, 0, |input| {
                let mut pieces = 0;
                for [virtual_address, physical] in
                    input.bytes_mut().as_chunks_mut().0.as_chunks_mut().0
                {
                    let Some(log_left) = (bytes - done).checked_ilog2() else {
                        break;
                    };
                    let (from, to) = (start.map_or(0, |start| start + done), bus.0 + done);
                    let log_size = (from | to)
                        .trailing_zeros()
                        .min(log_left)
                        .min(LOG_LARGEST_PIECE);
                    *virtual_address = from.to_be_bytes();
                    *physical = (to | u64::from(log_size - PAGE.ilog2())).to_be_bytes();
                    (done, pieces) = (done + (1 << log_size), pieces + 1);
                }
                input.in_modifier = pieces;
            })
            .await?;
        }
        Ok(())
    }

    /// Tells the card where its tables are, and how large.
    pub(super) fn initialise(self, card: &Capabilities, tables: &Tables) -> impl Fallible {
        // A flag left clear says so, and decides the byte order of atomics.
        const { assert!(cfg!(target_endian = "little")) };
        self.run(INIT_HCA, 0, |input| {
            input.set_wide(init_hca::cmpt_base, 0);
            for table in &tables.tables {
                table
                    .base
                    .inspect(|&base| input.set_wide(base, table.start));
            }
            let log_num_eqs = match card.num_sys_eqs {
                0 => card.event_queues.end.ilog2(),
                _ => SYSTEM_EQS,
            };
            input.set(&[
                (init_hca::version, INIT_HCA_VERSION),
                (init_hca::log_cacheline_sz, LOG_CACHE_LINE),
                (init_hca::cacheline_sz_valid, 1),
                (init_hca::udp_check_port, 1),
                (init_hca::cqe_64, card.cqe_64.into()),
                (init_hca::eqe_64, card.eqe_64.into()),
                (init_hca::log_num_qps, card.pairs.end.ilog2()),
                (init_hca::log_rd_per_qp, card.attributes.read_depth.ilog2()),
                (init_hca::log_num_srqs, card.reserved_srqs.ilog2() + 1),
                (init_hca::log_num_cqs, card.cqs.end.ilog2()),
                (init_hca::log_num_eqs, log_num_eqs),
                (init_hca::num_sys_eqs, card.num_sys_eqs),
                (init_hca::log_dmpt_sz, card.keys.end.ilog2()),
                (init_hca::log_mc_entry_sz, LOG_STEERING_ENTRY),
                (init_hca::log_mc_table_sz, LOG_STEERING_ENTRIES),
                (init_hca::log_mc_hash_sz, LOG_STEERING_ENTRIES - 1),
                (init_hca::uc_group_steering, card.steers_by_address.into()),
                (init_hca::log_max_uars, card.doorbell_pages.end.ilog2()),
            ]);
        })
    }
}

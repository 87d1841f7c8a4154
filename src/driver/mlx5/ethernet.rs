//! The raw Ethernet pair. On this family it is two queues, their interfaces to the port, and a
//! flow table that leads the port's frames to one of them.

use heapless::Vec;

use super::Mlx5;
use super::abandoned::Object;
use super::command_entry::CommandEntry;
use super::completion::user_index;
use super::layout::{flow, header, queue, rqc, sqc, tirc, tisc, wq};
use super::opcodes::*;
use super::pair::Rings;
use crate::dma::Lent;
use crate::driver::common::field::Field;
use crate::platform::Platform;
use crate::sizing::footprint::PAGE;
use crate::verbs::backend::{Fallible, PairSpec};
use crate::verbs::types::{Error, MOST_GROUPS, Mac, PairNumber};

const READY: u32 = 1;
const CYCLIC: u32 = 1;
/// The Ethernet header is in the descriptor, which every card accepts.
const INLINE_L2: u32 = 1;
const OUTER_HEADERS: u32 = 1;
const FORWARD: u32 = 4;
const TO_TIR: u32 = 2;
/// One for the port's own address, and one for each group.
const FLOWS: usize = 1 + MOST_GROUPS;
const LOG_FLOWS: u32 = FLOWS.next_power_of_two().ilog2();
/// All that is not a flow.
const OBJECTS: usize = 7;

/// What exists of the pair.
#[derive(Default)]
pub(super) struct Parts {
    /// In the order that they were made.
    made: Vec<Object, { OBJECTS + FLOWS }>,
    /// Where its flows lead.
    tir: u32,
    table: u32,
    /// It is being created or destroyed. If that is abandoned, all of it must go.
    pub(super) is_changing: bool,
}

impl<P: Platform> Mlx5<P> {
    pub(super) async fn create_ethernet(
        &self,
        spec: &PairSpec,
        pages: &Lent,
    ) -> Result<PairNumber, Error> {
        match &mut *self.card.ethernet.lock() {
            Some(_) => return Err(Error::Busy("the port has an interface already")),
            none => *none = Some(Parts::default()),
        }
        self.with_parts(|parts| parts.is_changing = true);
        let built = self.build_ethernet(spec, pages).await;
        self.with_parts(|parts| parts.is_changing = false);
        match built {
            Ok(sq) => Ok(PairNumber::new(sq)),
            // The rings must not be freed while a queue may have them.
            Err(error) => match self.destroy_ethernet().await {
                Ok(()) => Err(error),
                Err(_) => Err(Error::BadReply(
                    "it would not destroy a queue that it had just made",
                )),
            },
        }
    }

    fn with_parts<T>(&self, visit: impl FnOnce(&mut Parts) -> T) -> Option<T> {
        self.card.ethernet.lock().as_mut().map(visit)
    }

    fn remember(&self, part: Object) {
        let added = self.with_parts(|parts| parts.made.push(part).is_ok());
        assert_eq!(added, Some(true), "there is room for each part of the pair");
    }

    /// Creates one part, and returns its number.
    fn part(
        &self,
        create: Command,
        fill: impl FnMut(&mut CommandEntry) + Unpin,
    ) -> impl Fallible<u32> {
        self.commands().run(create, fill).read(|output| {
            let part = self.created_by(output).expect("each part can be destroyed");
            self.remember(part);
            part.number
        })
    }

    /// What the buffer's command has created, if it succeeded.
    pub(super) fn created_by(&self, output: &CommandEntry) -> Option<Object> {
        let destroy = output.command.destroyer()?;
        let is_flow = |destroy: &Command| destroy.opcode == DELETE_FLOW_TABLE_ENTRY.opcode;
        let number = match is_flow(destroy) {
            // We number the flows ourselves, from 0.
            true => self.with_parts(|parts| {
                let flows = parts.made.iter().filter(|part| is_flow(part.destroy));
                flows.count() as u32
            })?,
            false => output.get(header::object),
        };
        Some(Object { destroy, number })
    }

    pub(super) fn destroy(&self, Object { destroy, number }: Object) -> impl Fallible {
        let table = self.with_parts(|parts| parts.table).unwrap_or(0);
        self.commands().run(*destroy, move |input| {
            let in_table = |field| [(flow::table_id, table), (field, number)];
            let is = |command: Command| command.opcode == destroy.opcode;
            if is(DESTROY_FLOW_TABLE) {
                input.set(&[(flow::table_id, number)]);
            } else if is(DESTROY_FLOW_GROUP) {
                input.set(&in_table(flow::destroyed_group_id));
            } else if is(DELETE_FLOW_TABLE_ENTRY) {
                input.set(&in_table(flow::flow_index));
            } else {
                input.set(&[(header::object, number)]);
            }
        })
    }

    async fn build_ethernet(&self, spec: &PairSpec, pages: &Lent) -> Result<u32, Error> {
        let domain = self.part(ALLOC_TRANSPORT_DOMAIN, |_| {}).await?;
        // Our frames leave by our own port, even if the card's two are bonded.
        let affinity = (
            tisc::strict_lag_tx_port_affinity,
            self.card.capabilities.can_bond.into(),
        );
        let fill =
            |input: &mut CommandEntry| input.set(&[(tisc::transport_domain, domain), affinity]);
        let tis = self.part(CREATE_TIS, fill).await?;
        let (send, recv) = (&spec.grant.send, &spec.grant.recv);
        // The format is free-running where that is offered, and otherwise the card's default.
        let [send_format, recv_format] = self.card.capabilities.is_real_time_only.map(u32::from);
        let own = [
            (queue::ts_format, send_format),
            (sqc::min_wqe_inline_mode, INLINE_L2),
            (sqc::flush_in_error_en, 1),
            (sqc::tis_lst_sz, 1),
            (sqc::tis_num_0, tis),
            (wq::uar_page, spec.doorbells.0),
        ];
        let commands = &[CREATE_SQ, MODIFY_SQ];
        let ring = (recv.ring_bytes, send.ring_entries, send.stride);
        let sq = self.queue(commands, (spec, pages), ring, &own).await?;

        // VLAN tags stay in the frame.
        let own = &[
            (rqc::vsd, 1),
            (rqc::flush_in_error_en, 1),
            (queue::ts_format, recv_format),
        ];
        let commands = &[CREATE_RQ, MODIFY_RQ];
        let ring = (0, recv.ring_entries, recv.stride);
        let rq = self.queue(commands, (spec, pages), ring, own).await?;

        let tir = self.part(CREATE_TIR, |input| {
            input.set(&[(tirc::inline_rqn, rq), (tirc::transport_domain, domain)])
        });
        let tir = tir.await?;
        self.with_parts(|parts| parts.tir = tir);
        Ok(sq)
    }

    /// Makes a queue that is ready, whose ring starts `offset` bytes into the pair's pages.
    async fn queue(
        &self,
        [create, modify]: &'static [Command; 2],
        (spec, pages): (&PairSpec, &Lent),
        (offset, entries, stride): (u32, u32, u32),
        own: &[(Field, u32)],
    ) -> Result<u32, Error> {
        if !(offset as usize).is_multiple_of(PAGE) {
            return Err(Error::Invalid("a raw receive ring must fill whole pages"));
        }
        let listed = ((entries * stride) as usize).div_ceil(PAGE);
        let created = self.part(create.listing(listed), |input| {
            input.set(own);
            input.set(&[
                (queue::user_index, user_index(spec.table_index.index)),
                (queue::cqn, spec.cq.0),
                (wq::wq_type, CYCLIC),
                (wq::pd, spec.domain.0),
                (wq::log_wq_stride, stride.ilog2()),
                (wq::log_wq_sz, entries.ilog2()),
            ]);
            let (mapping, record) = (self.attachment.mapping, Rings::of(pages, spec).recv_record);
            input.set_wide(wq::dbr_addr, 0, mapping.bus(record.cast()).0);
            let mut first = mapping.bus(pages.start());
            first.0 += u64::from(offset);
            input.set_pages(first, PAGE, listed);
        });
        let number = created.await?;

        let fields = [(header::object, number), (queue::state, READY)];
        self.commands().order(*modify, &fields).await?;
        Ok(number)
    }

    /// Leads the frames for the port's own address, and for `groups`, to the pair.
    pub(super) async fn steer(&self, groups: &[Mac]) -> Result<(), Error> {
        let commands = self.commands();
        let tir = self.with_parts(|parts| parts.tir).unwrap_or(0);
        commands.ask_for_groups(groups).await?;
        let table = self.part(CREATE_FLOW_TABLE, |input| {
            input.set(&[(flow::log_size, LOG_FLOWS)])
        });
        let table = (flow::table_id, table.await?);
        self.with_parts(|parts| parts.table = table.1);

        let group = self.part(CREATE_FLOW_GROUP, |input| {
            let last = (flow::end_flow_index, (1 << LOG_FLOWS) - 1);
            input.set(&[table, last, (flow::match_criteria_enable, OUTER_HEADERS)]);
            input.set_bytes(flow::dmac_mask, &[0xff; 6]);
        });
        let group = group.await?;

        for (index, mac) in (0..).zip([&self.card.mac].into_iter().chain(groups)) {
            self.part(SET_FLOW_TABLE_ENTRY, |input| {
                input.set(&[
                    table,
                    (flow::flow_index, index),
                    (flow::group_id, group),
                    (flow::action, FORWARD),
                    (flow::destination_list_size, 1),
                    (flow::destination_type, TO_TIR),
                    (flow::destination_id, tir),
                ]);
                input.set_bytes(flow::dmac, &mac.0);
            })
            .await?;
        }
        commands.order(SET_FLOW_TABLE_ROOT, &[table]).await
    }

    /// It can be called again after a failure.
    pub(super) async fn destroy_ethernet(&self) -> Result<(), Error> {
        self.with_parts(|parts| parts.is_changing = true);
        // Taken first: should this future be dropped, the command is still seen to its end.
        while let Some(part) = self.with_parts(|parts| parts.made.pop()).flatten() {
            if let Err(error) = self.destroy(part).await {
                self.remember(part);
                self.with_parts(|parts| parts.is_changing = false);
                return Err(error);
            }
        }
        *self.card.ethernet.lock() = None;
        Ok(())
    }
}

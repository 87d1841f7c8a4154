//! Registered lists of pages (UMEMs), in which rdma-core's VFIO driver puts its rings.
//!
//! A command that names one is rewritten to list the pages itself, and then runs as any other.

use std::collections::BTreeMap;

use super::layout::{cq_umem, qp_umem, umem};
use crate::common::buffer::{Buffer, PAGE_SHIFT, addresses};
use crate::common::field::Field;
use crate::mlx5::command::{CONTEXT, Outcome, PAGE_LIST, QP_CONTEXT};
use crate::mlx5::layout::{cqc, object, qpc};
use crate::mlx5::table::Table;
use crate::mlx5::{Mlx5, cq, qp};
use crate::violation::{Violation, require, violation};

pub(super) const LOG_MAX_UMEMS: u32 = 16;
const LIST: usize = 0x30;
/// An entry's low bits allow reading and writing.
const RIGHTS: u64 = 0b11;
const RECORDS_LEN: u64 = 8;

struct Umem {
    pages: Vec<u64>,
    page_shift: u32,
    /// Where it starts in the first page.
    start: u64,
}

impl Umem {
    /// The pages from the one that holds `offset` on, and the place in that one.
    fn pages_from(&self, offset: u64) -> Result<(&[u64], u64), Violation> {
        let position = self.start.saturating_add(offset);
        let pages = self.pages.get((position >> self.page_shift) as usize..);
        let pages = (pages.filter(|pages| !pages.is_empty()))
            .ok_or_else(|| violation!(OverLimit, "offset {offset:#x} is past its UMEM"))?;
        Ok((pages, position % (1 << self.page_shift)))
    }
}

pub(in crate::mlx5) struct Umems {
    table: Table<Umem>,
    /// Those that each object lies in, by its kind and number.
    users: BTreeMap<(&'static str, u32), Vec<u32>>,
}

impl Default for Umems {
    fn default() -> Self {
        Self {
            table: Table::new("UMEM", 0x81),
            users: BTreeMap::new(),
        }
    }
}

/// How the command that creates one kind of object says where it lies.
struct Placement {
    kind: &'static str,
    /// In the command: whether the ring is in a UMEM, in which, and how far into it.
    ring: [Field; 3],
    /// In the command: whether the doorbell records are in a UMEM, and in which.
    records: [Field; 2],
    context: usize,
    /// In the context: `log_page_size`, `page_offset` and `dbr_addr`.
    direct: [Field; 3],
}

const CQ: Placement = Placement {
    kind: "CQ",
    ring: [cq_umem::VALID, cq_umem::ID, cq_umem::OFFSET],
    records: [cq_umem::DBR_VALID, cq_umem::DBR_ID],
    context: CONTEXT,
    direct: [cqc::LOG_PAGE_SIZE, cqc::PAGE_OFFSET, cqc::DBR_ADDR],
};

const QP: Placement = Placement {
    kind: "QP",
    ring: [qp_umem::VALID, qp_umem::ID, qp_umem::OFFSET],
    records: [qp_umem::DBR_VALID, qp_umem::DBR_ID],
    context: QP_CONTEXT,
    direct: [qpc::LOG_PAGE_SIZE, qpc::PAGE_OFFSET, qpc::DBR_ADDR],
};

impl Placement {
    /// The command with addresses in place of UMEMs, and the UMEMs that it named.
    fn resolve(&self, umems: &Umems, input: &[u8]) -> Result<(Vec<u8>, Vec<u32>), Violation> {
        let (mut command, mut named) = (input.to_vec(), Vec::new());
        let [log_page_size, page_offset, dbr_addr] = self.direct;
        let [valid, id, offset] = self.ring;
        if valid.flag(input) {
            let umem = umems.table.get(id.get(input))?;
            let (pages, start) = umem.pages_from(offset.get64(input))?;
            let unit = 1 << (umem.page_shift - 6);
            let fits = start.is_multiple_of(unit);
            require!(fits, Unimplemented, "a ring {start} bytes into its page");
            log_page_size.set(&mut command[self.context..], umem.page_shift - PAGE_SHIFT);
            page_offset.set(&mut command[self.context..], start / unit);
            command.truncate(PAGE_LIST);
            command.extend(pages.iter().flat_map(|page| page.to_be_bytes()));
            named.push(id.get(input));
        }
        let [valid, id] = self.records;
        if valid.flag(input) {
            let (umem, context) = (
                umems.table.get(id.get(input))?,
                &mut command[self.context..],
            );
            let (pages, start) = umem.pages_from(dbr_addr.get64(context))?;
            let whole = start + RECORDS_LEN <= 1 << umem.page_shift;
            require!(whole, BadField, "the doorbell records cross a page");
            dbr_addr.set(context, pages[0] + start);
            named.push(id.get(input));
        }
        Ok((command, named))
    }

    fn create(&self, card: &mut Mlx5, run: Run, input: &[u8], output: &mut [u8]) -> Outcome {
        let (command, named) = self.resolve(&card.resources.umems, input)?;
        run(card, &command, output)?;
        if !named.is_empty() {
            let user = (self.kind, object::NUMBER.get(output));
            card.resources.umems.users.insert(user, named);
        }
        Ok(())
    }

    fn destroy(&self, card: &mut Mlx5, run: Run, input: &[u8]) -> Outcome {
        run(card, input, &mut [])?;
        let user = (self.kind, object::NUMBER.get(input));
        card.resources.umems.users.remove(&user);
        Ok(())
    }
}

type Run = fn(&mut Mlx5, &[u8], &mut [u8]) -> Outcome;

pub(in crate::mlx5) fn create_cq(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    CQ.create(card, cq::create, input, output)
}

pub(in crate::mlx5) fn destroy_cq(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    CQ.destroy(card, cq::destroy, input)
}

pub(in crate::mlx5) fn create_qp(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    QP.create(card, qp::create, input, output)
}

pub(in crate::mlx5) fn destroy_qp(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    QP.destroy(card, qp::destroy, input)
}

pub(super) fn create(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let page_shift = PAGE_SHIFT + umem::LOG_PAGE_SIZE.get(input);
    let (start, count) = (
        umem::PAGE_OFFSET.get64(input),
        umem::NUM_OF_MTT.get64(input),
    );
    let inside = count > 0 && start < 1 << page_shift;
    require!(inside, BadField, "it starts outside its first page");
    let entries = Vec::from_iter(addresses(&input[LIST..]).take(count as usize));
    let open = entries.iter().all(|entry| entry & RIGHTS == RIGHTS);
    require!(open, Unimplemented, "a page that lacks a right");
    let pages = Vec::from_iter(entries.iter().map(|entry| entry & !RIGHTS));
    let len = count.saturating_mul(1 << page_shift);
    Buffer::new(pages.iter().copied(), page_shift, 0, len)?;
    let umem = Umem {
        pages,
        page_shift,
        start,
    };
    let table = &mut card.resources.umems.table;
    object::NUMBER.set(output, table.insert(1 << LOG_MAX_UMEMS, |_| umem)?);
    Ok(())
}

pub(super) fn destroy(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let (umems, id) = (&mut card.resources.umems, object::NUMBER.get(input));
    let user = umems.users.iter().find(|(_, named)| named.contains(&id));
    let user = user.map(|((kind, number), _)| format!("{kind} {number:#x}"));
    Ok(umems.table.remove(id, user)?)
}

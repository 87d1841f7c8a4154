//! Protection domains and memory keys.

use super::Mlx5;
use super::command::{CONTEXT, Outcome, PAGE_LIST};
use super::layout::{create_mkey, hca_cap, mkc, object, special_contexts};
use super::table::Table;
use crate::common::buffer::{Buffer, Domain, PAGE_SHIFT, Place, addresses};
use crate::common::pairs::Use;
use crate::machine::Machine;
use crate::transport::{Access, Denied, Region};
use crate::violation::{Violation, require, violation};

/// Stands for bus addresses, on a queue pair with `rlky`.
const RESERVED_LKEY: u32 = 0x200;
const MODE_PA: u32 = 0;
const MODE_MTT: u32 = 1;
const ANY_QP: u32 = 0xff_ffff;
/// With `pg_access`, an entry's low bits allow reading and writing.
const MTT_RIGHTS: u64 = 0b11;
/// Enough for 128 GiB in the smallest pages. The model keeps a table in its own memory.
const MAX_OCTWORDS: u32 = 1 << 24;
pub(super) const OCTWORD: usize = 16;

pub(super) struct Mkey {
    pub(super) context: [u8; 64],
    /// The translation table as the driver wrote it.
    pub(super) entries: Vec<u64>,
    pages: Option<Buffer>,
}

impl Mkey {
    pub(super) fn new(context: [u8; 64], entries: Vec<u64>) -> Result<Self, Violation> {
        let (start, len) = (mkc::START_ADDR.get64(&context), mkc::LEN.get64(&context));
        let unbounded = mkc::LENGTH64.flag(&context);
        require!(
            unbounded || start.checked_add(len.saturating_sub(1)).is_some(),
            BadField,
            "{len} bytes at {start:#x} run past the end of the address space"
        );
        let pages = match mkc::ACCESS_MODE_1_0.get(&context) {
            MODE_PA => None,
            MODE_MTT if unbounded => return Err(violation!(BadField, "length64 needs PA mode")),
            MODE_MTT if mkc::FREE.flag(&context) => None,
            MODE_MTT => {
                let shift = mkc::LOG_PAGE_SIZE
                    .checked(&context, "12 or more", |shift| shift >= PAGE_SHIFT)?;
                // The region starts as far into its first page as `start` lies into a page.
                let pages = entries.iter().map(|entry| entry & !MTT_RIGHTS);
                Some(Buffer::new(pages, shift, start % (1 << shift), len)?)
            }
            mode => return Err(violation!(Unimplemented, "access mode {mode}")),
        };
        Ok(Self {
            context,
            entries,
            pages,
        })
    }

    pub(super) fn pd(&self) -> u32 {
        mkc::PD.get(&self.context)
    }
}

/// Who asks, for what, and the key and address.
type Target = (Domain, Access, u32, u64);

impl Table<Mkey> {
    pub(super) fn resolve(
        &self,
        domain: Domain,
        access: Access,
        region: Region,
    ) -> Result<Place<'_>, Denied> {
        if region.key == RESERVED_LKEY && domain.reserved_lkey && access.is_local() {
            return Ok(Place::Bus(region.address));
        }
        let key = self.get(region.key >> 8).map_err(|_| Denied)?;
        let context = &key.context;
        let (start, len) = match mkc::LENGTH64.flag(context) {
            true => (0, u64::MAX),
            false => (mkc::START_ADDR.get64(context), mkc::LEN.get64(context)),
        };
        let right = match access {
            Access::LocalRead => mkc::LR,
            Access::LocalWrite | Access::Receive => mkc::LW,
            Access::RemoteRead => mkc::RR,
            Access::RemoteWrite => mkc::RW,
            Access::RemoteAtomic => mkc::A,
        };
        let offset = region.address.checked_sub(start).ok_or(Denied)?;
        let allowed = (mkc::MKEY_7_0.get(context), key.pd()) == (region.key & 0xff, domain.pd)
            && right.flag(context)
            && !mkc::FREE.flag(context)
            && offset.checked_add(region.len).is_some_and(|end| end <= len);
        match &key.pages {
            _ if !allowed => Err(Denied),
            Some(pages) => Ok(Place::Paged(pages, offset)),
            None => Ok(Place::Bus(region.address)),
        }
    }

    pub(super) fn read(
        &self,
        machine: &mut Machine,
        (domain, access, key, address): Target,
        bytes: &mut [u8],
    ) -> Result<(), Denied> {
        self.resolve(domain, access, Region::new(key, address, bytes))?
            .read(machine, bytes)
    }

    pub(super) fn write(
        &self,
        machine: &mut Machine,
        (domain, access, key, address): Target,
        bytes: &[u8],
    ) -> Result<(), Denied> {
        self.resolve(domain, access, Region::new(key, address, bytes))?
            .write(machine, bytes)
    }
}

pub(super) fn alloc_pd(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    let limit = card.resources.caps.count(hca_cap::LOG_MAX_PD);
    object::NUMBER.set(output, card.resources.pds.insert(limit, |_| ())?);
    Ok(())
}

pub(super) fn dealloc_pd(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let pd = object::NUMBER.get(input);
    let key = card.resources.mkeys.user(|key| key.pd() == pd);
    let user = key
        .or_else(|| card.qps.user(Use::Pd(pd)))
        .or_else(|| card.resources.srqs.user(|srq| srq.pd() == pd))
        .or_else(|| card.ethernet.pd_user(pd));
    Ok(card.resources.pds.remove(pd, user)?)
}

pub(super) fn query_special(_: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    special_contexts::RESD_LKEY.set(output, RESERVED_LKEY);
    Ok(())
}

pub(super) fn create(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let (resources, context) = (&mut card.resources, &input[CONTEXT..]);
    resources.pds.get(mkc::PD.get(context))?;
    mkc::QPN.checked(context, "0xffffff", |qpn| qpn == ANY_QP)?;
    let room = mkc::TRANSLATIONS_OCTWORD_SIZE.at_most(context, MAX_OCTWORDS)?;
    let octwords = create_mkey::TRANSLATIONS_OCTWORD_ACTUAL_SIZE.at_most(input, room)?;
    let list = input[PAGE_LIST..].get(..octwords as usize * OCTWORD);
    let list = list.ok_or_else(|| violation!(BadCommand, "{octwords} octwords are not there"))?;
    let key = Mkey::new(
        std::array::from_fn(|at| context[at]),
        addresses(list).collect(),
    )?;
    if create_mkey::PG_ACCESS.flag(input) {
        let mut used = key
            .entries
            .iter()
            .take(key.pages.as_ref().map_or(0, Buffer::page_count));
        let open = used.all(|entry| entry & MTT_RIGHTS == MTT_RIGHTS);
        require!(
            open,
            Unimplemented,
            "pg_access with a page that lacks a right"
        );
    }
    let limit = resources.caps.count(hca_cap::LOG_MAX_MKEY);
    object::NUMBER.set(output, resources.mkeys.insert(limit, |_| key)?);
    Ok(())
}

pub(super) fn destroy(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    Ok((card.resources.mkeys).remove(object::NUMBER.get(input), None)?)
}

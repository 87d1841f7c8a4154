//! Protection domains and memory keys.

use super::Mlx5;
use super::buffer::{Buffer, PAGE_SHIFT, addresses};
use super::command::{CONTEXT, Outcome, PAGE_LIST};
use super::layout::{create_mkey, hca_cap, mkc, object, special_contexts};
use super::table::Table;
use crate::Violation;
use crate::transport::{Access, Denied, Region};
use crate::violation::{require, violation};

/// Stands for bus addresses, on a queue pair with `rlky`.
const RESERVED_LKEY: u32 = 0x200;
const MODE_PA: u32 = 0;
const MODE_MTT: u32 = 1;
const ANY_QP: u32 = 0xff_ffff;
/// With `pg_access`, an entry's low bits allow reading and writing.
const MTT_RIGHTS: u64 = 0b11;
const OCTWORD: usize = 16;

pub(super) struct Mkey {
    variant: u32,
    pd: u32,
    rights: Vec<Access>,
    /// The first address and the length; `None` for the whole address space.
    bounds: Option<(u64, u64)>,
    pages: Option<Buffer>,
}

/// Who asks for an access.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub(super) pd: u32,
    pub(super) reserved_lkey: bool,
}

pub(super) enum Place<'a> {
    Bus(u64),
    Paged(&'a Buffer, u64),
}

impl Table<Mkey> {
    pub(super) fn resolve(
        &self,
        domain: Domain,
        access: Access,
        region: Region,
    ) -> Result<Place<'_>, Denied> {
        let local = matches!(access, Access::LocalRead | Access::LocalWrite);
        if region.key == RESERVED_LKEY && domain.reserved_lkey && local {
            return Ok(Place::Bus(region.address));
        }
        let key = self.get(region.key >> 8).map_err(|_| Denied)?;
        let (start, len) = key.bounds.unwrap_or((0, u64::MAX));
        let offset = region.address.checked_sub(start).ok_or(Denied)?;
        let allowed = (key.variant, key.pd) == (region.key & 0xff, domain.pd)
            && key.rights.contains(&access)
            && offset.checked_add(region.len).is_some_and(|end| end <= len);
        match &key.pages {
            _ if !allowed => Err(Denied),
            Some(pages) => Ok(Place::Paged(pages, offset)),
            None => Ok(Place::Bus(region.address)),
        }
    }
}

pub(super) fn alloc_pd(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    let limit = card.resources.caps.count(hca_cap::LOG_MAX_PD);
    object::NUMBER.set(output, card.resources.pds.insert(limit, |_| ())?);
    Ok(())
}

pub(super) fn dealloc_pd(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let pd = object::NUMBER.get(input);
    let key = card.resources.mkeys.user(|key| key.pd == pd);
    let user = key.or_else(|| card.qps.user(|qp| qp.queues.domain.pd == pd));
    Ok(card.resources.pds.remove(pd, user)?)
}

pub(super) fn query_special(_: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    special_contexts::RESD_LKEY.set(output, RESERVED_LKEY);
    Ok(())
}

pub(super) fn create(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let (resources, context) = (&mut card.resources, &input[CONTEXT..]);
    let pd = mkc::PD.get(context);
    resources.pds.get(pd)?;
    mkc::QPN.checked(context, "0xffffff", |qpn| qpn == ANY_QP)?;
    let (start, len) = (mkc::START_ADDR.get64(context), mkc::LEN.get64(context));
    let bounds = (!mkc::LENGTH64.flag(context)).then_some((start, len));
    require!(
        bounds.is_none() || start.checked_add(len.saturating_sub(1)).is_some(),
        BadField,
        "{len} bytes at {start:#x} run past the end of the address space"
    );
    let pages = match (mkc::ACCESS_MODE_1_0.get(context), bounds) {
        (MODE_PA, _) => None,
        (MODE_MTT, Some(_)) => Some(translations(input, start, len)?),
        (MODE_MTT, None) => return Err(violation!(BadField, "length64 needs PA mode").into()),
        (mode, _) => return Err(violation!(Unimplemented, "access mode {mode}").into()),
    };
    let rights = [
        (mkc::LR, Access::LocalRead),
        (mkc::LW, Access::LocalWrite),
        (mkc::RR, Access::RemoteRead),
        (mkc::RW, Access::RemoteWrite),
        (mkc::A, Access::RemoteAtomic),
    ];
    let granted = rights.into_iter().filter(|(field, _)| field.flag(context));
    let key = Mkey {
        variant: mkc::MKEY_7_0.get(context),
        pd,
        rights: granted.map(|(_, access)| access).collect(),
        bounds,
        pages,
    };
    let limit = resources.caps.count(hca_cap::LOG_MAX_MKEY);
    object::NUMBER.set(output, resources.mkeys.insert(limit, |_| key)?);
    Ok(())
}

/// The region starts as far into its first page as `start` lies into a page.
fn translations(input: &[u8], start: u64, len: u64) -> Result<Buffer, Violation> {
    let context = &input[CONTEXT..];
    let shift = mkc::LOG_PAGE_SIZE.checked(context, "12 or more", |shift| shift >= PAGE_SHIFT)?;
    let room = mkc::TRANSLATIONS_OCTWORD_SIZE.get(context);
    let octwords = create_mkey::TRANSLATIONS_OCTWORD_ACTUAL_SIZE.at_most(input, room)?;
    let list = input[PAGE_LIST..].get(..octwords as usize * OCTWORD);
    let list = list.ok_or_else(|| violation!(BadCommand, "{octwords} octwords are not there"))?;
    let offset = start % (1 << shift);
    let pages = addresses(list).map(|entry| entry & !MTT_RIGHTS);
    let buffer = Buffer::new(pages, shift, offset, len)?;
    if create_mkey::PG_ACCESS.flag(input) {
        let mut used = addresses(list).take((offset + len).div_ceil(1 << shift) as usize);
        let open = used.all(|entry| entry & MTT_RIGHTS == MTT_RIGHTS);
        require!(
            open,
            Unimplemented,
            "pg_access with a page that lacks a right"
        );
    }
    Ok(buffer)
}

pub(super) fn destroy(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    Ok((card.resources.mkeys).remove(object::NUMBER.get(input), None)?)
}

//! Memory keys: the entries of the protection table.
//!
//! The table's index lies in a key's upper bits, so the card holds each key rotated by a byte.

use std::ops::Range;

use super::command::Call;
use super::layout::{dev_cap, fmr, init_hca, mpt};
use super::{Mlx4, Resources, mtt, tables};
use crate::common::buffer::{Buffer, Domain, Place};
use crate::common::field::check_reserved;
use crate::common::refusal::Outcome;
use crate::machine::Machine;
use crate::transport::{Access, Denied, Region};
use crate::violation::require;

const VALID: u32 = 0;
const FREE: u32 = 0x3;
/// What Linux writes for a key that is to be valid.
const SW_OWNS: u32 = 0xf;
const MAX_FAST_REG_PAGES: u64 = 511;

pub(super) struct Mpt {
    entry: Vec<u8>,
    pages: Option<Buffer>,
}

impl Mpt {
    pub(super) fn pd(&self) -> u32 {
        mpt::PD.get(&self.entry)
    }

    fn is_free(&self) -> bool {
        mpt::STATUS.get(&self.entry) == FREE
    }
}

pub(super) fn type_name(entry: &[u8]) -> &'static str {
    match (mpt::STATUS.get(entry), mpt::PA.flag(entry)) {
        (FREE, _) => "free",
        (_, true) => "PA",
        (_, false) => "MTT",
    }
}

impl Resources {
    fn index_of(&self, key: u32) -> u32 {
        key.rotate_right(8) % self.tables.count(&tables::MPT)
    }

    fn place_of_key(&self, index: u32) -> Range<u64> {
        let (len, index) = (self.cap(dev_cap::D_MPT_ENTRY_SZ).into(), u64::from(index));
        (self.tables).extent(init_hca::DMPT_BASE, len, index..index + 1)
    }

    pub(super) fn resolve(
        &self,
        domain: Domain,
        access: Access,
        region: Region,
    ) -> Result<Place<'_>, Denied> {
        if domain.reserved_lkey && access.is_local() && region.key == self.cap(dev_cap::RSVD_LKEY) {
            return Ok(Place::Bus(region.address));
        }
        let key = (self.mpts.get(self.index_of(region.key))).map_err(|_| Denied)?;
        let entry = &key.entry;
        let right = match access {
            Access::LocalRead => mpt::LR,
            Access::LocalWrite | Access::Receive => mpt::LW,
            Access::RemoteRead => mpt::RR,
            Access::RemoteWrite => mpt::RW,
            Access::RemoteAtomic => mpt::ATOMIC,
        };
        let offset = (region.address.checked_sub(mpt::START.get64(entry))).ok_or(Denied)?;
        let allowed = (mpt::KEY.get(entry).rotate_left(8), key.pd()) == (region.key, domain.pd)
            && right.flag(entry)
            && !key.is_free()
            && (offset.checked_add(region.len)).is_some_and(|end| end <= mpt::LENGTH.get64(entry));
        match &key.pages {
            _ if !allowed => Err(Denied),
            Some(pages) => Ok(Place::Paged(pages, offset)),
            None => Ok(Place::Bus(region.address)),
        }
    }

    /// The entry at a key's index, if it is in the asker's domain.
    fn own_key(&mut self, domain: Domain, key: u32) -> Result<&mut Mpt, Denied> {
        let found = self.mpts.get_mut(self.index_of(key)).ok();
        found.filter(|found| found.pd() == domain.pd).ok_or(Denied)
    }

    pub(super) fn invalidate(&mut self, domain: Domain, key: u32) -> Result<(), Denied> {
        let entry = &mut self.own_key(domain, key)?.entry;
        if !mpt::EN_INV.flag(entry) || mpt::KEY.get(entry).rotate_left(8) != key {
            return Err(Denied);
        }
        mpt::STATUS.set(entry, FREE);
        Ok(())
    }

    /// Gives a free key the pages, rights and low byte of a fast registration.
    pub(super) fn register(
        &mut self,
        machine: &mut Machine,
        domain: Domain,
        request: &[u8],
    ) -> Result<(), Denied> {
        let (start, len) = (fmr::START_ADDR.get64(request), fmr::REG_LEN.get64(request));
        let (shift, name) = (fmr::PAGE_SIZE.get(request), fmr::MEM_KEY.get(request));
        let (key, offset) = (self.own_key(domain, name)?, start % (1 << shift));
        let count = machine
            .note(mtt::page_count(shift, offset, len))
            .ok_or(Denied)?;
        let remote = [fmr::RR, fmr::RW, fmr::ATOMIC].map(|right| right.flag(request));
        let allowed = key.is_free()
            && mpt::FAST_REG.flag(&key.entry)
            && count <= mpt::MTT_SZ.get64(&key.entry).min(MAX_FAST_REG_PAGES)
            && (mpt::RAE.flag(&key.entry) || !remote.contains(&true));
        allowed.then_some(()).ok_or(Denied)?;
        let mut list = vec![0; count as usize * 8];
        let pages = (machine.read(fmr::BUF_LIST.get64(request), &mut list))
            .and_then(|()| mtt::paged(&list, shift, offset, len));
        key.pages = Some(machine.note(pages).ok_or(Denied)?);
        for (from, to) in [
            (fmr::LR, mpt::LR),
            (fmr::LW, mpt::LW),
            (fmr::RR, mpt::RR),
            (fmr::RW, mpt::RW),
            (fmr::ATOMIC, mpt::ATOMIC),
            (fmr::START_ADDR, mpt::START),
            (fmr::REG_LEN, mpt::LENGTH),
        ] {
            to.set(&mut key.entry, from.get64(request));
        }
        mpt::KEY.set(&mut key.entry, name.rotate_right(8));
        mpt::STATUS.set(&mut key.entry, VALID);
        Ok(())
    }
}

pub(super) fn create(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    take_over(card, call.modifier, call.input.clone())
}

fn take_over(card: &mut Mlx4, index: u32, entry: Vec<u8>) -> Outcome {
    let resources = &mut card.resources;
    resources.released_keys.remove(&index);
    resources.check_number(&tables::MPT, index)?;
    resources.check_pd(&entry, mpt::PD)?;
    let is_its_own = |key: u32| resources.index_of(key.rotate_left(8)) == index;
    mpt::KEY.checked(&entry, "one that ends in the command's index", is_its_own)?;
    mpt::REGION.checked(&entry, "1; windows are not modelled", |region| region == 1)?;
    let known = |status| matches!(status, VALID | FREE | SW_OWNS);
    let status = mpt::STATUS.checked(&entry, "0, 3 or 15", known)?;
    let (start, len) = (mpt::START.get64(&entry), mpt::LENGTH.get64(&entry));
    require!(
        start.checked_add(len.saturating_sub(1)).is_some(),
        BadField,
        "{len} bytes at {start:#x} run past the end of the address space"
    );
    let mut pages = None;
    if status != FREE && !mpt::PA.flag(&entry) {
        let list @ (_, shift) = (mpt::MTT_ADDR.get64(&entry), mpt::ENTITY_SIZE.get(&entry));
        // The region starts as far into its first page as `start` lies into a page.
        pages = Some(resources.translate(&mut card.machine, list, start % (1 << shift), len)?);
    }
    Ok(resources.mpts.insert(index, Mpt { entry, pages })?)
}

/// The entry stays in ICM, as the driver's. Linux re-registers memory by changing it there.
pub(super) fn destroy(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let (resources, index) = (&mut card.resources, call.modifier);
    let mut entry = resources.mpts.get(index)?.entry.clone();
    resources.mpts.remove(index, None)?;
    mpt::STATUS.set(&mut entry, SW_OWNS);
    resources.released_keys.insert(index, mpt::KEY.get(&entry));
    let place = resources.place_of_key(index).start;
    Ok((resources.memory).write(&mut card.machine, "its dMPT entry", place, &entry)?)
}

/// Takes back each released entry that the driver has marked as valid again.
pub(super) fn synchronise(card: &mut Mlx4, _: &Call, _: &mut [u8]) -> Outcome {
    for (index, key) in card.resources.released_keys.clone() {
        let (memory, place) = (&card.resources.memory, card.resources.place_of_key(index));
        match memory.read(&mut card.machine, "a dMPT entry", place) {
            Ok(entry) if mpt::KEY.get(&entry) == key => {
                if mpt::STATUS.get(&entry) == VALID {
                    check_reserved(&entry, &[(0, mpt::FIELDS)])?;
                    take_over(card, index, entry)?;
                }
            }
            // Its page has been unmapped since, and perhaps replaced.
            _ => _ = card.resources.released_keys.remove(&index),
        }
    }
    Ok(())
}

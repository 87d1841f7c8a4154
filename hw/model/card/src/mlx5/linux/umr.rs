//! Changing a memory key with a descriptor (UMR): fast registration and invalidation.

use super::layout::umr;
use crate::common::buffer::Domain;
use crate::common::buffer::addresses;
use crate::common::field::{Field, check_reserved};
use crate::common::segment::SEGMENT_LEN;
use crate::common::segment::data;
use crate::machine::Machine;
use crate::mlx5::Resources;
use crate::mlx5::layout::{ctrl, mkc};
use crate::mlx5::mkey::{Mkey, OCTWORD};
use crate::transport::{Access, Denied, Status};
use crate::violation::{Violation, require};

/// Where each part starts in the descriptor.
const CONTROL: usize = SEGMENT_LEN;
const CONTEXT: usize = 0x40;
const LIST: usize = 0x80;
/// A list is written in blocks of this many octwords.
const BLOCK: u64 = 4;

/// The field that each bit of `mkey_mask` selects.
const MASK: &[(u32, Field)] = &[
    (0, mkc::LEN),
    (1, mkc::LOG_PAGE_SIZE),
    (6, mkc::START_ADDR),
    (7, mkc::PD),
    (8, mkc::EN_RINVAL),
    (13, mkc::MKEY_7_0),
    (17, mkc::LR),
    (18, mkc::LW),
    (19, mkc::RR),
    (20, mkc::RW),
    (21, mkc::A),
    (23, mkc::SMALL_FENCE_ON_RDMA_READ_RESPONSE),
    (29, mkc::FREE),
];

pub(in crate::mlx5) fn check(descriptor: &[u8]) -> Result<(), Violation> {
    require!(
        descriptor.len() >= LIST,
        BadDescriptor,
        "ds ends a UMR before its key's context does"
    );
    let control = &descriptor[CONTROL..CONTEXT];
    check_reserved(control, &[(0, umr::FIELDS)])?;
    let stray = (MASK.iter()).fold(umr::MKEY_MASK.get64(control), |mask, (bit, _)| {
        mask & !(1 << bit)
    });
    require!(stray == 0, Unimplemented, "mkey_mask {stray:#x}");
    let (len, rest) = (
        umr::XLT_OCTOWORDS.get(control) as usize * OCTWORD,
        descriptor.len() - LIST,
    );
    let needed = if umr::INLINE.flag(control) {
        len
    } else {
        SEGMENT_LEN
    };
    require!(
        rest >= needed,
        BadDescriptor,
        "ds ends a UMR before its list does"
    );
    Ok(())
}

impl Resources {
    /// Runs a descriptor that passed [`check`]. Only a queue pair made for the purpose may change
    /// the keys of other protection domains.
    pub(in crate::mlx5) fn change_key(
        &mut self,
        machine: &mut Machine,
        (domain, any_domain): (Domain, bool),
        descriptor: &[u8],
    ) -> Result<(), Status> {
        let (control, given) = (&descriptor[CONTROL..], &descriptor[CONTEXT..]);
        let list = self
            .translation_list(machine, domain, descriptor)
            .map_err(|Denied| Status::LocalProtection)?;
        let key = (self.mkeys.get_mut(ctrl::IMM.get(descriptor) >> 8)).map_err(|_| Status::Bind)?;
        let mut context = key.context;
        // Each flag names the state that makes the request fail.
        let refusing = if mkc::FREE.flag(&context) {
            umr::CHECK_FREE
        } else {
            umr::CHECK_NOT_FREE
        };
        let offset = umr::XLT_OFFSET_47_16.get64(control) << 16 | umr::XLT_OFFSET.get64(control);
        let offset = offset * umr::TRANSLATION_OFFSET_EN.get64(control);
        let room = mkc::TRANSLATIONS_OCTWORD_SIZE
            .get64(&context)
            .next_multiple_of(BLOCK);
        let allowed = mkc::UMR_EN.flag(&context)
            && (any_domain || key.pd() == domain.pd)
            && !refusing.flag(control)
            && offset + umr::XLT_OCTOWORDS.get64(control) <= room;
        for (_, field) in MASK
            .iter()
            .filter(|(bit, _)| umr::MKEY_MASK.get64(control) >> bit & 1 == 1)
        {
            field.copy(given, &mut context);
        }
        if !allowed || self.pds.get(mkc::PD.get(&context)).is_err() {
            return Err(Status::Bind);
        }
        let (mut entries, first) = (key.entries.clone(), 2 * offset as usize);
        entries.resize(entries.len().max(first + list.len()), 0);
        entries[first..][..list.len()].copy_from_slice(&list);
        let changed = Mkey::new(context, entries).map_err(|violation| violation.within("UMR"));
        *key = machine.note(changed).ok_or(Status::Bind)?;
        Ok(())
    }

    fn translation_list(
        &self,
        machine: &mut Machine,
        domain: Domain,
        descriptor: &[u8],
    ) -> Result<Vec<u64>, Denied> {
        let (control, rest) = (&descriptor[CONTROL..], &descriptor[LIST..]);
        let len = umr::XLT_OCTOWORDS.get(control) as usize * OCTWORD;
        if umr::INLINE.flag(control) {
            return Ok(addresses(&rest[..len]).collect());
        }
        let mut list = vec![0; len.min(data::BYTE_COUNT.get(rest) as usize)];
        let place = (
            domain,
            Access::LocalRead,
            data::LKEY.get(rest),
            data::ADDR.get64(rest),
        );
        self.mkeys.read(machine, place, &mut list)?;
        Ok(addresses(&list).collect())
    }

    /// A peer's SEND with invalidate.
    pub(in crate::mlx5) fn invalidate(&mut self, domain: Domain, rkey: u32) -> Result<(), Denied> {
        let context = &mut self.mkeys.get_mut(rkey >> 8).map_err(|_| Denied)?.context;
        let named = (mkc::MKEY_7_0.get(context), mkc::PD.get(context)) == (rkey & 0xff, domain.pd);
        (named && mkc::EN_RINVAL.flag(context))
            .then(|| mkc::FREE.set(context, true))
            .ok_or(Denied)
    }
}

//! The tables that INIT_HCA lays out in ICM, and the numbers that they have room for.

use std::ops::Range;

use super::command::Call;
use super::doorbell::{EQS_PER_UAR, FIRST_UAR, LOG_UARS};
use super::layout::dev_cap as cap;
use super::layout::init_hca::{self, *};
use super::{Mlx4, Resources, Stage};
use crate::common::buffer::PAGE_SIZE;
use crate::common::field::Field;
use crate::common::refusal::Outcome;
use crate::violation::{Violation, require, violation};

/// The cMPT has a section of this many entries for each of four kinds.
const CMPT_SHIFT: u32 = 24;
pub(super) const MTT_LEN: u64 = 8;

/// A kind of object that has entries in ICM.
pub(super) struct Kind {
    name: &'static str,
    log_count: Field,
    log_most: Field,
    log_reserved: Field,
    /// Each table's name and base, and the capability that gives its entries' size.
    tables: &'static [(&'static str, Field, Field)],
    cmpt_section: Option<u64>,
}

pub(super) const QP: Kind = Kind {
    name: "QP",
    log_count: LOG_NUM_QPS,
    log_most: cap::LOG_MAX_QP,
    log_reserved: cap::LOG2_RSVD_QPS,
    tables: &[
        ("QPC", QPC_BASE, cap::QPC_ENTRY_SZ),
        ("AUXC", AUXC_BASE, cap::AUX_ENTRY_SZ),
        ("ALTC", ALTC_BASE, cap::ALTC_ENTRY_SZ),
        ("RDMARC", RDMARC_BASE, cap::RDMARC_ENTRY_SZ),
    ],
    cmpt_section: Some(0),
};

pub(super) const SRQ: Kind = Kind {
    name: "SRQ",
    log_count: LOG_NUM_SRQS,
    log_most: cap::LOG_MAX_SRQS,
    log_reserved: cap::LOG2_RSVD_SRQS,
    tables: &[("SRQC", SRQC_BASE, cap::SRQ_ENTRY_SZ)],
    cmpt_section: Some(1),
};

pub(super) const CQ: Kind = Kind {
    name: "CQ",
    log_count: LOG_NUM_CQS,
    log_most: cap::LOG_MAX_CQ,
    log_reserved: cap::LOG2_RSVD_CQS,
    tables: &[("CQC", CQC_BASE, cap::CQC_ENTRY_SZ)],
    cmpt_section: Some(2),
};

pub(super) const EQ: Kind = Kind {
    name: "EQ",
    log_count: LOG_NUM_EQS,
    log_most: cap::LOG_MAX_EQ,
    log_reserved: cap::LOG2_RSVD_EQS,
    tables: &[("EQC", EQC_BASE, cap::EQC_ENTRY_SZ)],
    cmpt_section: Some(3),
};

pub(super) const MPT: Kind = Kind {
    name: "MPT",
    log_count: LOG_MPT_SZ,
    log_most: cap::LOG_MAX_D_MPTS,
    log_reserved: cap::LOG2_RSVD_MRWS,
    tables: &[("dMPT", DMPT_BASE, cap::D_MPT_ENTRY_SZ)],
    cmpt_section: None,
};

const KINDS: [&Kind; 5] = [&QP, &SRQ, &CQ, &EQ, &MPT];

/// A table's name, and a part of it.
type Extent = (&'static str, Range<u64>);

pub(super) fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// INIT_HCA's mailbox.
pub(super) struct Tables([u8; 0x200]);

impl Default for Tables {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Tables {
    pub(super) fn get(&self, field: Field) -> u32 {
        field.get(&self.0)
    }

    pub(super) fn count(&self, kind: &Kind) -> u32 {
        1 << self.get(kind.log_count)
    }

    pub(super) fn group_len(&self) -> usize {
        1 << self.get(LOG_MC_ENTRY_SZ)
    }

    pub(super) fn extent(&self, base: Field, len: u64, entries: Range<u64>) -> Range<u64> {
        let at = |entry: u64| (base.get64(&self.0) << 5).saturating_add(entry * len);
        at(entries.start)..at(entries.end)
    }

    pub(super) fn groups(&self, entries: Range<u64>) -> Range<u64> {
        self.extent(MC_BASE, self.group_len() as u64, entries)
    }
}

impl Resources {
    /// The numbers below this are the firmware's, and so are the EQs that ring on its UARs.
    fn reserved(&self, kind: &Kind) -> u32 {
        let on_its_uars = u32::from(kind.name == EQ.name) * self.cap(cap::NUM_RSVD_UARS);
        (1 << self.cap(kind.log_reserved)).max(on_its_uars * EQS_PER_UAR)
    }

    pub(super) fn reserved_mtts(&self) -> Range<u64> {
        (self.tables).extent(MTT_BASE, MTT_LEN, 0..1 << self.cap(cap::LOG2_RSVD_MTTS))
    }

    fn own_extents(&self, kind: &Kind, numbers: Range<u64>) -> Vec<Extent> {
        let extent = |&(name, base, size): &(_, _, Field)| {
            let log_per_qp = u32::from(name == "RDMARC") * self.tables.get(LOG_RD_PER_QP);
            let len = u64::from(self.cap(size)) << log_per_qp;
            (name, self.tables.extent(base, len, numbers.clone()))
        };
        kind.tables.iter().map(extent).collect()
    }

    fn cmpt(&self, entries: Range<u64>) -> Extent {
        let len = self.cap(cap::C_MPT_ENTRY_SZ).into();
        ("cMPT", self.tables.extent(CMPT_BASE, len, entries))
    }

    /// The ICM that some objects of one kind need.
    fn extents(&self, kind: &Kind, numbers: Range<u32>) -> Vec<Extent> {
        let (start, end) = (numbers.start.into(), numbers.end.into());
        let first = kind.cmpt_section.map(|section| section << CMPT_SHIFT);
        let mut extents = self.own_extents(kind, start..end);
        extents.extend(first.map(|first| self.cmpt(first + start..first + end)));
        extents
    }

    /// Every table but the MTT, whose size the card is not told.
    pub(super) fn whole_tables(&self) -> Vec<Extent> {
        let whole = |kind: &&Kind| self.own_extents(kind, 0..self.tables.count(kind).into());
        let groups = self.tables.groups(0..1 << self.tables.get(LOG_MC_TABLE_SZ));
        let others = [self.cmpt(0..4 << CMPT_SHIFT), ("MCG", groups)];
        KINDS.iter().flat_map(whole).chain(others).collect()
    }

    /// What the firmware uses before the driver has made anything.
    fn firmware_extents(&self) -> Vec<Extent> {
        let reserved = |kind: &&Kind| self.extents(kind, 0..self.reserved(kind));
        let hashed = self.tables.groups(0..1 << self.tables.get(LOG_MC_HASH_SZ));
        let others = [("MTT", self.reserved_mtts()), ("MCG", hashed)];
        KINDS.iter().flat_map(reserved).chain(others).collect()
    }

    /// Checks that a number is the driver's to use.
    pub(super) fn check_range(&self, kind: &Kind, number: u32) -> Result<(), Violation> {
        let (name, first, count) = (kind.name, self.reserved(kind), self.tables.count(kind));
        require!(
            number >= first,
            BadField,
            "{name} {number:#x} is one of the {first} that the firmware reserves"
        );
        require!(
            number < count,
            OverLimit,
            "{name} {number:#x} is past the {count} of INIT_HCA"
        );
        Ok(())
    }

    /// Checks that an object can have this number, and that its ICM is there.
    pub(super) fn check_number(&self, kind: &Kind, number: u32) -> Result<(), Violation> {
        self.check_range(kind, number)?;
        for (table, range) in self.extents(kind, number..number + 1) {
            let what = format!("the {table} entry of {} {number:#x}", kind.name);
            self.memory.check_mapped(&what, &range)?;
        }
        Ok(())
    }

    pub(super) fn check_pd(&self, context: &[u8], pd: Field) -> Result<(), Violation> {
        let first = self.cap(cap::NUM_RSVD_PDS);
        pd.checked(context, "past the firmware's own", |pd| pd >= first)?;
        (pd.at_most(context, (1 << self.cap(cap::LOG_MAX_PD)) - 1)).map(drop)
    }

    pub(super) fn check_uar(&self, context: &[u8], uar: Field) -> Result<(), Violation> {
        let expected = "past the 128 pages of EQ doorbells";
        uar.checked(context, expected, |uar| uar >= FIRST_UAR)?;
        (uar.at_most(context, (1 << self.tables.get(LOG_UAR_SZ)) - 1)).map(drop)
    }

    fn check_tables(&self) -> Result<(), Violation> {
        let context = &self.tables.0;
        VERSION.checked(context, "2", |version| version == 2)?;
        for kind in KINDS {
            kind.log_count
                .at_most(context, self.cap(kind.log_most).min(CMPT_SHIFT))?;
            let enough = |log: u32| 1u32 << log >= self.reserved(kind);
            (kind.log_count).checked(context, "enough for the firmware's own", enough)?;
        }
        CQE_64.at_most(context, self.cap(cap::CQE_64))?;
        EQE_64.at_most(context, self.cap(cap::EQE_64))?;
        LOG_RD_PER_QP.at_most(context, self.cap(cap::LOG_MAX_RA_RES_QP))?;
        LOG_UAR_SZ.at_most(context, LOG_UARS)?;
        LOG_MC_ENTRY_SZ.checked(context, "6 to 12", |log| matches!(log, 6..=12))?;
        let log_groups = LOG_MC_TABLE_SZ.at_most(context, self.cap(cap::LOG_MAX_MCG))?;
        LOG_MC_HASH_SZ.at_most(context, log_groups.min(u16::BITS))?;

        let (mut tables, mtts) = (self.whole_tables(), self.reserved_mtts());
        tables.push(("MTT", mtts.start..mtts.start.saturating_add(PAGE_SIZE)));
        for (index, (name, range)) in tables.iter().enumerate() {
            let size = self.memory.icm_size;
            let inside = range.end <= size;
            require!(
                inside,
                BadIcm,
                "the {name} at {range:#x?} is past the size {size:#x}"
            );
            let aligned = range.start.is_multiple_of(range.end - range.start);
            require!(
                aligned,
                BadIcm,
                "the {name} at {range:#x?} is not aligned to its size"
            );
            if let Some((other, _)) = tables[..index].iter().find(|t| overlap(&t.1, range)) {
                return Err(violation!(BadIcm, "the {name} overlaps the {other}"));
            }
        }
        self.firmware_extents()
            .iter()
            .try_for_each(|(table, range)| {
                (self.memory).check_mapped(&format!("the firmware's part of the {table}"), range)
            })
    }
}

impl Mlx4 {
    /// Fails if a range of ICM holds part of a live object, or of the firmware's own.
    pub(super) fn check_unused(&self, range: &Range<u64>) -> Result<(), Violation> {
        let resources = &self.resources;
        let check = |user: &dyn Fn() -> String, extents: Vec<Extent>| {
            let used = extents.iter().find(|extent| overlap(&extent.1, range));
            used.map_or(Ok(()), |(table, _)| {
                Err(violation!(
                    ObjectInUse,
                    "{} uses this part of the {table}",
                    user()
                ))
            })
        };
        check(&|| "the firmware".to_owned(), resources.firmware_extents())?;
        let live: [Vec<u32>; 5] = [
            self.qps.iter().map(|(qpn, _)| qpn).collect(),
            resources.srqs.numbers().collect(),
            resources.cqs.numbers().collect(),
            resources.eqs.numbers().collect(),
            resources.mpts.numbers().collect(),
        ];
        for (kind, numbers) in KINDS.into_iter().zip(live) {
            for number in numbers {
                let index = number % resources.tables.count(kind);
                let user = || format!("{} {number:#x}", kind.name);
                check(&user, resources.extents(kind, index..index + 1))?;
            }
        }
        Ok(())
    }
}

pub(super) fn init(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let resources = &mut card.resources;
    resources.tables.0.copy_from_slice(&call.input);
    (resources.check_tables()).inspect_err(|_| resources.tables = Tables::default())?;
    card.stage = Stage::Initialized;
    Ok(())
}

pub(super) fn query(card: &mut Mlx4, _: &Call, output: &mut [u8]) -> Outcome {
    output.copy_from_slice(&card.resources.tables.0);
    init_hca::VERSION.set(output, 0u8);
    Ok(())
}

pub(super) fn close(card: &mut Mlx4, _: &Call, _: &mut [u8]) -> Outcome {
    card.drop_objects();
    card.stage = Stage::Running;
    Ok(())
}

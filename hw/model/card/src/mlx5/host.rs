//! A BlueField's host: its functions, which wait to be enabled and may keep their state in the Arm side's pages.

use std::collections::{BTreeMap, BTreeSet};

use super::Mlx5;
use super::command::{Outcome, Refusal, Status};
use super::eq::Event;
use super::function::Mode;
use crate::fault::Fault;
use crate::profile::{Figure, Profile};
use crate::state::HostState;
use crate::violation::{Violation, require, violation};

#[derive(Default)]
pub(super) struct Account {
    pub(super) pages: BTreeSet<u64>,
    /// Asked for, and neither given nor refused yet.
    pub(super) owed: usize,
    /// Offered back, and not taken yet.
    pub(super) spare: usize,
}

pub(super) struct Host {
    pub(super) exists: bool,
    pub(super) enabled: bool,
    /// What the switch's manager has made of the host's vport.
    pub(super) is_cut_off: bool,
    accounts: BTreeMap<u16, Account>,
}

impl Host {
    pub(super) fn new(profile: &Profile) -> Self {
        Self {
            exists: match Mode::of(profile) {
                Mode::Adapter | Mode::Virtual => false,
                Mode::Separated => true,
                Mode::Embedded => profile.get(Figure::HostPf) == Some(1),
            },
            enabled: false,
            is_cut_off: false,
            accounts: BTreeMap::new(),
        }
    }

    pub(super) fn state(&self) -> HostState {
        match (self.exists, self.enabled, self.is_cut_off) {
            (false, ..) => HostState::Absent,
            (_, false, _) => HostState::Waiting,
            (_, _, true) => HostState::CutOff,
            _ => HostState::Running,
        }
    }

    pub(super) fn pages(&self) -> usize {
        self.accounts.values().map(|one| one.pages.len()).sum()
    }

    pub(super) fn is_owed(&self, count: usize) -> bool {
        self.accounts.values().any(|one| one.owed >= count)
    }

    pub(super) fn account(&mut self, id: u16) -> Result<&mut Account, Violation> {
        self.accounts.get_mut(&id).ok_or_else(|| {
            let detail = "without embedded_cpu_function it is the host's";
            violation!(BadField, "function {id} has asked for nothing: {detail}")
        })
    }

    /// Pages that were on their way when the host was disabled are refused without blame.
    pub(super) fn check_wanted(&mut self, id: u16, count: usize) -> Outcome {
        let owed = self.account(id)?.owed;
        require!(
            count <= owed,
            BadField,
            "the host's function {id} is given {count} pages, and asked for {owed}"
        );
        match self.enabled {
            true => Ok(()),
            false => Err(Refusal::status(Status::BadResourceState)),
        }
    }

    pub(super) fn check_disabled(&self) -> Result<(), Violation> {
        require!(
            !self.enabled,
            OutOfOrder,
            "the host's function is still enabled"
        );
        Ok(())
    }

    fn check_switch(&self, id: u16, enable: bool) -> Result<(), Violation> {
        require!(
            self.exists && id == 0,
            NoSuchObject,
            "the host has no function {id}"
        );
        let state = if enable { "enabled" } else { "disabled" };
        require!(
            self.enabled != enable,
            OutOfOrder,
            "the host's function is already {state}"
        );
        Ok(())
    }
}

fn request(function: u16, count: i32) -> Event {
    Event::PageRequest {
        count,
        function,
        embedded: false,
    }
}

impl Mlx5 {
    /// The host's own driver is taken to start at once.
    pub(super) fn enable_host(&mut self, id: u16) -> Outcome {
        self.host.check_switch(id, true)?;
        require!(
            self.resources.listens(request(id, 0)),
            OutOfOrder,
            "no event queue would hear the host's page requests"
        );
        self.host.enabled = true;
        let pages = self.profile.get(Figure::HostPages).unwrap_or(0);
        self.request_host_pages(id, pages.cast_signed());
        Ok(())
    }

    pub(super) fn disable_host(&mut self, id: u16) -> Outcome {
        self.host.check_switch(id, false)?;
        self.host.enabled = false;
        for id in Vec::from_iter(self.host.accounts.keys().copied()) {
            self.request_host_pages(id, i32::MIN);
        }
        Ok(())
    }

    /// No more are offered back than the function has.
    fn request_host_pages(&mut self, id: u16, mut count: i32) {
        let account = self.host.accounts.entry(id).or_default();
        if count < 0 {
            let more = (account.pages.len() - account.spare).min(count.unsigned_abs() as usize);
            account.spare += more;
            count = -(more as i32);
        } else {
            account.owed += count as usize;
        }
        if count != 0 {
            self.resources.raise(&mut self.machine, request(id, count));
        }
    }

    pub(super) fn strike_host_page_requests(&mut self) {
        while let Some((id, count)) = self.machine.faults.take(|fault| match *fault {
            Fault::HostPageRequest { function, pages } if self.host.enabled => {
                Some((function, pages))
            }
            _ => None,
        }) {
            self.request_host_pages(id, count);
        }
    }
}

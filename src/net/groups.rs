//! Reporting our solicited-node groups by MLD, without which a switch that snoops would keep
//! neighbour solicitations from us.

use core::net::Ipv6Addr;
use core::time::Duration;

use super::Interface;
use super::wire::{Query, Report};
use crate::Driver;
use crate::ip::solicited_node;
use crate::platform::Platform;

/// The Unsolicited Report Interval of RFC 3810, within which a join is said a second time.
const REPEAT_WITHIN: Duration = Duration::from_secs(1);
/// Its Older Version Querier Present Timeout.
const V1_LASTS: Duration = Duration::from_secs(260);

#[derive(Clone, Copy, Default)]
pub(super) struct Membership {
    next: Option<(Duration, Report)>,
    v1_until: Duration,
}

impl<D: Driver> Interface<'_, D> {
    fn groups(&self) -> impl Iterator<Item = Ipv6Addr> {
        let [first, second] = [self.link_local(), self.ipv6()].map(|ip| ip.map(solicited_node));
        first.into_iter().chain(second.filter(|_| second != first))
    }

    pub(super) fn join_groups(&self) {
        if self.ipv6().is_some() {
            self.report(Report::Joining);
            self.report_within(REPEAT_WITHIN, Report::Joining);
        }
    }

    pub(super) fn hear_query(&self, query: Query) {
        let is_asked = |group| query.group.is_unspecified() || query.group == group;
        if self.groups().any(is_asked) {
            if query.is_v1 {
                self.membership.borrow_mut().v1_until = self.now() + V1_LASTS;
            }
            self.report_within(query.answer_within, Report::Listening);
        }
    }

    /// The delay is random, so that a link's hosts do not all answer at once.
    fn report_within(&self, most: Duration, report: Report) {
        let delay = self.nic().platform().entropy() % (most.as_millis() as u64 + 1);
        let due = self.now() + Duration::from_millis(delay);
        let next = &mut self.membership.borrow_mut().next;
        if next.is_none_or(|(sooner, _)| due < sooner) {
            *next = Some((due, report));
        }
    }

    pub(super) fn send_due_report(&self) {
        let is_due = |next: &mut (Duration, _)| self.now() >= next.0;
        let due = self.membership.borrow_mut().next.take_if(is_due);
        if let Some((_, report)) = due {
            self.report(report);
        }
    }

    fn report(&self, report: Report) {
        let Some(own) = self.link_local() else { return };
        let report = match self.now() < self.membership.borrow().v1_until {
            true => Report::V1,
            false => report,
        };
        for group in self.groups() {
            self.send(|frame| self.writer.report(frame, own, group, report));
        }
    }
}

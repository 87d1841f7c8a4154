//! The two log pages that a survey's findings fill: the disks' health, and our counters.

use core::fmt::{self, Write};

use heapless::String;

use super::reply::Reply;
use crate::block::Health;
use crate::target::disks::DiskIndex;
use crate::target::nvmf::subsystem::Subsystem;
use crate::target::nvmf::survey::Findings;

/// One disk's health, or else the worst of each figure. A sum would count a drive once for each of
/// its namespaces.
pub(super) fn write_health(
    subsystem: &Subsystem,
    disk: Option<DiskIndex>,
    page: &mut Reply<'_, '_>,
) {
    let findings = subsystem.findings.lock();
    let reports = match disk {
        Some(disk) => &findings.disks[disk.get()..=disk.get()],
        None => &findings.disks,
    };
    let all = || reports.iter().map(|report| &report.health);
    let most = |figure: fn(&Health) -> u64| all().map(figure).max().unwrap_or(0);

    page.number(0..1, all().fold(0, |any, it| any | it.critical_warning));
    page.number(1..3, most(|it| it.temperature.into()));
    let spares = all().map(|it| [it.available_spare, it.available_spare_threshold]);
    page.bytes(
        3,
        &spares
            .filter(|&spare| spare != [0, 0])
            .min()
            .unwrap_or_default(),
    );
    page.number(5..6, most(|it| it.percentage_used.into()));
    let counters: [fn(&Health) -> u64; _] = [
        |it| it.data_units_read,
        |it| it.data_units_written,
        |it| it.read_commands,
        |it| it.write_commands,
        |it| it.busy_minutes,
        |it| it.power_cycles,
        |it| it.power_on_hours,
        |it| it.unsafe_shutdowns,
        |it| it.media_errors,
        |it| it.error_log_entries,
    ];
    for (counter, at) in counters.into_iter().zip((32..).step_by(16)) {
        page.number(at..at + 8, most(counter));
    }
    page.number(192..196, most(|it| it.warning_temperature_minutes.into()));
    page.number(196..200, most(|it| it.critical_temperature_minutes.into()));
}

/// Lines of a name and a number, so that an operator needs no tool of ours to read them.
pub(super) fn write_counters(subsystem: &Subsystem, page: &mut Reply<'_, '_>) {
    let (controllers, queues) = {
        let table = subsystem.controllers.lock();
        (table.iter().count(), table.queue_count())
    };
    let findings = subsystem.findings.lock();
    let mut end = 0;
    let mut line = |name: fmt::Arguments<'_>, value: u64| {
        let mut text = String::<64>::new();
        writeln!(text, "{name} {value}").expect("no name is so long");
        // With very many namespaces and cores the page is full. Half a line would give a wrong number.
        if end + text.len() <= Reply::MOST_BYTES {
            page.bytes(end, text.as_bytes());
        }
        end += text.len();
    };
    line(format_args!("uptime_seconds"), findings.uptime.as_secs());
    line(format_args!("free_bytes"), findings.free_bytes as u64);
    line(format_args!("controllers"), controllers as u64);
    line(format_args!("queues"), queues as u64);
    for (name, value) in named_counters(&findings) {
        line(format_args!("{name}"), value.into());
    }
    for namespace in subsystem.namespaces.iter() {
        let (id, counters) = (namespace.id, findings.disks[namespace.disk.get()].counters);
        for (name, value) in [
            ("errors", counters.errors),
            ("timeouts", counters.timeouts),
            ("resets", counters.resets),
        ] {
            line(format_args!("namespace_{id}_{name}"), value.into());
        }
    }
    for (core, commands) in findings.commands().enumerate() {
        line(format_args!("poll_group_{core}_commands"), commands);
    }
    for (name, value) in findings.port.iter() {
        line(format_args!("port_{name}"), value);
    }
}

fn named_counters(findings: &Findings) -> impl Iterator<Item = (&'static str, u32)> {
    let Findings { card, target, .. } = findings;
    [
        ("queues_accepted", target.queues_accepted),
        ("queues_rejected", target.queues_rejected),
        ("connects_refused", target.connects_refused),
        ("keep_alive_timeouts", target.keep_alive_timeouts),
        ("malformed_capsules", target.malformed_capsules),
        ("card_failures", card.card_failures),
        ("card_resets", card.card_resets),
        ("cq_failures", card.cq_failures),
        ("pair_failures", card.pair_failures),
        ("lost_peers", card.lost_peers),
        ("link_losses", card.link_losses),
        ("address_conflicts", card.address_conflicts),
        ("page_requests", card.page_requests),
        ("page_refusals", card.page_refusals),
        ("lost_events", card.lost_events),
    ]
    .into_iter()
}

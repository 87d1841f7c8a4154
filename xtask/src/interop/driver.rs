//! Rows about Linux's driver itself: what it reports, what it logs, and what it gives back.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bluebell_model::{Counts, Family, Fault, Figure, Profile};
use bluebell_plan::config::speaks_v2;

use super::pair::{Pair, expect};
use crate::linux::lab::Side;

const OWN_SERVER: &str = "rping -s -V -C 1 &
    until rdma resource show cm_id | grep -q 'LISTEN.*:7174 '; do sleep 0.1; done";

pub(super) fn shows_the_limits(pair: &mut Pair) -> Result<()> {
    let shown = pair.run(Side::Guest, "ibv_devinfo -v")?;
    let (profile, _) = pair.card()?;
    for (name, value) in limits(profile)? {
        expect(&shown, &format!("{name}: {value}"))?;
    }
    let version = profile.fw_ver();
    let version = format!(
        "{}.{}.{:04}",
        version.major, version.minor, version.subminor
    );
    expect(&shown, &format!("fw_ver: {version}"))?;
    expect(&shown, "state: PORT_ACTIVE")?;
    expect(&shown, "link_layer: Ethernet")
}

/// What Linux makes of a profile's figures.
fn limits(profile: &Profile) -> Result<Vec<(&'static str, u64)>> {
    let figure = |figure: Figure| {
        let value = profile.get(figure).map(u64::from);
        value.with_context(|| format!("the profile has no {}", figure.name()))
    };
    let power = |log| figure(log).map(|log| 1u64 << log);
    let mut limits = vec![
        ("vendor_part_id", profile.pci_id().device.into()),
        ("max_cqe", power(Figure::LogMaxCqSz)? - 1),
    ];
    if profile.family() == Family::Mlx4 {
        // Linux chooses the numbers of objects itself, and holds back a ring's spare slots.
        limits.extend([
            ("max_qp_wr", figure(Figure::MaxWqes)? - 33),
            (
                "max_sge",
                figure(Figure::MaxSqSg)?.min(figure(Figure::MaxRqSg)?),
            ),
            ("max_qp_init_rd_atom", power(Figure::LogMaxRaReqQp)?),
        ]);
        return Ok(limits);
    }
    // Linux leaves room in a descriptor for the control and remote address segments.
    let sges =
        ((figure(Figure::MaxWqeSzSq)?.min(512) - 32) / 16).min(figure(Figure::MaxWqeSzRq)? / 16);
    limits.extend([
        ("max_qp", power(Figure::LogMaxQp)?),
        // Linux counts requests of its largest kind, which takes four entries of the ring.
        ("max_qp_wr", power(Figure::LogMaxQpSz)? / 4),
        ("max_sge", sges),
        ("max_cq", power(Figure::LogMaxCq)?),
        ("max_qp_rd_atom", power(Figure::LogMaxRaReqQp)?),
        ("max_qp_init_rd_atom", power(Figure::LogMaxRaResQp)?),
    ]);
    Ok(limits)
}

pub(super) fn reloads(pair: &mut Pair) -> Result<()> {
    for _ in 0..2 {
        let loaded = pair.card()?.1.counts();
        let demands_pages = pair.card()?.0.get(Figure::InitPages) != Some(0);
        ensure!(
            loaded.firmware_pages > 0 || !demands_pages,
            "the card was given no pages"
        );
        if Fault::PageRequest(1).applies_to(pair.card()?.0.family()) {
            moves_pages(pair, 24)?;
            moves_pages(pair, -8)?;
        }
        unloads(pair)?;
        pair.run(Side::Guest, "rdma-up")?;
        pings(pair)?;
    }
    Ok(())
}

/// `rping` to the peer, or on a card that cannot reach it, to the guest itself.
pub(super) fn pings(pair: &mut Pair) -> Result<()> {
    let ping = |to| format!("rping -c -V -C 1 -a {to} -v | grep rdma-ping-0");
    if speaks_v2(pair.card()?.0) {
        let client = format!("meet\n{}", ping("$OTHER"));
        pair.together([
            (Side::Peer, "serve 7174 rping -s -V -C 1"),
            (Side::Guest, &client),
        ])?;
    } else {
        pair.run(
            Side::Guest,
            &format!("{OWN_SERVER}\n{}\nwait $!", ping("$ADDRESS")),
        )?;
    }
    Ok(())
}

pub(super) fn unloads(pair: &mut Pair) -> Result<()> {
    pair.run(Side::Guest, "rmmod $RDMA_DRIVER")?;
    let left = pair.card()?.1.counts();
    ensure!(held(left) == 0, "after unloading, the card has {left:?}");
    Ok(())
}

/// Has the firmware ask for so many more pages, or offer some back, and waits for the driver.
fn moves_pages(pair: &Pair, change: isize) -> Result<()> {
    let (_, card) = pair.card()?;
    let wanted = card.counts().firmware_pages.saturating_add_signed(change);
    card.inject(format!("page-request={change}").parse()?);
    await_count(pair, |counts| counts.firmware_pages, wanted)
}

pub(super) fn await_count(pair: &Pair, pages: fn(Counts) -> usize, wanted: usize) -> Result<()> {
    while let held = pages(pair.card()?.1.counts())
        && held != wanted
    {
        ensure!(
            Instant::now() < pair.deadline,
            "the card has {held} pages, and has asked to have {wanted}"
        );
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Every object and page that the card holds.
pub(super) fn held(counts: Counts) -> usize {
    let Counts {
        qps,
        cqs,
        eqs,
        mkeys,
        pds,
        uars,
        addresses,
        firmware_pages,
        host_pages,
        ..
    } = counts;
    qps + cqs + eqs + mkeys + pds + uars + addresses + firmware_pages + host_pages
}

//! Linux's driver on a BlueField's Arm side, in each of its two modes.

use anyhow::{Result, ensure};
use bluebell_model::{Figure, HostState, Profile, Usage};

use super::boots::Boots;
use super::driver::{await_count, unloads};
use super::pair::{Check, Pair};
use crate::linux::lab::Side;
use crate::rows::Rows;

/// Returns what the driver used of the card.
pub(super) fn rows(rows: &mut Rows) -> Result<Usage> {
    let mut usage = Usage::default();
    let modes: [(_, _, _, Check); 2] = [
        ("bluefield3", "1", "DPU", manages_the_switch),
        ("bluefield2", "0", "separated-host", serves_the_host),
    ];
    for (device, is_manager, mode, check) in modes {
        let mut profile = Profile::load(device)?;
        profile.set(Figure::EcpfEswitchManager.name(), is_manager)?;
        let mut boots = Boots::new(rows, Some(&profile));
        boots.row(&format!("the Arm side runs in {mode} mode"), check)?;
        usage.merge(&boots.log_row(&format!("the Arm side logs no warning in {mode} mode"))?);
    }
    Ok(usage)
}

/// Linux enables the host only as it goes to switchdev mode, which the model does not offer.
fn manages_the_switch(pair: &mut Pair) -> Result<()> {
    reaches_the_peer(pair)?;
    host_is(pair, HostState::Waiting)?;
    unloads(pair)
}

fn serves_the_host(pair: &mut Pair) -> Result<()> {
    host_is(pair, HostState::Running)?;
    let (profile, card) = pair.card()?;
    let at_boot = profile.get(Figure::HostPages).unwrap_or(0) as usize;
    await_count(pair, |counts| counts.host_pages, at_boot)?;
    for (change, total) in [(24, at_boot + 24), (-8, at_boot + 16)] {
        card.inject(format!("host-page-request={change}").parse()?);
        await_count(pair, |counts| counts.host_pages, total)?;
    }
    reaches_the_peer(pair)?;
    unloads(pair)?;
    host_is(pair, HostState::Waiting)
}

fn reaches_the_peer(pair: &mut Pair) -> Result<()> {
    let client = "meet\nrping -c -V -C 1 -a $OTHER -v | grep rdma-ping-0";
    pair.together([
        (Side::Guest, "serve 7174 rping -s -V -C 1"),
        (Side::Peer, client),
    ])
    .map(drop)
}

fn host_is(pair: &Pair, wanted: HostState) -> Result<()> {
    let found = pair.card()?.1.host_state();
    ensure!(found == wanted, "the host is {found:?}, not {wanted:?}");
    Ok(())
}

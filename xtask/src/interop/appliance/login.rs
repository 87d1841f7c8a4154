//! Logins that are granted, and logins that are not.

use anyhow::{Result, ensure};

use bluebell_model::Fault;

use crate::interop::initiator::UNEXPLAINED;
use crate::interop::pair::Pair;

pub(super) fn halves(pair: &mut Pair) -> Result<()> {
    let mark = pair.mark()?;
    pair.sh("log_in\n[ $(blockdev --getsize64 $disk) = 67108864 ]\nsrp-logout")?;
    let line = pair.logged(mark, "tried", 1)?;
    // Where it stops depends on the card.
    ensure!(line[0].contains("depths tried 16384, 8192"), "{}", line[0]);
    Ok(())
}

pub(super) fn rejects(pair: &mut Pair) -> Result<()> {
    pair.sh(include_str!("rejects.sh")).map(drop)
}

pub(super) fn keeps_to_its_owner(pair: &mut Pair) -> Result<()> {
    let mark = pair.mark()?;
    pair.sh(include_str!("owner.sh"))?;
    let line = pair.logged(mark, "login from 192.0.2.3 rejected", 1)?;
    ensure!(line[0].contains("srp.allow"), "{}", line[0]);
    Ok(())
}

pub(super) fn leaves_room(pair: &mut Pair) -> Result<()> {
    pair.inject(Fault::LinkUp)?;
    pair.expecting_trouble(UNEXPLAINED, |pair| {
        pair.sh(include_str!("share.sh")).map(drop)
    })
}

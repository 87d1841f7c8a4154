//! Taking the card from Linux's driver, and giving it back.

use anyhow::{Result, ensure};

use super::board;
use crate::interop::driver;
use crate::interop::pair::Pair;
use crate::linux::lab::Side;

pub(super) fn round_trip(pair: &mut Pair) -> Result<()> {
    pair.sh_on(Side::Guest, include_str!("take.sh"))?;
    let card = &pair.bluebell("list")?["cards"][0];
    ensure!(
        card["driver"] == "vfio-pci" && card["ready"] == true,
        "{card}"
    );
    board::passes_check(pair)?;
    pair.sh_on(Side::Guest, include_str!("give-back.sh"))?;
    driver::pings(pair)?;
    pair.run(Side::Guest, "bluebell bind $CARD --force --user user")
        .map(drop)
}

//! The appliance's address by DHCP, its IPv6 address, and its log by UDP.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bluebell_appliance::READY;
use bluebell_model::Fault;

use super::failure::UNEXPLAINED;
use crate::interop::pair::Pair;

/// The appliance asks for the host every few seconds.
const TIME_TO_ARRIVE: Duration = Duration::from_secs(60);
/// As defmt writes it.
const GUEST_IPV6: &str = "2001:0db8:0000:0000:0000:0000:0000:0002";
const LEASE: &str = "the address is 192.0.2.100/24, leased from 192.0.2.2";

pub(super) fn has_a_lease(pair: &mut Pair) -> Result<()> {
    pair.logged(0, LEASE, 1)?;
    pair.sh("kill -USR1 $(cat /run/udhcpd.pid)
        until dumpleases -f /run/udhcpd.leases | grep '^02:00:00:00:00:01 192.0.2.100 '; do sleep 0.1; done
        has ' 1 packets received' ping -c 1 -w 20 192.0.2.100")
        .map(drop)
}

pub(super) fn serves_ipv6(pair: &mut Pair) -> Result<()> {
    let mark = pair.mark()?;
    pair.expecting_trouble(
        &[UNEXPLAINED, &["Reconnecting", "SRP abort"]].concat(),
        |pair| pair.sh(include_str!("ipv6.sh")).map(drop),
    )?;
    for words in [
        "rping: answered 3 pings from [",
        "nvme: login from ",
        "srp: login from ",
    ] {
        pair.logged(mark, &format!("{words}{GUEST_IPV6}"), 1)?;
    }
    Ok(())
}

/// Nobody has had the log's address until now, so the appliance has kept every line.
pub(super) fn sends_its_log(pair: &mut Pair) -> Result<()> {
    pair.sh("socat -u UDP6-RECV:5140 CREATE:/tmp/log >/dev/null 2>&1 &
        echo $! >/tmp/listener
        until ss -lun | grep -q :5140 && [ -e /tmp/log ]; do sleep 0.1; done
        ip address add 2001:db8::9/64 dev eth0 nodad")?;
    hears_all_so_far(pair)?;
    let mark = pair.mark()?;
    pair.inject(Fault::Dead)?;
    pair.logged(mark, READY, 1)?;
    pair.logged(mark, LEASE, 1)?;
    hears_all_so_far(pair)?;
    pair.sh("ip address del 2001:db8::9/64 dev eth0; kill $(cat /tmp/listener)")
        .map(drop)
}

/// Waits until the datagrams have every line that the serial port has carried, in order. A datagram
/// that was sent as the card died may come twice, so there may be more.
fn hears_all_so_far(pair: &mut Pair) -> Result<()> {
    let logged = pair.appliance()?.log.clone();
    let deadline = Instant::now() + TIME_TO_ARRIVE;
    loop {
        let dump = pair.sh("sleep 0.2; od -An -v -tu1 /tmp/log")?;
        let bytes: Result<Vec<u8>, _> = dump.split_whitespace().map(str::parse).collect();
        let heard = pair.appliance()?.decode(&bytes.context("od's output")?);
        let mut rest = heard.iter();
        let Some(missing) = logged.iter().find(|&line| !rest.any(|it| it == line)) else {
            return Ok(());
        };
        ensure!(Instant::now() < deadline, "no datagram had {missing:?}");
    }
}

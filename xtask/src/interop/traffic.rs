//! The tools that move data between the guests, and what shows that each did.

use anyhow::{Result, ensure};
use bluebell_model::Fault;

use super::Scope;
use super::pair::{Pair, expect};
use crate::linux::lab::Side;

const MIB: u32 = 1 << 20;
/// A byte, a packet, a page and a byte, and the most.
const SIZES: &[u32] = &[1, 1024, 4097, MIB];
const DATAGRAM_SIZES: &[u32] = &[1, 257, 1024];
/// Where perftest and the pingpongs exchange addresses.
const TCP_PORT: u16 = 18515;
/// perftest allows no fewer.
const ITERATIONS: u32 = 5;
const READ_DEPTH: u32 = 16;
/// About 1 s. With perftest's own, a guest that a busy machine stalls for half a second fails the pair.
const ACK_TIMEOUT: u8 = 18;
const ON_THE_PORT: &str = "-d $RDMA_DEVICE";
const LOSS: &str = "2%";
const RPING_CLIENT: &str = "-c -a $OTHER -v >/tmp/pings\ncut -c -24 /tmp/pings";
/// A pingpong destroys its pair at once, so nobody would repeat a last acknowledgement that is lost.
const LINGER: &str = r#"tcc -shared -o /tmp/linger.so - <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>
int ibv_destroy_qp(void *qp)
{
    int (*destroy)(void *) = dlsym(RTLD_NEXT, "ibv_destroy_qp");
    sleep(2);
    return destroy(qp);
}
END"#;

#[derive(Clone, Copy)]
enum Kind {
    Ping,
    Pingpong,
    Rping,
    Rstream,
    Perftest,
}

#[derive(Clone, Copy)]
pub(super) struct Tool<'a> {
    /// The program, and the flags that choose what it does.
    pub(super) command: &'a str,
    kind: Kind,
    sizes: &'static [u32],
    /// With these sizes and so many iterations, it is run again over a wire that loses frames.
    lossy: Option<(&'static [u32], u32)>,
}

impl<'a> Tool<'a> {
    const fn new(command: &'a str, kind: Kind, sizes: &'static [u32]) -> Self {
        Self {
            command,
            kind,
            sizes,
            lossy: None,
        }
    }

    /// Each of these runs must be of 600 frames or more, to be sure of losing some.
    const fn lossy(self, sizes: &'static [u32], iterations: u32) -> Self {
        Self {
            lossy: Some((sizes, iterations)),
            ..self
        }
    }

    pub(super) fn uses_rdma(&self) -> bool {
        !matches!(self.kind, Kind::Ping)
    }

    pub(super) fn runs_with_loss(&self, scope: Scope) -> bool {
        let least = match self.kind {
            // Only these go round a send ring, and the audit counts on that.
            _ if self.command.starts_with("ib_atomic_bw") => Scope::Brief,
            // It checks every byte. Both families of the model share the code that sends again.
            Kind::Rping => Scope::Usual,
            _ => Scope::Full,
        };
        self.lossy.is_some() && least <= scope
    }
}

pub(super) const TOOLS: &[Tool] = &[
    Tool::new("ping", Kind::Ping, &[4, 1472, 8000]),
    Tool::new("ibv_rc_pingpong -c", Kind::Pingpong, SIZES).lossy(&[65536], 10),
    Tool::new("ibv_uc_pingpong -c", Kind::Pingpong, SIZES),
    Tool::new("ibv_ud_pingpong -c", Kind::Pingpong, DATAGRAM_SIZES),
    Tool::new("ibv_srq_pingpong -c -q 3", Kind::Pingpong, &[4097]),
    Tool::new("rping -V", Kind::Rping, &[32, 4097, 65535]).lossy(&[65535], 5),
    Tool::new("rstream -T verify", Kind::Rstream, &[1, MIB]),
    Tool::new("ib_send_bw", Kind::Perftest, SIZES).lossy(&[128 << 10], 5),
    Tool::new("ib_write_bw", Kind::Perftest, SIZES).lossy(&[128 << 10], 5),
    Tool::new("ib_read_bw", Kind::Perftest, SIZES).lossy(&[128 << 10], 5),
    Tool::new("ib_atomic_bw -A FETCH_AND_ADD", Kind::Perftest, &[8]).lossy(&[8], 500),
    Tool::new("ib_atomic_bw -A CMP_AND_SWAP", Kind::Perftest, &[8]).lossy(&[8], 500),
];

impl Tool<'_> {
    /// Runs it at each of its sizes, with `client` starting the traffic.
    pub(super) fn run(&self, pair: &mut Pair, client: Side) -> Result<()> {
        (self.sizes.iter()).try_for_each(|&size| self.exchange(pair, client, size, ITERATIONS))
    }

    pub(super) fn run_with_loss(&self, pair: &mut Pair, client: Side) -> Result<()> {
        let (sizes, iterations) = self.lossy.expect("only RC is run with loss");
        let before = recoveries(pair)?;
        set_loss(pair, LOSS)?;
        for &size in sizes {
            match self.kind {
                Kind::Rping => self.rping_and_end_the_server(pair, client, size, iterations)?,
                Kind::Pingpong => {
                    pair.together(Side::BOTH.map(|side| (side, LINGER)))?;
                    let lingering = Tool {
                        command: &format!("env LD_PRELOAD=/tmp/linger.so {}", self.command),
                        ..*self
                    };
                    lingering.exchange(pair, client, size, iterations)?;
                }
                _ => self.exchange(pair, client, size, iterations)?,
            }
        }
        set_loss(pair, "0%")?;
        ensure!(recoveries(pair)? > before, "the peer saw no sign of loss");
        Ok(())
    }

    /// The client says goodbye once and exits, so a server that misses it waits for ever.
    fn rping_and_end_the_server(
        &self,
        pair: &mut Pair,
        client: Side,
        size: u32,
        count: u32,
    ) -> Result<()> {
        let tool = format!("{} -S {size} -C {count}", self.command);
        let listen = format!(
            "{tool} -s & echo $! >/tmp/server
            until rdma resource show cm_id | grep -q 'LISTEN.*:7174 '; do sleep 0.1; done"
        );
        pair.run(client.other(), &listen)?;
        let output = pair.run(client, &format!("{tool} {RPING_CLIENT}"))?;
        pair.run(client.other(), "kill $(cat /tmp/server) || true")?;
        all_pings_returned(&output, count)
    }

    fn exchange(&self, pair: &mut Pair, client: Side, size: u32, count: u32) -> Result<()> {
        let tool = self.command;
        let mut both = |port: u16, flags: &str, [server, caller]: [&str; 2]| {
            pair.together([
                (client, &format!("meet\n{tool} {flags} {caller}")),
                (
                    client.other(),
                    &format!("serve {port} {tool} {flags} {server}"),
                ),
            ])
        };
        match self.kind {
            Kind::Ping => {
                let script = format!("ping -A -c {count} -W 30 -s {size} $OTHER");
                expect(
                    &pair.run(client, &script)?,
                    &format!("{count} packets received,"),
                )
            }
            Kind::Pingpong => {
                let flags = format!("{ON_THE_PORT} -g $GID_INDEX -e -s {size} -n {count}");
                for output in both(TCP_PORT, &flags, ["", "$OTHER"])? {
                    // It complains, and still exits with 0.
                    ensure!(!output.contains("invalid data"), "{output}");
                    expect(&output, &format!("{} bytes in", 2 * size * count))?;
                }
                Ok(())
            }
            Kind::Rping => {
                let flags = format!("-S {size} -C {count}");
                let [output, _] = both(7174, &flags, ["-s", RPING_CLIENT])?;
                all_pings_returned(&output, count)
            }
            Kind::Rstream => {
                let flags = format!("-T blocking -S {size} -C 1 -I {count}");
                for output in both(7471, &flags, ["", "-s $OTHER"])? {
                    ensure!(!output.contains("failed"), "{output}");
                    expect(&output, "custom")?;
                }
                Ok(())
            }
            Kind::Perftest => {
                let mut flags =
                    format!("{ON_THE_PORT} -x $GID_INDEX -F -n {count} -u {ACK_TIMEOUT}");
                if !tool.contains("atomic") {
                    flags += &format!(" -s {size}");
                }
                if tool.contains("read") || tool.contains("atomic") {
                    // It would ask each end for the other's most, and Soft-RoCE's is 128.
                    flags += &format!(" -o {READ_DEPTH}");
                }
                let [output, _] = both(TCP_PORT, &flags, ["", "$OTHER"])?;
                expect(&output, &format!("MsgRate[Mpps] {size} {count}"))
            }
        }
    }
}

/// rping's exit status is 0 too when the server hangs up early.
fn all_pings_returned(output: &str, count: u32) -> Result<()> {
    expect(output, &format!("ping data: rdma-ping-{}:", count - 1))
}

/// Between two Soft-RoCE guests there is no model to lose the frames, so Linux does it.
fn set_loss(pair: &mut Pair, share: &str) -> Result<()> {
    if let Ok((_, card)) = pair.card() {
        card.inject(format!("loss={share}").parse::<Fault>()?);
        return Ok(());
    }
    let script = format!("tc qdisc replace dev eth0 root netem limit 100000 loss {share}");
    pair.together(Side::BOTH.map(|side| (side, &*script)))
        .map(drop)
}

/// How often Soft-RoCE on the peer has seen a gap or a repeat, or has had to retry.
fn recoveries(pair: &mut Pair) -> Result<u64> {
    let script = "cd /sys/class/infiniband/$RDMA_DEVICE/ports/1/hw_counters
        cat out_of_seq_request duplicate_request rcvd_seq_err completer_retry_err";
    let counters = pair.run(Side::Peer, script)?;
    Ok(counters
        .lines()
        .map(str::parse::<u64>)
        .sum::<Result<_, _>>()?)
}

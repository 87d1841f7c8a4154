//! The command line of perftest that matches a run.

use super::PORT;
use crate::{Amount, Operation, Role, Settings};

/// The shell command that the other end must run, unless we are both ends. A sweep is a loop, since
/// each of its tests is one run of the tool.
pub fn peer_command(settings: &Settings) -> Option<String> {
    let Settings { sweep, network, .. } = settings;
    let mut loops = Vec::new();
    let mut value = |name: char, values: &[u32]| match values {
        [one] => one.to_string(),
        _ => {
            let values = Vec::from_iter(values.iter().map(u32::to_string));
            loops.push(format!("for {name} in {}; do ", values.join(" ")));
            format!("${name}")
        }
    };
    let pairs = value('q', &sweep.pairs);
    let depth = value('t', &sweep.depths);
    let size = value('s', &sweep.sizes);

    let operation = sweep.operation;
    let mut command = format!("ib_{operation}_bw -R -s {size} -t {depth} -q {pairs}");
    command += &match sweep.amount {
        Amount::Iterations(each) => format!(" -n {each}"),
        Amount::Seconds(seconds) => format!(" -D {seconds}"),
    };
    if settings.cm_port != PORT {
        command += &format!(" -p {}", settings.cm_port);
    }
    match settings.role {
        Role::Loopback => return None,
        Role::Client(_) if operation == Operation::Send => {
            let receives = sweep.tests().map(|test| test.receive_depth()).max()?;
            command += &format!(" -r {receives}");
        }
        Role::Client(_) => {}
        Role::Server => {
            if network.traffic_class != 0 {
                command += &format!(" -T {}", network.traffic_class);
            }
            command += &format!(" {}", network.ip);
        }
    }
    Some(loops.concat() + &command + &"; done".repeat(loops.len()))
}

//! The connecting side.

use core::fmt::Write;
use core::mem::discriminant;
use core::net::SocketAddr;
use core::time::Duration;

use bluebell::{Access, Driver, Error, Region, Work, cm, sleep, yield_now};
use heapless::String;

use super::Message;
use super::channel::with_channel;
use crate::link::post;
use crate::{Problem, Rping};

const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(2);
/// The bytes that are filled or compared before other services get a turn.
const CHUNK: usize = 1024;

/// Connects to `server`, sends the pings that `settings` ask for, and checks each echo.
///
/// The outer error says why there was no connection, and the inner one why a ping failed.
pub async fn ping<D: Driver>(
    manager: &cm::Manager<'_, D>,
    server: SocketAddr,
    settings: &Rping,
) -> Result<Result<(), Problem>, Problem> {
    let (nic, size) = (manager.nic(), usize::from(settings.size));
    let data = (2 * size, Access::READ | Access::WRITE);
    with_channel(nic, settings.messages, data, async |mut channel| {
        let connecting = manager.connect(&mut channel.link.pair, server, cm::Offer::new(&[]));
        let (session, _) = connecting.await.map_err(Problem::of_connection)?;
        let pings = async {
            for number in 0..settings.count {
                fill(channel.data, number, size).await?;
                for start in [0, size as u64] {
                    let offer = Message {
                        buffer: channel.data.remote().offset(start),
                        len: size as u32,
                    };
                    post(channel.link, Work::send_inline(&offer.emit()))?;
                    let answer = channel.receive(nic, &session).await?;
                    answer.ok_or(Problem::Other("the server left"))?;
                }
                compare(channel.data, size).await?;
            }
            Ok(())
        };
        let outcome = pings.await;
        session.disconnect().await?;
        Ok(outcome)
    })
    .await
}

/// Tries until `server` accepts, since it or the link may come up after us, and logs the outcome.
pub(crate) async fn ping_once_there<D: Driver>(
    manager: &cm::Manager<'_, D>,
    server: SocketAddr,
    settings: &Rping,
) {
    let mut logged = None;
    loop {
        match ping(manager, server, settings).await {
            Ok(Ok(())) => {
                let Rping { count, size, .. } = *settings;
                return log!(
                    info,
                    "rping: {} pings of {} bytes came back from {}",
                    count,
                    size,
                    server
                );
            }
            Ok(Err(problem)) => return log!(error, "rping: failed with {}: {}", server, problem),
            Err(problem) if logged.replace(discriminant(&problem)) != logged => {
                log!(info, "rping: still trying to reach {}: {}", server, problem);
            }
            Err(_) => {}
        }
        sleep(manager.nic(), BETWEEN_ATTEMPTS).await;
    }
}

/// Writes the ping in the first half of `data`, and in the second half bytes that it does not have.
///
/// rdma-core's server takes a ping for a C string, so its only zero is its last byte.
async fn fill(data: &mut Region, number: u32, size: usize) -> Result<(), Error> {
    let mut label = String::<24>::new();
    write!(label, "rdma-ping-{number}: ").expect("it has room for any number");
    let byte = |at: usize| match label.as_bytes().get(at) {
        _ if at == size - 1 => 0,
        Some(&letter) => letter,
        None => b'A' + ((at + number as usize) % 53) as u8,
    };
    for start in (0..size).step_by(CHUNK) {
        yield_now().await;
        let len = CHUNK.min(size - start);
        let chunk: [u8; CHUNK] = core::array::from_fn(|at| byte(start + at));
        data.write(start, &chunk[..len])?;
        data.write(size + start, &[0xff; CHUNK][..len])?;
    }
    Ok(())
}

async fn compare(data: &Region, size: usize) -> Result<(), Problem> {
    for start in (0..size).step_by(CHUNK) {
        yield_now().await;
        let (len, mut sent, mut echo) = (CHUNK.min(size - start), [0; CHUNK], [0; CHUNK]);
        data.read(start, &mut sent[..len])?;
        data.read(size + start, &mut echo[..len])?;
        if sent != echo {
            return Err(Problem::Other("the echo differs from the ping"));
        }
    }
    Ok(())
}

//! The listening side.

use core::cell::Cell;
use core::convert::Infallible;

use bluebell::{Access, Driver, Error, Nic, Work, cm, join, join_array, yield_now};

use super::channel::with_channel;
use super::{MESSAGE_BYTES, MOST_BYTES};
use crate::Problem;
use crate::link::post;

/// The clients that are served at once. One more is rejected.
pub(crate) const CLIENTS: u32 = 4;

const GO_AHEAD: [u8; MESSAGE_BYTES] = [0; _];

/// Answers pings on `port` for ever, on connections that are sized for so many control `messages`.
/// It ends only if it cannot listen.
pub async fn serve<D: Driver>(manager: &cm::Manager<'_, D>, port: u16, messages: u32) -> Error {
    let listener = match manager.listen(port) {
        Ok(listener) => listener,
        Err(error) => return error,
    };
    let busy = Cell::new(0);
    let worker = async || loop {
        if let Some(incoming) = listener.incoming() {
            let peer = incoming.peer();
            busy.update(|busy| busy + 1);
            let nic = manager.nic();
            let answered = match nic.memory().pin(|| answer(nic, incoming, messages)) {
                Ok(answer) => answer.await,
                Err(error) => Err(error.into()),
            };
            match answered {
                Ok(pings) => log!(info, "rping: answered {} pings from {}", pings, peer),
                Err(problem) => log!(warn, "rping: gave up on {}: {}", peer, problem),
            }
            busy.update(|busy| busy - 1);
        }
        yield_now().await;
    };
    let doorman = async {
        loop {
            if busy.get() == CLIENTS {
                // Dropping a request rejects it.
                drop(listener.incoming());
            }
            yield_now().await;
        }
    };
    let workers = join_array([(); CLIENTS as usize].map(|()| worker()));
    let (_, never): ([Infallible; _], Infallible) = join(workers, doorman).await;
    match never {}
}

/// Serves one client until it leaves, and counts its pings.
async fn answer<D: Driver>(
    nic: &Nic<D>,
    incoming: cm::Incoming<'_, D>,
    messages: u32,
) -> Result<u64, Problem> {
    with_channel(
        nic,
        messages,
        (MOST_BYTES, Access::LOCAL),
        async |mut channel| {
            let offer = cm::Offer::new(&[]).access(Access::LOCAL);
            let session = incoming.accept(&mut channel.link.pair, offer).await;
            // Dropping it disconnects.
            let session = session.map_err(Problem::of_connection)?;

            let mut pings = 0;
            while let Some(source) = channel.receive(nic, &session).await? {
                let len = source.len as usize;
                if len > MOST_BYTES {
                    return Err(Problem::Other("the ping is longer than 65535 bytes"));
                }
                post(
                    channel.link,
                    Work::read(channel.data.part(0..len), source.buffer),
                )?;
                // The fence holds the answer back until the data is here.
                post(channel.link, Work::send_inline(&GO_AHEAD).fenced())?;

                let Some(sink) = channel.receive(nic, &session).await? else {
                    break;
                };
                let len = len.min(sink.len as usize);
                post(
                    channel.link,
                    Work::write(channel.data.part(0..len), sink.buffer),
                )?;
                post(channel.link, Work::send_inline(&GO_AHEAD))?;
                pings += 1;
            }
            Ok(pings)
        },
    )
    .await
}

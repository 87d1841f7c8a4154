//! The first core's work: it takes clients in, and sees them off.

use core::convert::Infallible;
use core::sync::atomic::Ordering::Relaxed;

use bluebell::cm::{Manager, Offer, Session, State};
use bluebell::{Access, Driver, Rc, Recv, race, yield_now};

use crate::protocol::QUEUES;
use crate::{CORES, Error, HELLO, Layout, MOST_CLIENTS, PORT, Store};

/// Serves until our own end fails, or this is dropped. Then call [`Store::reset_card`].
pub async fn serve<D: Driver>(
    manager: &Manager<'_, D>,
    store: &Store<D>,
) -> Result<Infallible, Error> {
    // A new client takes the card several commands, and this core's puts do not wait for those.
    let answer = async {
        loop {
            manager.poll()?;
            manager.nic().health()?;
            store.poll(0);
            yield_now().await;
        }
    };
    race(answer, admit(manager, store)).await
}

async fn admit<D: Driver>(manager: &Manager<'_, D>, store: &Store<D>) -> Result<Infallible, Error> {
    let (nic, entries) = (manager.nic(), store.entries);
    // Each core's clients have a domain, in which the table has a key that only reads.
    let expose = async || {
        let (domain, table) = (nic.create_domain().await?, store.table.lock());
        Ok::<_, Error>((nic.share(&table, &domain, Access::READ).await?, domain))
    };
    let views: [_; CORES] = [expose().await?, expose().await?];
    let mut sessions = nic.memory().array(MOST_CLIENTS, |_| None::<Session<D>>)?;
    let listener = manager.listen(PORT)?;
    loop {
        yield_now().await;
        for (seat, session) in store.seats.iter().zip(sessions.iter_mut()) {
            // Dropping a session disconnects it.
            let has_failed = seat.has_failed.load(Relaxed);
            let ended = session.take_if(|it| has_failed || it.state() == State::Closed);
            if let Some(link) = ended.and_then(|_| seat.link.lock().take()) {
                nic.destroy_link(link, drop).await?;
            }
        }
        let Some(incoming) = listener.incoming() else {
            continue;
        };
        if !incoming.private_data().starts_with(HELLO) {
            incoming.reject(b"unknown protocol")?;
        } else if let Some(at) = sessions.iter().position(Option::is_none) {
            let (view, domain) = &views[at % CORES];
            let (mut link, _) = nic.create_link(Rc, domain, QUEUES).await?;
            let buffer = nic.memory().buffers(1)?.get();
            link.pair.post_recv(buffer.map(Recv::new))?;
            let start = view.remote();
            let reply = Layout { start, entries }.to_bytes();
            let offer = Offer::new(&reply).access(Access::READ);
            store.seats[at].has_failed.store(false, Relaxed);
            sessions[at] = incoming.accept(&mut link.pair, offer).await.ok();
            match sessions[at] {
                Some(_) => *store.seats[at].link.lock() = Some(link),
                // The client has gone already. Were the fault our card's, this would fail too.
                None => nic.destroy_link(link, drop).await?,
            }
        } else {
            incoming.reject(b"too many clients")?;
        }
    }
}

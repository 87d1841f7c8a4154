//! Whatever an initiator sends, it gets an answer or loses its channel, and no one else notices.

use std::task::Poll;

use bluebell::{Remote, RemoteKey, Status, Work, poll_once};

use crate::iu::{self, Buffer, CHANNEL_LIMIT, word};
use crate::world::{Disk, SETTINGS, on_any_cores, on_both, pattern};

#[test]
fn a_malformed_iu_gets_a_logout_that_says_why() {
    on_any_cores(Disk::Ram, SETTINGS, |world| {
        let holdings = world.holdings();
        let write = iu::data_out(1, iu::write(0, 512), Buffer::immediate(&[1; 512]));
        let mut immediate_in = write.clone();
        immediate_in[5] = 0x03;
        for (iu, reason) in [
            (&[0x7f; 48][..], 2),
            (&[0x41; 16], 3),
            (&immediate_in, 7),
            (&write[..write.len() - 1], 8),
            (&[], 8),
        ] {
            let mut channel = world.login(1);
            channel.send(iu);
            let logout = channel.receive();
            assert_eq!((logout[0], word(&logout, 4)), (0x80, reason));
            channel.until_closed();
        }
        let mut channel = world.login(1);
        channel.send(&vec![2; word(&channel.acceptance, 16) as usize + 1]);
        channel.until_closed();
        world.until_it_holds(holdings);
        assert_eq!(world.login(1).read(0, 512), [0; 512]);
    });
}

#[test]
fn the_targets_pairs_allow_no_access() {
    on_both(Disk::Ram, SETTINGS, |world| {
        let mut channel = world.login(1);
        channel.assert_ready();
        let anywhere = Remote {
            address: 0,
            key: RemoteKey(0),
        };
        let work = Work::write_inline(b"x", anywhere);
        channel.link().pair.post([work]).unwrap();
        channel.until_closed();
        channel.poll();
        // The pair refuses the operation itself, before any key is looked at.
        assert_eq!(channel.failure, Some(Status::RemoteInvalidRequest));
    });
}

#[test]
fn a_flood_of_logins_is_refused_while_a_channel_works() {
    on_both(Disk::Ram, SETTINGS.connections(1), |world| {
        let (mut live, holdings) = (world.login(1), world.holdings());
        let requests = Vec::from_iter((2..122).map(|guid| iu::login(guid, false)));
        for wave in requests.chunks(12) {
            let mut logins = Vec::from_iter(wave.iter().map(|iu| Box::pin(world.logging_in(iu))));
            let mut rounds = 0;
            while !logins.is_empty() {
                logins.retain_mut(|login| match poll_once(login.as_mut()) {
                    Poll::Ready(end) => {
                        assert_eq!(end.err(), Some(CHANNEL_LIMIT));
                        false
                    }
                    Poll::Pending => true,
                });
                let data = pattern(rounds, 512);
                live.write(0, &data);
                assert_eq!(live.read(0, 512), data);
                assert_eq!(world.holdings(), holdings);
                rounds += 1;
                // A round is at least two turns, and the control path has one in every 33.
                assert!(2 * rounds <= 33 * wave.len() as u64, "logins are starved");
            }
        }
    });
}

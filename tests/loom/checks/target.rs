//! A connection between the control core and a poll group, and an abort between two groups.
//!
//! These types are private, so their files are compiled here, with tokens for what they carry.

#![allow(dead_code, reason = "the library uses the rest")]

#[allow(unused_imports, reason = "its unit test is left out")]
#[path = "../../../src/target/abort_board.rs"]
mod abort_board;
#[allow(unfulfilled_lint_expectations, reason = "the tokens are small")]
#[path = "../../../src/target/mailbox.rs"]
mod mailbox;

const MOST_CONNECTIONS: u32 = 2;
mod connection {
    pub(super) struct HostPair<D>(pub(super) Option<D>);
    pub(super) struct HostConnection<D, P>(pub(super) Option<(D, P)>);
}
mod protocol {
    pub(super) type AbortScope = ();
    pub(super) type Disconnect = ();
    pub(super) trait Protocol {}
    impl Protocol for () {}
}
mod schedule {
    #[derive(Clone, Copy)]
    pub(super) struct ConnectionIndex;

    impl ConnectionIndex {
        pub(super) fn get(self) -> usize {
            0
        }
    }
}

use core::model::{on_two_cores, touch, wait_for, wait_until};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use abort_board::{AbortBoard, AbortWatcher, InitiatorIndex, WideAbort};
use bluebell::{Error, Mlx5};
use connection::{HostConnection, HostPair};
use mailbox::{ConnectionStatus, ControlMessage, GroupMailbox, GroupReply};
use schedule::ConnectionIndex;

use crate::card::Card;
use crate::dma::Shared;
use crate::pool::LOCK;
use crate::{Check, site};

pub(crate) const CHECKS: &[Check] = &[
    Check {
        name: "a connection goes to its group whole, and its pair comes back",
        run: adoption,
        // The lock and the flag each order it, so it fails only without both.
        guards: &[site("src/", "Release)"), site("src/", "Acquire)")],
    },
    Check {
        name: "a group's failure can be replaced while it is taken",
        run: failure,
        guards: LOCK,
    },
    Check {
        name: "a drained connection's buffers are out of use",
        run: drained,
        guards: &[
            site("target/mailbox.rs", ".store(status as u8"),
            site("target/mailbox.rs", "fn status("),
        ],
    },
    Check {
        name: "news of a connection comes with its status",
        run: news,
        guards: &[
            site("target/mailbox.rs", "has_new_status.store"),
            site("target/mailbox.rs", "fn take_news("),
        ],
    },
    Check {
        name: "an abort reaches what came before it, and ends after it",
        run: abort,
        guards: &[
            site("target/abort_board.rs", "announcements.fetch_add"),
            site("target/abort_board.rs", "fn has_announcement("),
            site("target/abort_board.rs", "fn acknowledge("),
            site("target/abort_board.rs", "groups_behind.load(Acquire) == 0"),
            site("target/abort_board.rs", "fn remove_awaited("),
            site("target/abort_board.rs", "count.load"),
        ],
    },
];

type Mailbox = GroupMailbox<Mlx5<Card>, ()>;
const INDEX: ConnectionIndex = ConnectionIndex;

fn adoption() {
    let (mailbox, pair) = (Mailbox::new(), 0u8);
    let ask = |message| {
        mailbox.message.put((INDEX, message));
        wait_for(|| mailbox.reply.take())
    };
    let listen = || wait_for(|| mailbox.message.take()).1;
    on_two_cores(
        || {
            touch(&pair);
            let adopt = ControlMessage::Adopt(HostConnection(None));
            assert!(matches!(ask(adopt), GroupReply::Done));
            assert!(matches!(
                ask(ControlMessage::ReturnPair),
                GroupReply::Pair(_)
            ));
            touch(&pair);
        },
        || {
            assert!(matches!(listen(), ControlMessage::Adopt(_)));
            mailbox.reply.put(GroupReply::Done);
            touch(&pair);
            assert!(matches!(listen(), ControlMessage::ReturnPair));
            mailbox.reply.put(GroupReply::Pair(HostPair(None)));
        },
    );
    assert!(!mailbox.message.is_full() && !mailbox.reply.is_full());
}

/// A group whose CQ has failed says so again in every turn.
fn failure() {
    let mailbox = Mailbox::new();
    on_two_cores(
        || (0..2).for_each(|_| mailbox.failure.put(Error::Stale)),
        || assert_eq!(wait_for(|| mailbox.failure.take()), Error::Stale),
    );
    assert_eq!(mailbox.failure.is_full(), mailbox.failure.take().is_some());
}

fn drained() {
    let (mailbox, buffers) = (Mailbox::new(), 0u8);
    on_two_cores(
        || {
            mailbox.report(INDEX, ConnectionStatus::Closed);
            touch(&buffers);
            mailbox.report(INDEX, ConnectionStatus::Drained);
        },
        || {
            wait_until(|| mailbox.status(INDEX) == ConnectionStatus::Drained);
            touch(&buffers);
        },
    );
}

/// The control core reads the statuses once for each piece of news, so it must then find the latest.
fn news() {
    let (mailbox, mut known) = (Mailbox::new(), ConnectionStatus::Open);
    let mut look = || {
        if mailbox.take_news() {
            known = mailbox.status(INDEX);
        }
    };
    on_two_cores(
        || {
            mailbox.report(INDEX, ConnectionStatus::Closed);
            mailbox.report(INDEX, ConnectionStatus::Drained);
        },
        &mut look,
    );
    look();
    assert_eq!(known, ConnectionStatus::Drained);
}

/// One group aborts an initiator's commands. The other has a write of that initiator's on the disk.
fn abort() {
    let board = Shared::new(AbortBoard::new());
    let [mut asker, mut other] = [(); 2].map(|()| AbortWatcher::new(board.clone()));
    let (initiator, has_arrived, disk) = (InitiatorIndex(1), AtomicBool::new(false), 0u8);
    on_two_cores(
        || {
            has_arrived.store(true, Relaxed);
            assert!(asker.try_announce(WideAbort {
                scope: (),
                initiator
            }));
            asker.acknowledge();
            wait_until(|| asker.is_settled(Some(initiator)));
            touch(&disk);
        },
        || {
            wait_until(|| other.has_announcement());
            assert!(has_arrived.load(Relaxed));
            let abort = other.take_announcement().unwrap();
            other.add_awaited(abort.initiator);
            other.acknowledge();
            touch(&disk);
            other.remove_awaited(abort.initiator);
        },
    );
}

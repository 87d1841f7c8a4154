//! What one direction of a connection must do.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use anyhow::{Context, Result, ensure};

/// The bytes that each end exposes. The first word is for atomics.
pub(crate) const WINDOW: usize = 16 << 10;
pub(crate) const WORD: usize = size_of::<u64>();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    Rc,
    Uc,
    Ud,
}

/// What UC writes at a place in the window. Its WRITEs may land in any order, or in part.
pub(crate) fn pattern(at: usize) -> u8 {
    (at % 251) as u8 + 1
}

pub(crate) enum Operation {
    /// With its immediate data.
    Send(Vec<u8>, Option<u32>),
    /// If the peer is told of it, the immediate data says where it went.
    Write {
        at: usize,
        bytes: Vec<u8>,
        is_told: bool,
    },
    Read(Range<usize>),
    Add(u64),
}

impl Operation {
    pub(crate) fn immediate(&self) -> Option<u32> {
        self.message()?.0.immediate
    }

    /// What the peer's receive gets.
    fn message(&self) -> Option<(Envelope, &[u8])> {
        let (is_write, immediate, bytes) = match self {
            Self::Send(bytes, immediate) => (false, *immediate, bytes),
            Self::Write {
                at,
                bytes,
                is_told: true,
            } => (true, Some(*at as u32), bytes),
            _ => return None,
        };
        let envelope = Envelope {
            is_write,
            immediate,
            len: bytes.len(),
        };
        Some((envelope, if is_write { &[] } else { bytes }))
    }
}

/// What a receive's completion says of a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Envelope {
    pub(crate) is_write: bool,
    pub(crate) immediate: Option<u32>,
    pub(crate) len: usize,
}

/// The requests of one end, and their effect on the other.
pub(crate) struct Reference {
    pub(crate) service: Service,
    /// The peer's window, after every request that has been acknowledged, or on UC posted.
    window: Vec<u8>,
    in_flight: VecDeque<Operation>,
    /// The number of the first of those.
    oldest: u32,
    has_failed: bool,
    /// RC: the messages that the peer has not been given yet.
    undelivered: VecDeque<(Envelope, Vec<u8>)>,
    /// RC: the messages acknowledged, less those that the peer has been given.
    owed: i64,
    /// RC: what requests that failed may have changed.
    doubtful: Vec<Range<usize>>,
    /// UC and UD: every message posted, and how many of it the peer has not been given.
    unheard: BTreeMap<Envelope, BTreeMap<Vec<u8>, u32>>,
    /// UC: the WRITEs that the peer has been told of.
    certain: Vec<Range<usize>>,
    /// UC and UD: the messages that came more often than they were posted.
    repeats: u64,
}

impl Reference {
    pub(crate) fn new(service: Service) -> Self {
        Self {
            service,
            window: vec![0; WINDOW],
            in_flight: VecDeque::new(),
            oldest: 0,
            has_failed: false,
            undelivered: VecDeque::new(),
            owed: 0,
            doubtful: Vec::new(),
            unheard: BTreeMap::new(),
            certain: Vec::new(),
            repeats: 0,
        }
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub(crate) fn next_number(&self) -> u32 {
        self.oldest + self.in_flight.len() as u32
    }

    /// Without a fence, a READ that is sent again may see what came after it.
    pub(crate) fn is_reading(&self) -> bool {
        (self.in_flight.iter()).any(|operation| matches!(operation, Operation::Read(_)))
    }

    pub(crate) fn post(&mut self, operation: Operation) {
        match operation.message() {
            Some((envelope, bytes)) if self.service == Service::Rc => {
                self.undelivered.push_back((envelope, bytes.into()))
            }
            Some((envelope, bytes)) => {
                let alike = self.unheard.entry(envelope).or_default();
                *alike.entry(bytes.into()).or_default() += 1;
            }
            None => {}
        }
        if let (Service::Uc, Operation::Write { at, bytes, .. }) = (self.service, &operation) {
            self.window[*at..][..bytes.len()].copy_from_slice(bytes);
        }
        self.in_flight.push_back(operation);
    }

    /// A request has come back, with the bytes of its memory unless they went unread.
    pub(crate) fn complete(
        &mut self,
        number: u32,
        succeeded: bool,
        memory: Option<&[u8]>,
    ) -> Result<()> {
        ensure!(
            number == self.oldest,
            "request {number} came back in place of {}",
            self.oldest
        );
        let operation = self
            .in_flight
            .pop_front()
            .context("a request came back that was never posted")?;
        self.oldest += 1;
        ensure!(
            !(succeeded && self.has_failed),
            "request {number} succeeded after one had failed"
        );
        self.has_failed |= !succeeded;
        if self.service != Service::Rc {
            return Ok(());
        }
        self.owed += i64::from(succeeded && operation.message().is_some());
        let holds = |bytes: &[u8]| memory.is_none_or(|memory| memory.starts_with(bytes));
        match (operation, succeeded) {
            (Operation::Write { at, bytes, .. }, true) => {
                self.window[at..][..bytes.len()].copy_from_slice(&bytes)
            }
            (Operation::Read(range), true) => {
                ensure!(
                    holds(&self.window[range]),
                    "READ {number} gave the wrong bytes"
                );
            }
            (Operation::Add(addend), true) => {
                let word = self
                    .window
                    .first_chunk_mut()
                    .expect("the window has a word");
                ensure!(holds(word), "fetch-and-add {number} gave the wrong value");
                *word = u64::from_ne_bytes(*word).wrapping_add(addend).to_ne_bytes();
            }
            (Operation::Write { at, bytes, .. }, false) => self.doubtful.push(at..at + bytes.len()),
            (Operation::Add(_), false) => self.doubtful.push(0..WORD),
            (Operation::Send(..), _) | (Operation::Read(_), false) => {}
        }
        Ok(())
    }

    /// Its CQ was dropped, so nothing more will be heard of what is in flight.
    pub(crate) fn abandon(&mut self) -> Result<()> {
        (self.oldest..self.next_number()).try_for_each(|number| self.complete(number, false, None))
    }

    /// The peer has been given a message, with these bytes unless they went unread.
    pub(crate) fn deliver(&mut self, envelope: Envelope, bytes: Option<&[u8]>) -> Result<()> {
        if self.service == Service::Rc {
            let is_next = self.undelivered.pop_front().is_some_and(|expected| {
                envelope == expected.0 && bytes.is_none_or(|bytes| bytes == expected.1)
            });
            ensure!(is_next, "a message was lost, doubled or altered");
            self.owed -= 1;
            return Ok(());
        }
        const FOREIGN: &str = "a message came that was never sent";
        let alike = self.unheard.get_mut(&envelope).context(FOREIGN)?;
        if let Some(bytes) = bytes {
            let left = alike.get_mut(bytes).context(FOREIGN)?;
            self.repeats += u64::from(*left == 0);
            *left = left.saturating_sub(1);
        }
        if let (true, Some(at)) = (envelope.is_write, envelope.immediate) {
            self.certain.push(at as usize..at as usize + envelope.len);
        }
        Ok(())
    }

    /// Both ends are gone. A CQ that failed or was dropped may have taken the news of some messages
    /// with it. Returns how many messages came again, for which only the cable may be to blame.
    pub(crate) fn conclude(mut self, window: &[u8], peer_heard_all: bool) -> Result<u64> {
        ensure!(
            self.in_flight.is_empty(),
            "request {} never came back",
            self.oldest
        );
        ensure!(
            self.owed <= 0 || !peer_heard_all,
            "{} acknowledged messages never arrived",
            self.owed
        );
        for range in self.doubtful {
            self.window[range.clone()].copy_from_slice(&window[range]);
        }
        let is_whole = |range: Range<usize>| self.window[range.clone()] == window[range];
        let is_right = match self.service {
            Service::Rc | Service::Ud => self.window == window,
            Service::Uc => {
                let mut bytes = window.iter().zip(&self.window);
                bytes.all(|(found, sent)| [0, *sent].contains(found))
                    && self.certain.into_iter().all(is_whole)
            }
        };
        ensure!(is_right, "a write was lost, altered or misplaced");
        Ok(self.repeats)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZEROS: [u8; WINDOW] = [0; WINDOW];
    const ONE_BYTE: Envelope = Envelope {
        is_write: false,
        immediate: None,
        len: 1,
    };

    fn after(
        service: Service,
        operation: Operation,
        succeeded: bool,
        memory: &[u8],
    ) -> Result<Reference> {
        let mut reference = Reference::new(service);
        reference.post(operation);
        reference
            .complete(0, succeeded, Some(memory))
            .map(|()| reference)
    }

    fn written(service: Service, succeeded: bool, is_told: bool) -> Reference {
        let write = Operation::Write {
            at: 8,
            bytes: vec![1],
            is_told,
        };
        after(service, write, succeeded, &[]).unwrap()
    }

    fn sent(service: Service) -> Reference {
        after(service, Operation::Send(vec![1], None), true, &[]).unwrap()
    }

    #[test]
    fn each_kind_of_wrong_outcome_is_caught_on_rc() {
        use Service::Rc;
        assert!(written(Rc, true, false).conclude(&ZEROS, true).is_err());
        assert!(written(Rc, false, false).conclude(&ZEROS, true).is_ok());
        assert!(written(Rc, true, false).complete(0, true, None).is_err());
        assert!(after(Rc, Operation::Read(8..9), true, &[1]).is_err());
        assert!(after(Rc, Operation::Add(1), true, &[1; WORD]).is_err());

        assert!(sent(Rc).conclude(&ZEROS, true).is_err());
        assert!(sent(Rc).deliver(ONE_BYTE, Some(&[2])).is_err());
        let mut twice = sent(Rc);
        assert!(twice.deliver(ONE_BYTE, Some(&[1])).is_ok());
        assert!(twice.deliver(ONE_BYTE, Some(&[1])).is_err());
    }

    #[test]
    fn unreliable_messages_may_be_lost_but_not_altered() {
        for service in [Service::Uc, Service::Ud] {
            assert_eq!(sent(service).conclude(&ZEROS, true).unwrap(), 0);
            assert!(sent(service).deliver(ONE_BYTE, Some(&[2])).is_err());
            let marked = Envelope {
                immediate: Some(0),
                ..ONE_BYTE
            };
            assert!(sent(service).deliver(marked, None).is_err());
            let mut twice = sent(service);
            (0..2).for_each(|_| twice.deliver(ONE_BYTE, Some(&[1])).unwrap());
            assert_eq!(twice.conclude(&ZEROS, true).unwrap(), 1);
        }
    }

    #[test]
    fn an_unreliable_write_lands_in_its_place_and_surely_if_it_is_told_of() {
        let landed = |at: usize, byte, is_heard: bool| {
            let (mut reference, mut window) = (written(Service::Uc, true, true), ZEROS);
            let told = Envelope {
                is_write: true,
                immediate: Some(8),
                len: 1,
            };
            if is_heard {
                reference.deliver(told, Some(&[])).unwrap();
            }
            window[at] = byte;
            reference.conclude(&window, true).is_ok()
        };
        assert!(landed(8, 0, false) && landed(8, 1, false) && landed(8, 1, true));
        assert!(!landed(8, 0, true) && !landed(8, 2, false) && !landed(9, 1, false));
    }
}

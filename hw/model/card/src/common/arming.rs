//! When a completion raises an event.

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) sequence: u32,
    pub(crate) solicited_only: bool,
}

#[derive(Default)]
pub(crate) struct Arming {
    armed: Option<Request>,
    /// The sequence number of the request that was answered last.
    answered: Option<u32>,
    /// CQEs written since the last solicited one, if there was one.
    since_solicited: Option<u32>,
}

impl Arming {
    /// Takes note of a CQE, and returns whether it raises the event.
    pub(super) fn completed(&mut self, solicited: bool) -> bool {
        self.since_solicited = match solicited {
            true => Some(0),
            false => self.since_solicited.map(|count| count.saturating_add(1)),
        };
        self.fire(solicited)
    }

    fn fire(&mut self, solicited: bool) -> bool {
        let request = self
            .armed
            .take_if(|request| solicited || !request.solicited_only);
        self.answered = request.map(|request| request.sequence).or(self.answered);
        request.is_some()
    }

    /// Returns whether `unread` CQEs raise the event at once. A request that repeats the sequence
    /// number of the last event was made before the driver saw that event, and is ignored.
    pub(super) fn arm(&mut self, mut request: Request, unread: u32) -> bool {
        if self.answered == Some(request.sequence) {
            return false;
        }
        request.solicited_only &= self.armed.is_none_or(|earlier| earlier.solicited_only);
        self.armed = Some(request);
        unread > 0 && self.fire(self.since_solicited.is_some_and(|count| count < unread))
    }
}

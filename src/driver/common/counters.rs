//! What reading the card's counters is like on both families.

use crate::log::log;
use crate::verbs::types::{Error, PortCounter};

/// A refusal only leaves figures out. It comes again at each reading, so it is logged quietly.
pub(crate) fn if_given<T>(reply: Result<T, Error>) -> Result<Option<T>, Error> {
    match reply {
        Err(Error::Command(refusal)) => {
            log!(debug, "some counters are absent: {}", refusal);
            Ok(None)
        }
        reply => reply.map(Some),
    }
}

/// The priorities whose pauses count, each with its figures. As in Linux, those are the ones that
/// can pause, and a pause of the whole link is counted at priority 0.
pub(crate) fn pausing(
    (pause, priorities): (u32, u32),
) -> impl Iterator<Item = (u32, [PortCounter; 3])> {
    let link = (pause != 0 && priorities == 0).then_some(None);
    let each = (0..8).filter(move |priority| priorities >> priority & 1 == 1);
    (link.into_iter().chain(each.map(Some))).map(|priority: Option<u8>| {
        let counted_at = priority.unwrap_or(0).into();
        (counted_at, PortCounter::of_pauses(priority))
    })
}

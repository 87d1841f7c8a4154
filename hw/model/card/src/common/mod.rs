//! The parts of a driver's interface that both families have in the same form.

pub(crate) mod arming;
pub(crate) mod buffer;
pub(crate) mod cq;
pub(crate) mod eq;
pub(crate) mod field;
pub(crate) mod held;
pub(crate) mod objects;
pub(crate) mod pairs;
pub(crate) mod pci;
pub(crate) mod refusal;
pub(crate) mod ring;
pub(crate) mod segment;
pub(crate) mod srq;
pub(crate) mod work_queue;

use crate::machine::Machine;
use objects::Objects;

/// Fails each queue that an armed fault can now strike, and returns the events to raise.
pub(crate) fn strike_queue_errors(
    machine: &mut Machine,
    cqs: &mut Objects<cq::Cq>,
    srqs: &mut Objects<srq::Srq>,
) -> Vec<eq::Event> {
    let mut events = Vec::from_iter(std::iter::from_fn(|| cq::injected_error(machine, cqs)));
    events.extend(srq::injected_error(machine, srqs));
    events
}

//! The parts of a driver's interface that both families have in the same form.

pub(crate) mod arming;
pub(crate) mod buffer;
pub(crate) mod cq;
pub(crate) mod eq;
pub(crate) mod field;
pub(crate) mod held;
pub(crate) mod objects;
pub(crate) mod pairs;
pub(crate) mod refusal;
pub(crate) mod ring;
pub(crate) mod segment;
pub(crate) mod work_queue;

//! The self-test on the model.

mod brief;
mod full;

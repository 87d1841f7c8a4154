//! The simulated board and LAN, with the library on them.

mod cards;
mod connectx;
mod entropy;
mod growth;
mod host;
mod switch;

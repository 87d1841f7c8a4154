//! Measures bandwidth, message rate and latency, on any board.

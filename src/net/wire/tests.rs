//! Frames against those that another library builds and reads.

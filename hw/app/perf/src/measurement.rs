//! What a test found.

use std::net::Ipv4Addr;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::Test;

/// The way that a test's packets went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// To the port's own address, with the link up.
    OwnPort,
    /// By forced loopback inside the card, since there is no link.
    ForcedLoopback,
    /// Over the wire, with another Bluebell.
    Bluebell(Ipv4Addr),
    /// Over the wire, with perftest.
    Perftest(Ipv4Addr),
}

/// The times from a work request's post to its completion, to three significant figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Latency {
    /// The shortest.
    pub min: Duration,
    /// The mean.
    pub mean: Duration,
    /// The median.
    pub p50: Duration,
    /// The 99th percentile.
    pub p99: Duration,
    /// The 99.9th percentile.
    pub p99_9: Duration,
    /// The longest.
    pub max: Duration,
}

impl Latency {
    pub(crate) fn of(nanoseconds: &Histogram<u64>) -> Self {
        let at = |quantile| Duration::from_nanos(nanoseconds.value_at_quantile(quantile));
        Self {
            min: Duration::from_nanos(nanoseconds.min()),
            mean: Duration::from_nanos(nanoseconds.mean() as u64),
            p50: at(0.5),
            p99: at(0.99),
            p99_9: at(0.999),
            max: Duration::from_nanos(nanoseconds.max()),
        }
    }
}

/// The result of one test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measurement {
    /// What was run.
    pub test: Test,
    /// The way that it went.
    pub path: Path,
    /// The messages of all pairs together. A server of WRITEs or READs has the client's word for it.
    pub messages: u64,
    /// The time that they took.
    pub elapsed: Duration,
    /// Only the end that posts the work requests has it.
    pub latency: Option<Latency>,
}

impl Measurement {
    /// The message rate.
    pub fn messages_per_second(&self) -> f64 {
        // A coarse clock may not have moved at all.
        let elapsed = self.elapsed.max(Duration::from_nanos(1));
        self.messages as f64 / elapsed.as_secs_f64()
    }

    /// The bandwidth, of payload alone.
    pub fn bytes_per_second(&self) -> f64 {
        self.messages_per_second() * f64::from(self.test.size)
    }
}

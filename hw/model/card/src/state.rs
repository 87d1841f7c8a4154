//! What a card of either family reports of its state to a test.

/// What a card holds now, and what it has done since it was built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Live queue pairs.
    pub qps: usize,
    /// Live completion queues.
    pub cqs: usize,
    /// Live event queues.
    pub eqs: usize,
    /// Live memory keys.
    pub mkeys: usize,
    /// Live protection domains; on mlx4, those that live objects name.
    pub pds: usize,
    /// Live doorbell pages; on mlx4, those that live queue pairs and CQs name.
    pub uars: usize,
    /// Entries in the RoCE address table.
    pub addresses: usize,
    /// Pages that the firmware holds; on mlx4, with its context memory.
    pub firmware_pages: usize,
    /// Pages that a BlueField holds for its host's functions, besides.
    pub host_pages: usize,
    /// Commands received.
    pub commands: u64,
    /// Send doorbells rung.
    pub doorbells: u64,
    /// Completion entries written.
    pub cqes: u64,
    /// The times that the model has looked at a queue pair since the last reset: a measure of its
    /// own work, and of no card's.
    pub qp_visits: u64,
}

/// What a BlueField's Arm side has made of the host's physical function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostState {
    /// There is none, or the card is not a BlueField's Arm side.
    Absent,
    /// It is not enabled, so the host's driver cannot start.
    Waiting,
    /// It is enabled, and its link is held down.
    CutOff,
    /// It is enabled.
    Running,
}

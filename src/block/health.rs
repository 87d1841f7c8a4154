//! How a disk's device is doing.

/// What a device says of its wear and its faults, in the units of NVMe's health log. A figure that
/// it does not have is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, defmt::Format)]
#[doc(alias = "SMART")]
#[non_exhaustive]
pub struct Health {
    /// A bit for each of: little spare capacity (0), temperature (1), degraded reliability (2),
    /// read-only media (3) and a failed backup of its cache (4).
    pub critical_warning: u8,
    /// In kelvins.
    pub temperature: u16,
    /// The percentage of its spare capacity that is left.
    pub available_spare: u8,
    /// The percentage below which it warns of that.
    pub available_spare_threshold: u8,
    /// The percentage of its expected life that it has used, which may pass 100.
    pub percentage_used: u8,
    /// In units of 512,000 bytes.
    pub data_units_read: u64,
    /// In units of 512,000 bytes.
    pub data_units_written: u64,
    /// The reads that it has ended.
    pub read_commands: u64,
    /// The writes that it has ended.
    pub write_commands: u64,
    /// How long it has been busy with I/O.
    pub busy_minutes: u64,
    /// How often it has been powered on.
    pub power_cycles: u64,
    /// How long it has had power.
    pub power_on_hours: u64,
    /// How often it has lost its power without notice.
    pub unsafe_shutdowns: u64,
    /// The errors in its data that it could not mend.
    pub media_errors: u64,
    /// The entries that it has made in its error log.
    pub error_log_entries: u64,
    /// How long it has been above its warning temperature.
    pub warning_temperature_minutes: u32,
    /// How long it has been above its critical temperature.
    pub critical_temperature_minutes: u32,
}

/// What has befallen a disk's device since its driver opened it. Each wraps at 2³².
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct DiskCounters {
    /// The commands that it failed.
    pub errors: u32,
    /// The times that it left a command unanswered for too long.
    pub timeouts: u32,
    /// The times that it was reset.
    pub resets: u32,
}

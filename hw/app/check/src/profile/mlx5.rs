//! The figures of a ConnectX-4 or later.

use bluebell_model::Figure::*;

use super::{Field, Reading, SurveyError};
use crate::interface::mlx5::{ACCESS_REG, QUERY_ESW_FUNCTIONS, QUERY_HCA_CAP, QUERY_PAGES};
use crate::report::{Dump, Entry};

/// A reply's own fields start at this bit.
const BODY: usize = 0x80;
const CAPABILITIES: &str = "QUERY_HCA_CAP";

// The `op_mod` that asks for each page of capabilities, as they now are.
const GENERAL: u16 = 1;
const ATOMIC: u16 = 7;
const ROCE: u16 = 9;

const IN_GENERAL: &[Field] = &[
    (LogMaxQpSz, BODY + 0x88, 8),
    (LogMaxCqSz, BODY + 0xc8, 8),
    (LogMaxCq, BODY + 0xdb, 5),
    (LogMaxRaReqQp, BODY + 0x14a, 6),
    (LogMaxRaResQp, BODY + 0x15a, 6),
    (Ethernet, BODY + 0x1b6, 2),
    (CqeVersion, BODY + 0x1fc, 4),
    (EthNetOffloads, BODY + 0x21c, 1),
    (Roce, BODY + 0x21d, 1),
    (CqResize, BODY + 0x221, 1),
    (Bf, BODY + 0x260, 1),
    (LogBfRegSize, BODY + 0x26b, 5),
    (MaxWqeSzSq, BODY + 0x290, 16),
    (MaxWqeSzRq, BODY + 0x2b0, 16),
    (RawTsFormat, BODY + 0x440, 2),
];
const LOG_MAX_QP: Field = (LogMaxQp, BODY + 0x9b, 5);
const LOG_MAX_L2_TABLE: Field = (LogMaxL2Table, BODY + 0x483, 5);
const ESWITCH_MANAGER: usize = BODY + 0x1a7;
/// The register of timeouts, which came with the ConnectX-6 Dx's firmware.
const HAS_DTOR: usize = BODY + 0x22;

/// The register of the initialisation segment that has `embedded_cpu`, and that bit.
const INITIALIZING: usize = 0x1fc;
const EMBEDDED_CPU: u32 = 1 << 23;
const PAGE_REQUEST: u64 = 0x0b;
/// The registers for the port's MTU and its state.
const PORT_REGISTERS: [u64; 2] = [0x5003, 0x5006];

pub(super) fn read(reading: &mut Reading<'_>) -> Result<(), SurveyError> {
    const SEGMENT: &str = "the initialisation segment";
    reading.found(FwVer, &reading.card.firmware, SEGMENT)?;
    let is_embedded = reading.report.entries().any(|entry| {
        matches!(*entry, Entry::Read { register, value }
            if register.offset == INITIALIZING && value != u32::MAX && value & EMBEDDED_CPU != 0)
    });
    reading.found(EmbeddedCpu, is_embedded, SEGMENT)?;

    let general = reading.output(QUERY_HCA_CAP, GENERAL);
    let general = general.ok_or(SurveyError::NotOpened)?;
    read_capabilities(reading, general)?;
    read_pages(reading, is_embedded)?;
    read_port(reading)?;
    if is_embedded {
        read_host(reading, general)?;
    }
    Ok(())
}

fn read_capabilities(reading: &mut Reading<'_>, general: &Dump) -> Result<(), SurveyError> {
    reading.found_in(general, IN_GENERAL, CAPABILITIES)?;
    let enabled = "QUERY_HCA_CAP, as enabled: a driver may be able to raise it";
    reading.found_in(general, &[LOG_MAX_QP], enabled)?;
    if general.field(ESWITCH_MANAGER, 1) == 1 {
        reading.found_in(general, &[LOG_MAX_L2_TABLE], CAPABILITIES)?;
    }
    // This stands for many features, so one of them is only a sign.
    reading.assume(Cx6Features, general.field(HAS_DTOR, 1))?;
    for (page, field) in [
        (ATOMIC, (AtomicHostEndian, BODY + 0x46, 1)),
        (ROCE, (ForcedLoopback, BODY + 0x06, 1)),
    ] {
        if let Some(output) = reading.output(QUERY_HCA_CAP, page) {
            reading.found_in(output, &[field], CAPABILITIES)?;
        }
    }
    Ok(())
}

fn read_pages(reading: &mut Reading<'_>, is_embedded: bool) -> Result<(), SurveyError> {
    for (stage, figure) in [(1, BootPages), (2, InitPages)] {
        let output = reading.output(QUERY_PAGES, stage);
        let output = output.ok_or(SurveyError::NotOpened)?;
        reading.found_in(output, &[(figure, 0x60, 32)], "QUERY_PAGES")?;
    }

    // A request is negative when the firmware offers pages back.
    let requests = reading.report.entries().filter_map(|entry| match entry {
        Entry::Event(event) if event.field(8, 8) == PAGE_REQUEST => {
            let is_ours = (event.field(0x100, 1) == 1) == is_embedded;
            is_ours.then(|| i64::from(event.field(0x120, 32) as i32))
        }
        _ => None,
    });
    let held = requests.scan(0, |held, request| {
        *held += request;
        Some(*held)
    });
    match held.max() {
        Some(most @ 1..) => {
            let source =
                "the firmware's requests, once it had a queue pair: more pairs may draw more";
            reading.found(LaterPages, most, source)
        }
        // It may yet ask, and the driver reserves this many.
        _ => reading.assume(LaterPages, reading.limit(LaterPages.name())?),
    }
}

/// A refusal shows that the port is another function's. A virtual function may be ignored instead.
fn read_port(reading: &mut Reading<'_>) -> Result<(), SurveyError> {
    let is_refused = reading.report.exchanges().any(|(command, reply)| {
        (command.opcode, command.op_mod) == (ACCESS_REG, 0)
            && PORT_REGISTERS.contains(&command.input.field(0x50, 16))
            && reply.is_some_and(|reply| reply.status != 0)
    });
    match reading.profile.get(VirtualFunction) {
        Some(1) if !is_refused => reading.assume(PortSettings, false),
        _ => reading.found(PortSettings, !is_refused, "ACCESS_REG, on setting the port"),
    }
}

fn read_host(reading: &mut Reading<'_>, general: &Dump) -> Result<(), SurveyError> {
    reading.found_in(
        general,
        &[(EcpfEswitchManager, ESWITCH_MANAGER, 1)],
        CAPABILITIES,
    )?;
    if let Some(functions) = reading.output(QUERY_ESW_FUNCTIONS, 0) {
        let has_host = functions.field(BODY + 0x0d, 1) == 0;
        reading.found(HostPf, has_host, "QUERY_ESW_FUNCTIONS")?;
    }
    match reading.limit(HostPages.name())? {
        // The firmware may ask only once the host's own driver starts.
        0 => Ok(()),
        pages => reading.found(
            HostPages,
            pages,
            "the firmware's requests, as the host was enabled",
        ),
    }
}

//! The figures of a ConnectX-3. No command that we send says whether it can resize a CQ.

use bluebell_model::Figure::*;

use super::{Field, Reading, SurveyError};
use crate::interface::mlx4::{QUERY_DEV_CAP, QUERY_FW, QUERY_PORT};

const CAPABILITIES: &[Field] = &[
    (LogRsvdQps, 8 * 0x12 + 4, 4),
    (LogMaxQp, 8 * 0x13 + 3, 5),
    (LogMaxCqSz, 8 * 0x19, 8),
    (LogMaxCq, 8 * 0x1b + 3, 5),
    (LogMaxRaReqQp, 8 * 0x29 + 2, 6),
    (LogMaxRaResQp, 8 * 0x2b + 2, 6),
    (Cqe64, 8 * 0x40 + 1, 1),
    (Bf, 8 * 0x4c, 1),
    (LogBfRegSize, 8 * 0x4d + 3, 5),
    (MaxSqSg, 8 * 0x51, 8),
    (MaxRqSg, 8 * 0x55, 8),
    (RoceV2, 8 * 0x95 + 4, 1),
];
const NUM_PORTS: usize = 8 * 0x37 + 4;
/// In QUERY_PORT.
const IS_ETHERNET: usize = 6;

pub(super) fn read(reading: &mut Reading<'_>) -> Result<(), SurveyError> {
    let output = |opcode| reading.output(opcode, 0).ok_or(SurveyError::NotOpened);
    let (firmware, capabilities) = (output(QUERY_FW)?, output(QUERY_DEV_CAP)?);
    reading.found(FwVer, &reading.card.firmware, "QUERY_FW")?;
    reading.found_in(firmware, &[(FwPages, 0, 16)], "QUERY_FW")?;

    const SOURCE: &str = "QUERY_DEV_CAP";
    reading.found_in(capabilities, CAPABILITIES, SOURCE)?;
    reading.found(DualPort, capabilities.field(NUM_PORTS, 4) > 1, SOURCE)?;
    // The driver holds these to what its own fields can say.
    for figure in [MaxWqes, MaxSqDescSz] {
        reading.found(figure, reading.limit(figure.name())?, SOURCE)?;
    }
    let area = firmware.field(0, 16);
    let contexts = reading.limit("firmware_pages")?.saturating_sub(area);
    reading.found(
        ContextPages,
        contexts,
        "SET_ICM_SIZE and the tables that the driver mapped",
    )?;

    let mut ports =
        (reading.report.exchanges()).filter(|(command, _)| command.opcode == QUERY_PORT);
    let is_ethernet =
        ports.any(|(_, reply)| reply.is_some_and(|it| it.output.field(IS_ETHERNET, 1) == 1));
    reading.found(Ethernet, is_ethernet, "QUERY_PORT")
}

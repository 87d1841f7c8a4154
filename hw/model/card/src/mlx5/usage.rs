//! What a command counts as in the record of usage.

use super::Mlx5;
use super::command::{CONTEXT, QP_CONTEXT};
use super::layout::{header, mkc, object, qpc};
use super::{caps, qp};
use crate::common::field::{Field, Part, names_set};
use crate::usage::{Setting, Subject};

impl Mlx5 {
    /// Call before the command runs, while its object still exists.
    pub(super) fn command_subject(&self, name: &'static str, input: &[u8]) -> Subject {
        let read = |base: usize, field: Field| {
            (input.len() >= base + field.span().end).then(|| field.get(&input[base..]))
        };
        let variant = match name {
            "CREATE_QP" => read(QP_CONTEXT, qpc::ST).map(qp::type_name),
            "CREATE_MKEY" => read(CONTEXT, mkc::ACCESS_MODE_1_0)
                .map(|mode| ["PA", "MTT", "KLM", "KSM"][mode as usize]),
            _ if name.ends_with("_QP") => read(0, object::NUMBER)
                .and_then(|qpn| self.qps.get(qpn).ok())
                .map(|qp| qp::type_name(qpc::ST.get(&qp.created))),
            _ => None,
        };
        Subject::command(name, header::OP_MOD.get(input), variant)
    }
}

/// Of the capabilities, only those that a driver can set count.
pub(super) fn command_fields(input: &[u8], parts: &[Part]) -> Vec<Setting> {
    let settable = caps::settable(input);
    let parts = settable.as_ref().map_or(parts, std::slice::from_ref);
    let set = |&(base, fields): &Part| names_set(&input[base..], fields);
    parts.iter().flat_map(set).collect()
}

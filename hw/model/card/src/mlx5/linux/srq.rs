//! Setting a shared receive queue's limit, and reading its context back.

use super::layout::modify_rmp;
use crate::mlx5::Mlx5;
use crate::mlx5::command::Outcome;
use crate::mlx5::layout::{object, rmpc, wq};
use crate::mlx5::srq::READY;
use crate::mlx5::work_queue::{QUEUE_CONTEXT, WQ};

pub(super) fn modify(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let srq = card.resources.srqs.get_mut(object::NUMBER.get(input))?;
    modify_rmp::RMP_STATE.checked(input, "1 (ready)", |state| state == READY)?;
    rmpc::STATE.checked(&input[QUEUE_CONTEXT..], "1 (ready)", |state| state == READY)?;
    if modify_rmp::LWM.flag(input) {
        wq::LWM.copy(&input[WQ..], &mut srq.context);
    }
    Ok(())
}

pub(super) fn query(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let srq = card.resources.srqs.get(object::NUMBER.get(input))?;
    rmpc::STATE.set(&mut output[QUEUE_CONTEXT..], READY);
    output[WQ..][..srq.context.len()].copy_from_slice(&srq.context);
    Ok(())
}

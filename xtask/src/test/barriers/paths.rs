//! Follows every path through a function and those that it calls, whatever the conditions.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use super::code::{Code, Step};
use super::decode::Instruction;

/// Where a path stands with the earlier access.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum State {
    NotMet,
    Unordered,
    Ordered,
}

/// The addresses at which the later access is reached from the earlier.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Found {
    pub(super) ordered: Vec<u64>,
    pub(super) unordered: Vec<u64>,
}

/// A function, and the state in which it was called. It returns only to those who called it so.
type Frame = (u64, State);

pub(super) fn follow(
    code: &Code,
    entry: u64,
    is_earlier: impl Fn(&Step) -> bool,
    is_barrier: impl Fn(&Step) -> bool,
    is_later: impl Fn(&Step) -> bool,
    is_release: impl Fn(&Step) -> bool,
) -> Result<Found> {
    let mut callers: HashMap<Frame, Vec<(u64, Frame)>> = HashMap::new();
    let mut returns: HashMap<Frame, Vec<State>> = HashMap::new();
    let (mut found, mut seen) = (Found::default(), HashSet::new());
    let mut work = vec![(entry, (entry, State::NotMet), State::NotMet)];

    while let Some(place @ (address, frame, mut state)) = work.pop() {
        if !seen.insert(place) {
            continue;
        }
        let step = (code.steps.get(&address))
            .with_context(|| format!("a path leaves the code at {address:#x}"))?;
        match state {
            State::Ordered if is_later(step) => found.ordered.push(address),
            // It orders only itself.
            State::Unordered if is_later(step) && is_release(step) => found.ordered.push(address),
            State::Unordered if is_later(step) => found.unordered.push(address),
            State::Unordered if is_barrier(step) => state = State::Ordered,
            _ => {}
        }
        if is_earlier(step) {
            state = State::Unordered;
        }

        let next = address + 4;
        match step.instruction {
            Instruction::Jump(to) => work.push((to, frame, state)),
            Instruction::Branch(to) => work.extend([(to, frame, state), (next, frame, state)]),
            Instruction::Call(to) => {
                let callee = (to, state);
                callers.entry(callee).or_default().push((next, frame));
                let known = returns.get(&callee).into_iter().flatten();
                work.extend(known.map(|&state| (next, frame, state)));
                work.push((to, callee, state));
            }
            Instruction::Return => {
                returns.entry(frame).or_default().push(state);
                let known = callers.get(&frame).into_iter().flatten();
                work.extend(known.map(|&(next, caller)| (next, caller, state)));
            }
            Instruction::Trap => {}
            _ => work.push((next, frame, state)),
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::super::decode::Access::Store;
    use super::Instruction::{Branch, Call, Other, ReleaseStore, Return};
    use super::*;

    const EARLIER: (Instruction, &str) = (Other, "earlier");
    const LATER: (Instruction, &str) = (Other, "later");
    const RETURN: (Instruction, &str) = (Return, "");
    const OF_STORES: (Instruction, &str) = barrier(false);
    const OF_LOADS: (Instruction, &str) = barrier(true);

    const fn barrier(loads: bool) -> (Instruction, &'static str) {
        let stores = !loads;
        (Instruction::Barrier { loads, stores }, "")
    }

    /// Whether some path is ordered, and whether some path is not.
    fn judge(program: &[(Instruction, &str)]) -> (bool, bool) {
        let steps = program.iter().map(|&(instruction, source)| Step {
            instruction,
            accesses: &[],
            source: source.into(),
        });
        let code = Code {
            steps: (0..).step_by(4).zip(steps).collect(),
            functions: HashMap::new(),
        };
        let is = |name| move |step: &Step| step.source == name;
        let is_barrier = |step: &Step| step.instruction.orders(Store);
        let is_release = |step: &Step| step.instruction == ReleaseStore;
        let found = follow(&code, 0, is("earlier"), is_barrier, is("later"), is_release).unwrap();
        (!found.ordered.is_empty(), !found.unordered.is_empty())
    }

    #[test]
    fn a_barrier_counts_only_between_the_two_and_of_the_right_kind() {
        assert_eq!(judge(&[EARLIER, OF_STORES, LATER, RETURN]), (true, false));
        assert_eq!(judge(&[OF_STORES, EARLIER, LATER, RETURN]), (false, true));
        assert_eq!(judge(&[EARLIER, OF_LOADS, LATER, RETURN]), (false, true));
        assert_eq!(judge(&[LATER, OF_STORES, EARLIER, RETURN]), (false, false));
    }

    #[test]
    fn a_release_store_orders_only_itself() {
        let itself = [EARLIER, (ReleaseStore, "later"), RETURN];
        assert_eq!(judge(&itself), (true, false));
        let another = [EARLIER, (ReleaseStore, ""), LATER, RETURN];
        assert_eq!(judge(&another), (false, true));
    }

    #[test]
    fn branches_and_loops_are_followed() {
        let skips = [EARLIER, (Branch(12), ""), OF_STORES, LATER, RETURN];
        assert_eq!(judge(&skips), (true, true));
        let loops = [OF_STORES, LATER, EARLIER, (Branch(4), ""), RETURN];
        assert_eq!(judge(&loops), (false, true));
    }

    #[test]
    fn a_call_returns_to_its_own_caller() {
        let call = (Call(24), "");
        let shared = [EARLIER, call, OF_STORES, call, LATER, RETURN, RETURN];
        assert_eq!(judge(&shared), (true, false));
        let inside = [
            OF_STORES, call, LATER, RETURN, RETURN, RETURN, EARLIER, RETURN,
        ];
        assert_eq!(judge(&inside), (false, true));
    }
}

//! Which of the card's functions has how many of our pages.

use heapless::Vec;

use super::layout::function;
use crate::driver::common::field::Field;

/// Ours, a BlueField's host, and the first of that host's virtual functions to ask.
const MOST_FUNCTIONS: usize = 16;

/// A function, as commands and events name it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Function {
    /// Whether it is on a BlueField's Arm side.
    pub(super) is_embedded: bool,
    pub(super) id: u16,
}

impl Function {
    pub(super) fn fields(self) -> [(Field, u32); 2] {
        [
            (function::embedded_cpu_function, self.is_embedded.into()),
            (function::function_id, self.id.into()),
        ]
    }
}

pub(super) struct Account {
    pub(super) function: Function,
    pub(super) held: u32,
    /// The pages that are still to be asked back.
    pub(super) to_take: u32,
}

#[derive(Default)]
pub(super) struct PageAccounts(Vec<Account, MOST_FUNCTIONS>);

impl PageAccounts {
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Account> {
        self.0.iter_mut()
    }

    pub(super) fn find(&mut self, function: Function) -> Option<&mut Account> {
        self.iter_mut().find(|one| one.function == function)
    }

    /// The function's account, unless it has none and too many others hold pages.
    pub(super) fn open(&mut self, function: Function) -> Option<&mut Account> {
        if self.find(function).is_none() {
            self.0.retain(|one| one.held > 0);
            let account = Account {
                function,
                held: 0,
                to_take: 0,
            };
            self.0.push(account).ok()?;
        }
        self.find(function)
    }

    pub(super) fn held(&self) -> u32 {
        self.0.iter().map(|one| one.held).sum()
    }

    /// The pages of the functions on a BlueField's Arm side, or of all the others.
    pub(super) fn held_on_side(&self, is_embedded: bool) -> u32 {
        let accounts = self.0.iter();
        let side = accounts.filter(|one| one.function.is_embedded == is_embedded);
        side.map(|one| one.held).sum()
    }

    /// Seen from a BlueField's Arm side, the pages of the host's functions.
    pub(super) fn held_by_host(&self) -> u32 {
        self.held_on_side(false)
    }
}

//! Shows the model's violations, so that a driver which loops on one does not flood the log.

use std::fmt::Display;

/// A loop may also differ each time, by an address or an index.
const MOST_SHOWN: usize = 10;

/// Each violation once, in order, with the times that it happened.
#[derive(Default)]
pub struct Tally(Vec<(String, usize)>);

impl Tally {
    /// Counts these.
    pub fn of(violations: impl IntoIterator<Item = impl Display>) -> Self {
        let mut tally = Self::default();
        for violation in violations {
            tally.add(violation);
        }
        tally
    }

    /// Returns whether it is worth showing at once.
    pub(super) fn add(&mut self, violation: impl Display) -> bool {
        let text = violation.to_string();
        if let Some((_, times)) = self.0.iter_mut().find(|(known, _)| *known == text) {
            *times += 1;
            return false;
        }
        self.0.push((text, 1));
        self.0.len() <= MOST_SHOWN
    }

    /// The violations under a heading that starts a new line, or nothing.
    pub fn report(&self) -> String {
        if self.0.is_empty() {
            return String::new();
        }
        let (shown, rest) = self.0.split_at(self.0.len().min(MOST_SHOWN));
        let lines = shown.iter().map(|(text, times)| match times {
            1 => format!("\n{text}"),
            _ => format!("\n{text} ({times} times)"),
        });
        let more: usize = rest.iter().map(|(_, times)| times).sum();
        let end = (more > 0).then(|| format!("\nand {more} more"));
        format!(
            "\nThe model's violations:{}",
            String::from_iter(lines.chain(end))
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_violation_is_shown_once_and_hides_no_other() {
        let flood = std::iter::repeat_n("a", 999).chain(["b"]);
        let expected = "\nThe model's violations:\na (999 times)\nb";
        assert_eq!(Tally::of(flood).report(), expected);
        assert_eq!(Tally::default().report(), "");
    }

    #[test]
    fn a_flood_that_varies_is_cut_short() {
        let mut tally = Tally::default();
        let shown = (0..1000).filter(|index| tally.add(index / 2)).count();
        assert_eq!(shown, MOST_SHOWN);
        assert!(tally.report().ends_with("\n9 (2 times)\nand 980 more"));
    }
}

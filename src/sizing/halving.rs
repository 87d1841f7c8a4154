//! Halve until it fits: a card's advertised maximum is no promise.

use super::{Request, max};

/// The send depths tried so far, from the one that was asked for down to the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub struct Tried {
    first: u32,
    last: u32,
    floor: u32,
}

impl Tried {
    pub(crate) const fn first(request: &Request) -> Self {
        Self {
            first: request.depth,
            last: request.depth,
            floor: request.min_depth,
        }
    }

    /// One more attempt, unless the latest was at the floor.
    pub(crate) const fn halved(self) -> Option<Self> {
        if self.last <= self.floor {
            return None;
        }
        Some(Self {
            last: max(self.last as u64 / 2, self.floor as u64) as u32,
            ..self
        })
    }

    /// The depth of the latest attempt.
    pub const fn last(&self) -> u32 {
        self.last
    }

    /// Each depth, in the order tried.
    pub fn depths(&self) -> impl Iterator<Item = u32> + use<> {
        let Self { first, last, .. } = *self;
        core::iter::successors(
            Some(Self {
                last: first,
                ..*self
            }),
            |tried| tried.halved(),
        )
        .map(|tried| tried.last)
        .take_while(move |&depth| depth >= last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_depths(request: Request) -> std::vec::Vec<u32> {
        let attempts = core::iter::successors(Some(Tried::first(&request)), |t| t.halved());
        attempts.last().unwrap().depths().collect()
    }

    #[test]
    fn follows_the_vectors() {
        for line in include_str!("../../tests/vectors/halving.tsv")
            .lines()
            .skip(1)
        {
            let [depth, accepts, result, expected] =
                line.split('\t').collect::<std::vec::Vec<_>>()[..]
            else {
                panic!("malformed row: {line}")
            };
            let accepts: u32 = accepts.parse().unwrap();
            let mut tried = Tried::first(&Request::new().depth(depth.parse().unwrap()));
            while let Some(next) = tried.halved().filter(|_| tried.last() > accepts) {
                tried = next;
            }
            assert_eq!(tried.last() <= accepts, result == "ok", "{line}");
            assert!(
                tried
                    .depths()
                    .eq(expected.split(',').map(|d| d.parse().unwrap())),
                "{line}"
            );
        }
    }

    #[test]
    fn the_floor_can_be_raised_but_not_lowered() {
        let request = Request::new().depth(100);
        assert_eq!(all_depths(request.min_depth(40)), [100, 50, 40]);
        assert_eq!(all_depths(request.min_depth(0)), [100, 50, 25, 16]);
        assert_eq!(all_depths(request.min_depth(500)), [100]);
        assert_eq!(all_depths(request.exact()), [100]);
    }
}

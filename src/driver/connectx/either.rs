//! A value of one family or the other.

#[derive(Clone, Copy)]
pub(crate) enum Either<A, B> {
    Mlx4(A),
    Mlx5(B),
}

/// Evaluates the same expression on whichever value is there.
macro_rules! with {
    ($either:expr, $value:ident => $result:expr) => {
        match $either {
            Either::Mlx4($value) => $result,
            Either::Mlx5($value) => $result,
        }
    };
}

/// Like `with`, where the result's type depends on the family too.
macro_rules! map {
    ($either:expr, $value:ident => $result:expr) => {
        match $either {
            Either::Mlx4($value) => Either::Mlx4($result),
            Either::Mlx5($value) => Either::Mlx5($result),
        }
    };
}

pub(super) use {map, with};

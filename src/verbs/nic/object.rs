//! Any handle to something on the card, as one type.

use crate::verbs::backend::Driver;
use crate::verbs::memory::{Domain, Region, View};
use crate::verbs::queue::{Link, UntypedCq, UntypedLink, UntypedPair, UntypedSrq};
use crate::verbs::types::{PairType, Source};

/// One kind of [`Object`].
pub(super) trait Kind<D: Driver>: Into<Object<D>> {
    /// Puts it in an empty place.
    fn put(self, place: &mut Option<Object<D>>) -> &mut Self;
    /// Takes it from where it was put.
    fn take(place: &mut Option<Object<D>>) -> Self;
}

macro_rules! objects {
    ($($variant:ident($kind:ty),)*) => {
        pub(super) enum Object<D: Driver> {
            $($variant($kind),)*
        }

        $(impl<D: Driver> From<$kind> for Object<D> {
            fn from(handle: $kind) -> Self {
                Self::$variant(handle)
            }
        }

        impl<D: Driver> Kind<D> for $kind {
            fn put(self, place: &mut Option<Object<D>>) -> &mut Self {
                debug_assert!(place.is_none());
                match place.insert(self.into()) {
                    Object::$variant(handle) => handle,
                    _ => unreachable!("it has just been put there"),
                }
            }

            fn take(place: &mut Option<Object<D>>) -> Self {
                match place.take() {
                    Some(Object::$variant(handle)) => handle,
                    _ => unreachable!("a call takes what it has put"),
                }
            }
        })*
    };
}

objects! {
    Domain(Domain),
    Region(Region),
    View(View),
    Source(Source),
    Cq(UntypedCq<D>),
    Pair(UntypedPair<D>),
    Link(UntypedLink<D>),
    Srq(UntypedSrq<D>),
}

impl<D: Driver, T: PairType, const N: usize> From<Link<D, T, N>> for Object<D> {
    fn from(link: Link<D, T, N>) -> Self {
        Self::Link(link.untyped())
    }
}

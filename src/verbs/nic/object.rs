//! Any handle to something on the card, as one type.

use super::{Discard, Nic};
use crate::verbs::backend::Driver;
use crate::verbs::memory::{Domain, Region, View};
use crate::verbs::queue::{Link, UntypedCq, UntypedLink, UntypedPair, UntypedSrq};
use crate::verbs::types::{PairType, Source};

/// One kind of [`Object`].
pub(super) trait Kind<D: Driver>: Discard<D> {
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

        $(impl<D: Driver> Discard<D> for $kind {
            fn discard(self, nic: &Nic<D>) {
                nic.discarded.push(nic.memory(), Object::$variant(self));
            }
        }

        impl<D: Driver> Kind<D> for $kind {
            fn put(self, place: &mut Option<Object<D>>) -> &mut Self {
                debug_assert!(place.is_none());
                match place.insert(Object::$variant(self)) {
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

impl<D: Driver, T: PairType, const N: usize> Discard<D> for Link<D, T, N> {
    fn discard(self, nic: &Nic<D>) {
        self.untyped().discard(nic);
    }
}

//! An ordered set that needs no memory of its own: its members hold the links.
//!
//! It is a treap whose priorities are hashes of the members' addresses, so its expected depth is
//! logarithmic in whatever order they come.

#![expect(
    unsafe_code,
    reason = "a member stays in its place until it is removed"
)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::Shared;

/// What a [`Tree`] holds. Members may share a key.
pub(crate) trait Member: Sized {
    /// It does not change while the member is in a tree.
    fn key(&self) -> u64;
    fn links(&self) -> &Links<Self>;
}

type Child<T> = Cell<Option<NonNull<T>>>;

pub(crate) struct Links<T> {
    lower: Child<T>,
    higher: Child<T>,
    is_in_shared_tree: AtomicBool,
}

// SAFETY: only the member's one tree touches them, and a tree is not `Sync`.
unsafe impl<T> Sync for Links<T> {}
// SAFETY: as for `Sync`.
unsafe impl<T> Send for Links<T> {}

impl<T> Links<T> {
    pub(crate) const fn new() -> Self {
        Self {
            lower: Cell::new(None),
            higher: Cell::new(None),
            is_in_shared_tree: AtomicBool::new(false),
        }
    }
}

pub(crate) struct Tree<T> {
    root: Child<T>,
    len: usize,
}

// SAFETY: it stands for shared references to its members.
unsafe impl<T: Sync> Send for Tree<T> {}

fn order<T: Member>(member: &T) -> (u64, usize) {
    (member.key(), ptr::from_ref(member).addr())
}

fn priority<T>(member: &T) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (ptr::from_ref(member).addr() as u64).wrapping_mul(ODD);
    (mixed ^ mixed >> 32).wrapping_mul(ODD)
}

/// The link of `node` that leads towards `member`.
fn towards<'a, T: Member>(node: &'a T, member: &T) -> &'a Child<T> {
    match order(member) < order(node) {
        true => &node.links().lower,
        false => &node.links().higher,
    }
}

impl<T: Member> Tree<T> {
    pub(crate) const fn new() -> Self {
        Self {
            root: Cell::new(None),
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn follow(&self, link: &Child<T>) -> Option<&T> {
        // SAFETY: our links lead only to members, which live until they are removed.
        link.get().map(|member| unsafe { member.as_ref() })
    }

    /// # Safety
    ///
    /// The member is in no tree. It stays alive, and in its place, until it is removed.
    pub(crate) unsafe fn insert(&mut self, member: NonNull<T>) {
        // SAFETY: the caller's promise.
        let new = unsafe { member.as_ref() };
        let mut at = &self.root;
        while let Some(node) = self.follow(at)
            && priority(node) > priority(new)
        {
            at = towards(node, new);
        }

        // What was there is split between the two sides of the new member.
        let rest = Cell::new(at.replace(Some(member)));
        let Links { lower, higher, .. } = new.links();
        let (mut lower, mut higher) = (lower, higher);
        while let Some(node) = self.follow(&rest) {
            let side = match order(node) < order(new) {
                true => &mut lower,
                false => &mut higher,
            };
            side.set(rest.get());
            *side = towards(node, new);
            rest.set(side.get());
        }
        lower.set(None);
        higher.set(None);
        self.len += 1;
    }

    /// Returns the pointer that was inserted, unless this is no member.
    pub(crate) fn remove(&mut self, member: &T) -> Option<NonNull<T>> {
        let mut at = &self.root;
        while let Some(node) = self.follow(at)
            && !ptr::eq(node, member)
        {
            at = towards(node, member);
        }
        let removed = at.get()?;

        // Its two sides are merged in its place.
        let Links { lower, higher, .. } = member.links();
        while let (Some(low), Some(high)) = (self.follow(lower), self.follow(higher)) {
            let (side, node) = match priority(low) > priority(high) {
                true => (lower, low),
                false => (higher, high),
            };
            at.set(side.get());
            at = towards(node, member);
            side.set(at.get());
        }
        at.set(lower.get().or(higher.get()));
        self.len -= 1;
        Some(removed)
    }

    /// The last member of those at the start of the order for which `is_early` holds.
    fn last_of(&self, is_early: impl Fn(&T) -> bool) -> Option<&T> {
        let (mut at, mut found) = (&self.root, None);
        while let Some(node) = self.follow(at) {
            (at, found) = match is_early(node) {
                true => (&node.links().higher, Some(node)),
                false => (&node.links().lower, found),
            };
        }
        found
    }

    /// The member with the greatest key that is at most `key`.
    pub(crate) fn at_most(&self, key: u64) -> Option<&T> {
        self.last_of(|node| node.key() <= key)
    }

    pub(crate) fn get(&self, key: u64) -> Option<&T> {
        self.at_most(key).filter(|node| node.key() == key)
    }

    /// From the greatest key down.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        let before = |member: &&T| self.last_of(|node| order(node) < order(*member));
        core::iter::successors(self.at_most(u64::MAX), before)
    }
}

/// A [`Tree`] that keeps a reference to each member, and so needs no `unsafe` of its users.
pub(crate) struct SharedTree<T: Member>(Tree<T>, PhantomData<Shared<T>>);

impl<T: Member> SharedTree<T> {
    pub(crate) const fn new() -> Self {
        Self(Tree::new(), PhantomData)
    }

    /// It panics if the member is in a tree already.
    pub(crate) fn insert(&mut self, member: Shared<T>) {
        assert!(!member.links().is_in_shared_tree.swap(true, Acquire));
        // SAFETY: it is in no tree, and the reference keeps it in its place until it is removed.
        unsafe { self.0.insert(member.into_raw()) };
    }

    pub(crate) fn remove(&mut self, member: &T) -> Option<Shared<T>> {
        let removed = self.0.remove(member)?;
        member.links().is_in_shared_tree.store(false, Release);
        // SAFETY: `insert` put that reference there.
        Some(unsafe { Shared::from_raw(removed) })
    }

    /// Removes any one member.
    pub(crate) fn pop(&mut self) -> Option<Shared<T>> {
        // SAFETY: it is a member, and the reference that keeps it alive is returned.
        self.remove(unsafe { self.0.root.get()?.as_ref() })
    }
}

impl<T: Member> Deref for SharedTree<T> {
    type Target = Tree<T>;

    fn deref(&self) -> &Tree<T> {
        &self.0
    }
}

impl<T: Member> Drop for SharedTree<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::vec::Vec;

    use super::*;

    struct Node(u64, Links<Node>);

    impl Member for Node {
        fn key(&self) -> u64 {
            self.0
        }

        fn links(&self) -> &Links<Self> {
            &self.1
        }
    }

    fn depth(tree: &Tree<Node>, link: &Child<Node>) -> u32 {
        let below =
            |Node(_, links): &Node| depth(tree, &links.lower).max(depth(tree, &links.higher));
        tree.follow(link).map_or(0, |node| 1 + below(node))
    }

    #[test]
    fn it_agrees_with_a_sorted_set() {
        let nodes = Vec::from_iter((0..200).map(|at| Node(at * 7 % 150, Links::new())));
        let (mut tree, mut set) = (Tree::new(), BTreeSet::new());
        for step in 0..5000usize {
            let node = &nodes[step * step % 1009 % nodes.len()];
            assert_eq!(tree.remove(node).is_some(), set.contains(&order(node)));
            if !set.remove(&order(node)) {
                // SAFETY: it is in no tree, and the nodes outlive this one.
                unsafe { tree.insert(node.into()) };
                set.insert(order(node));
            }
            let key = step as u64 % 160;
            let expected = set.range(..=(key, usize::MAX)).next_back();
            assert_eq!(tree.at_most(key).map(order), expected.copied());
            assert!(tree.iter().map(order).eq(set.iter().rev().copied()));
            assert_eq!(tree.len(), set.len());
        }
    }

    #[test]
    fn members_that_come_in_order_leave_it_shallow() {
        let nodes = Vec::from_iter((0..10_000).map(|key| Node(key, Links::new())));
        let mut tree = Tree::new();
        // SAFETY: each is inserted once, and outlives the tree.
        (nodes.iter()).for_each(|node| unsafe { tree.insert(node.into()) });
        assert!(depth(&tree, &tree.root) < 64);
    }
}

//! Numbers, text and lists, as a run of words.

use core::slice::IterMut;

use heapless::{String, Vec};

pub(super) struct Writer<'a>(pub(super) IterMut<'a, [u8; 8]>);

impl Writer<'_> {
    pub(super) fn words(&mut self, words: &[u64]) {
        for (word, place) in words.iter().zip(&mut self.0) {
            *place = word.to_le_bytes();
        }
    }

    pub(super) fn text(&mut self, text: &str) {
        self.words(&[text.len() as u64]);
        for (bytes, place) in text.as_bytes().chunks(8).zip(&mut self.0) {
            place[..bytes.len()].copy_from_slice(bytes);
        }
    }

    /// An `Option` is a list of at most one.
    pub(super) fn list<T>(&mut self, items: &[T], each: impl Fn(&mut Self, &T)) {
        self.words(&[items.len() as u64]);
        items.iter().for_each(|item| each(self, item));
    }
}

/// Each method gives `None` for what no [`Writer`] wrote.
pub(super) struct Reader<'a>(pub(super) &'a [[u8; 8]]);

impl Reader<'_> {
    pub(super) fn next(&mut self) -> Option<u64> {
        self.0.split_off_first().copied().map(u64::from_le_bytes)
    }

    pub(super) fn text<const N: usize>(&mut self) -> Option<String<N>> {
        let len = self.next()? as usize;
        let bytes = self.0.split_off(..len.div_ceil(8))?.as_flattened();
        str::from_utf8(&bytes[..len]).ok()?.try_into().ok()
    }

    pub(super) fn list<T, const N: usize>(
        &mut self,
        each: impl Fn(&mut Self) -> Option<T>,
    ) -> Option<Vec<T, N>> {
        let mut items = Vec::new();
        for _ in 0..self.next()? {
            items.push(each(self)?).ok()?;
        }
        Some(items)
    }

    pub(super) fn optional<T>(
        &mut self,
        read: impl Fn(&mut Self) -> Option<T>,
    ) -> Option<Option<T>> {
        match self.next()? {
            0 => Some(None),
            _ => read(self).map(Some),
        }
    }
}

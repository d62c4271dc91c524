//! A bounded queue in which namespaces take turns.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::time::Instant;

pub struct FairQueue<T> {
    lines: BTreeMap<String, VecDeque<T>>,
    room: usize,
    /// The namespace that went last.
    served: String,
    span: Option<(Instant, Instant)>,
}

impl<T> FairQueue<T> {
    pub fn new(room: usize) -> Self {
        Self { lines: BTreeMap::new(), room, served: String::new(), span: None }
    }

    /// If it is full, the namespace that has the most loses its newest.
    pub fn push(&mut self, namespace: String, item: T) {
        let now = Instant::now();
        self.span = Some((self.span.map_or(now, |(first, _)| first), now));
        self.lines.entry(namespace).or_default().push_back(item);
        if self.room > 0 {
            self.room -= 1;
        } else if let Some(longest) = self.lines.values_mut().max_by_key(|line| line.len()) {
            longest.pop_back();
            self.lines.retain(|_, line| !line.is_empty());
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let mut later = self.lines.range::<String, _>((Bound::Excluded(&self.served), Bound::Unbounded));
        self.served = later.next().or(self.lines.first_key_value())?.0.clone();
        let line = self.lines.get_mut(&self.served)?;
        let item = line.pop_front();
        if line.is_empty() {
            self.lines.remove(&self.served);
        }
        self.room += 1;
        self.span = self.span.filter(|_| !self.lines.is_empty());
        item
    }

    /// When the first and the last item came, of those since it was last empty.
    pub fn span(&self) -> Option<(Instant, Instant)> {
        self.span
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_that_fills_it_neither_delays_nor_displaces_another() {
        let mut queue = FairQueue::new(6);
        (0..100).for_each(|item| queue.push("busy".into(), item));
        queue.push("quiet".into(), 200);
        queue.push("quiet".into(), 201);
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop())), [0, 200, 1, 201, 2, 3]);
        assert_eq!((queue.span(), queue.room), (None, 6));
    }
}

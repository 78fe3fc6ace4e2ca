//! Counting and grouping that the rules share.

use std::collections::HashMap;
use std::hash::Hash;

/// Each value and how often it occurs, in the values' order.
pub(super) fn counts<T: Ord>(values: impl IntoIterator<Item = T>) -> Vec<(T, usize)> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    let mut counts: Vec<(T, usize)> = Vec::new();
    for value in values {
        match counts.last_mut() {
            Some((last, count)) if *last == value => *count += 1,
            _ => counts.push((value, 1)),
        }
    }
    counts
}

/// The value that occurs most, and how often. Of several, it is the greatest.
pub(super) fn most_common<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<(T, usize)> {
    counts(values).into_iter().max_by_key(|(_, count)| *count)
}

/// The values of each key. The lists are in the order in which their keys first occur.
pub(super) fn classes<K: Hash + Eq, T>(items: impl IntoIterator<Item = (K, T)>) -> Vec<Vec<T>> {
    let mut positions = HashMap::new();
    let mut classes: Vec<Vec<T>> = Vec::new();
    for (key, value) in items {
        let at = *positions.entry(key).or_insert(classes.len());
        if at == classes.len() {
            classes.push(Vec::new());
        }
        classes[at].push(value);
    }
    classes
}

/// Union-find over the numbers below a size.
pub(super) struct DisjointSets(Vec<usize>);

impl DisjointSets {
    pub fn new(size: usize) -> DisjointSets {
        DisjointSets((0..size).collect())
    }

    /// The lowest member of `member`'s set.
    pub fn find(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    /// Whether the two were in different sets.
    pub fn join(&mut self, a: usize, b: usize) -> bool {
        let a = self.find(a);
        let b = self.find(b);
        self.0[a.max(b)] = a.min(b);
        a != b
    }
}

//! A set of a topology's rows.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;

/// A list takes this many bits for each member, and a bitmap one for each row.
const LISTED_ROW_BITS: usize = u32::BITS as usize;

/// A list or a bitmap, whichever is smaller. Ten thousand small groups of a full subnet take a megabyte,
/// where bitmaps would take 330.
#[derive(Clone, Debug, PartialEq)]
pub struct RowSet {
    /// In rising order. Empty if `bitmap` has the members.
    list: Vec<u32>,
    /// It ends at the last member. Empty if `list` has the members.
    bitmap: BooleanBuffer,
    len: usize,
}

impl RowSet {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        if row < self.bitmap.len() {
            return self.bitmap.value(row);
        }
        self.list.binary_search(&(row as u32)).is_ok()
    }

    /// The members, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        let listed = self.list.iter().map(|&row| row as usize);
        listed.chain(self.bitmap.set_indices())
    }
}

/// The rows may come in any order, and more than once.
impl FromIterator<usize> for RowSet {
    fn from_iter<I: IntoIterator<Item = usize>>(rows: I) -> RowSet {
        let mut list: Vec<u32> = rows.into_iter().map(|row| row as u32).collect();
        list.sort_unstable();
        list.dedup();
        let len = list.len();
        let span = list.last().map_or(0, |&last| last as usize + 1);
        let mut bitmap = BooleanBufferBuilder::new(0);
        if len * LISTED_ROW_BITS > span {
            bitmap.append_n(span, false);
            for row in list.drain(..) {
                bitmap.set_bit(row as usize, true);
            }
        }
        list.shrink_to_fit();
        RowSet {
            list,
            bitmap: bitmap.finish(),
            len,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_bitmaps_behave_alike() {
        for (rows, is_list) in [(vec![], true), (vec![3, 900], true), (vec![0, 2, 9], false)] {
            let set: RowSet = rows.iter().rev().chain(&rows).copied().collect();
            assert_eq!(set.bitmap.is_empty(), is_list);
            assert_eq!(set.len(), rows.len());
            assert_eq!(Vec::from_iter(set.iter()), rows);
            assert_eq!(
                Vec::from_iter((0..1000).filter(|&row| set.contains(row))),
                rows
            );
        }
    }
}

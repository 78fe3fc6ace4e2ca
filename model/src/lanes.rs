//! Counters summed over some of each port's virtual lanes.

use arrow::array::{Array, Int64Array, UInt8Array};
use arrow::buffer::BooleanBuffer;
use mad_codec::{Counter, Gauge};

use crate::{Image, Samples};

pub const VL15: u32 = 1 << 15;

/// The lanes of a mask, in rising order.
pub fn each(mask: u32) -> impl Iterator<Item = u8> {
    (0..32).filter(move |vl| mask >> vl & 1 == 1)
}

/// The image that would have been taken if each port had only the lanes of its mask. A sum is unknown
/// unless every one of its lanes is known. Where no lanes were collected there is no such image.
pub fn narrowed(image: &Image, mask: impl Fn(usize) -> u32) -> Option<Image> {
    let whole = &image.samples;
    let rows = image.topology.len();
    if whole.vls.is_empty() {
        return None;
    }
    let masks: Vec<u32> = (0..rows).map(mask).collect();
    let used = masks.iter().fold(0, |any, mask| any | mask);
    let lanes: Vec<_> = whole
        .vls
        .iter()
        .filter(|(vl, _)| *vl < 32 && used >> vl & 1 == 1)
        .collect();
    let unknown = Int64Array::new_null(rows);
    let combine = |column: &dyn Fn(&Samples) -> &Int64Array, merge: fn(i64, i64) -> i64| {
        if lanes
            .iter()
            .all(|(_, lane)| column(lane).null_count() == rows)
        {
            return unknown.clone();
        }
        let mut values = vec![0; rows];
        let mut missing = masks.clone();
        for (vl, lane) in &lanes {
            let column = column(lane);
            for row in (0..rows).filter(|&row| masks[row] >> vl & 1 == 1 && column.is_valid(row)) {
                values[row] = merge(values[row], column.value(row));
                missing[row] &= !(1 << vl);
            }
        }
        for (sum, _) in values
            .iter_mut()
            .zip(&missing)
            .filter(|(_, missing)| **missing != 0)
        {
            *sum = 0;
        }
        let known = BooleanBuffer::collect_bool(rows, |row| masks[row] != 0 && missing[row] == 0);
        Int64Array::new(values.into(), Some(known.into()))
    };
    let samples = Samples {
        status: whole.status.clone(),
        interval_us: combine(&|lane| &lane.interval_us, i64::max),
        cleared: combine(&|lane| &lane.cleared, |a, b| a | b),
        saturated: combine(&|lane| &lane.saturated, |a, b| a | b),
        unexpected_clear: whole.unexpected_clear.clone(),
        clear_failed: whole.clear_failed.clone(),
        gauges: Gauge::ALL.map(|_| UInt8Array::new_null(rows)),
        deltas: Counter::ALL
            .map(|counter| combine(&|lane| lane.column(counter), i64::saturating_add))
            .into(),
        vls: Vec::new(),
    };
    Some(Image {
        info: image.info.clone(),
        topology: image.topology.clone(),
        scoring: image.scoring,
        samples,
        groups: image.groups.clone(),
    })
}

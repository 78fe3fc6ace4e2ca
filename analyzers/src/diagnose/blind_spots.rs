//! What an image leaves the rules unable to judge.

use arrow::array::Array;
use mad_codec::Counter;
use model::{Image, Status};

use super::rules::{ERRORS, cleared, saturated};

/// A note for each kind of blind spot among the linked ports that are `wanted`.
pub fn blind_spots(image: &Image, wanted: impl Fn(usize) -> bool) -> Vec<String> {
    let samples = &image.samples;
    let mut stuck = 0;
    let mut lately_cleared = 0;
    let mut without_wait = 0;
    let mut skipped = 0;
    let mut read_once = 0;
    let mut without_errors = 0;
    for (row, port) in image.topology.ports().iter().enumerate() {
        if port.peer.is_none() || !wanted(row) {
            continue;
        }
        stuck += usize::from(!(saturated(image, row) & ERRORS).is_empty());
        let mut flagged = (cleared(image, row) & ERRORS).iter();
        lately_cleared += usize::from(flagged.any(|of| samples.delta(row, of).is_some()));
        let lacks_wait =
            samples.column(Counter::XmitWait).is_null(row) || port.tick_bytes.is_none();
        without_wait += usize::from(lacks_wait && samples.interval_us.is_valid(row));
        skipped += usize::from(samples.status[row] == Status::Skipped);
        if samples.status[row] == Status::Ok {
            let has_interval = samples.interval_us.is_valid(row);
            let has_errors = ERRORS.iter().any(|of| samples.delta(row, of).is_some());
            read_once += usize::from(!has_interval);
            without_errors += usize::from(has_interval && !has_errors);
        }
    }
    let spots = [
        (
            stuck,
            "an error counter stuck at its maximum, which can hide a bad cable",
        ),
        (
            lately_cleared,
            "error counters that were cleared lately, which can hide a bad cable",
        ),
        (
            without_wait,
            "a transmit wait that is missing, stuck or of unknown unit",
        ),
        (skipped, "no reading, having been skipped"),
        (read_once, "no counts, having been read only once"),
        (without_errors, "no error counts in the last sweep"),
    ];
    let words = |(ports, what): (usize, &str)| match ports {
        0 => None,
        1 => Some(format!("1 port has {what}")),
        _ => Some(format!("{ports} ports have {what}")),
    };
    spots.into_iter().filter_map(words).collect()
}

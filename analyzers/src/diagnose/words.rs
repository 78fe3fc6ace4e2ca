//! Numbers and lists in a finding's sentences.

/// The items of a list that are given by name.
const NAMED: usize = 6;

/// `1 port`, `2 ports`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn duration(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.1} s"),
        ..180.0 => format!("{seconds:.0} s"),
        ..10_800.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3600.0),
    }
}

/// The first few of `items`, and how many more there are.
pub(crate) fn first_few(items: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let count = items.len();
    let named: Vec<String> = items.take(NAMED).map(|item| item.to_string()).collect();
    match count - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

//! What nodes' names say, and how people write them.

pub(super) use crate::host_name::is_factory_name;
use crate::host_name::{short, split};

/// The first word of a name without its domain, and the rest: `cn7` and `mlx5_0` of `cn7.site mlx5_0`.
pub(super) fn host_and_device(name: &str) -> (&str, &str) {
    let (host, device) = split(name);
    (short(host), device)
}

/// NAME and the chip of a managed switch: `sw1` and `L01/U1` of `MF0;sw1:CS8500/L01/U1`.
pub(super) fn managed_switch(name: &str) -> Option<(&str, &str)> {
    let (prefix, rest) = name.trim().split_once(';')?;
    let (name, model) = rest.rsplit_once(':')?;
    let chip = model.split_once('/').map_or("", |(_, chip)| chip);
    prefix.eq_ignore_ascii_case("MF0").then_some((name, chip))
}

/// A node's name as people say it. A director's chips keep their place in it.
pub fn spoken(name: &str) -> String {
    match managed_switch(name) {
        Some((name, "" | "U1")) => name.to_owned(),
        Some((name, chip)) => format!("{name}/{chip}"),
        None => name.trim().to_owned(),
    }
}

/// What the hosts of one series have in common: `dgx` of `a05-p1-dgx-01`. Single letters usually number racks
/// and rows, so they count only in a name that has no longer word.
pub(super) fn series(host: &str) -> String {
    let words = || host.split(|c: char| !c.is_alphabetic());
    let longer: String = words().filter(|word| word.len() > 1).collect();
    if longer.is_empty() {
        words().collect::<String>().to_lowercase()
    } else {
        longer.to_lowercase()
    }
}

/// In lower case, with single spaces.
pub(super) fn plain(name: &str) -> String {
    let mut plain = String::with_capacity(name.len());
    for word in name.split_whitespace() {
        if !plain.is_empty() {
            plain.push(' ');
        }
        plain.push_str(word);
    }
    plain.to_lowercase()
}

/// The runs of letters and the runs of digits in a text.
pub(super) fn runs(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|c: char| !c.is_alphanumeric());
        let is_number = rest.chars().next()?.is_ascii_digit();
        let end = rest.find(|c: char| !c.is_alphanumeric() || c.is_ascii_digit() != is_number);
        let (run, after) = rest.split_at(end.unwrap_or(rest.len()));
        rest = after;
        Some(run)
    })
}

/// Without letter case, punctuation and leading zeros, so that `Leaf 1` is `leaf-01`.
pub(super) fn loose(name: &str) -> String {
    let mut loose = String::with_capacity(name.len() + 4);
    for run in runs(name) {
        let digits = run.trim_start_matches('0');
        loose.push_str(if digits.is_empty() { "0" } else { digits });
        loose.push(' ');
    }
    loose.to_lowercase()
}

/// The same for a node's name and for the ways in which a plan may write it.
pub(crate) fn name_key(name: &str) -> String {
    loose(&spoken(name))
}

/// A key that sorts `mlx5_2` before `mlx5_10`.
pub fn natural_order(name: &str) -> String {
    runs(&name.to_lowercase())
        .map(|run| match run.parse::<u64>() {
            Ok(number) => format!("{number:020} "),
            Err(_) => format!("{run} "),
        })
        .collect()
}

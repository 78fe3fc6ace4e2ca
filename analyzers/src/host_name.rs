//! Which host an adapter is in. Findings, host lists, groups and the topology's structure all go by this.
//!
//! An adapter belongs to the host that its name begins with, as in `cn7.site mlx5_0`, unless it still has
//! the name that it had before its host named it.

/// Firmware has one of these in the name that it gives.
const MAKERS: [&str; 2] = ["mellanox technologies", "nvidia technologies"];
/// First words that name no host.
const UNSET: [&str; 4] = ["", "localhost", "(none)", "qlogic"];
const UNSET_PREFIXES: [&str; 2] = ["infinipath_", "omnipath00"];
/// With a number these name a device. A host without a name leaves only that.
const DEVICES: [&str; 4] = ["mlx4_", "mlx5_", "hfi1_", "hca-"];

/// A name's first word, and the rest: `cn7.site` and `mlx5_0`.
pub(crate) fn split(name: &str) -> (&str, &str) {
    let name = name.trim();
    let (word, rest) = name
        .split_once(|c: char| c.is_whitespace() || c == ',')
        .unwrap_or((name, ""));
    (word, rest.trim())
}

/// Whether a word is what a driver calls an adapter, such as `mlx5_0` or `HCA-1`.
pub(crate) fn is_device(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let mut numbers = DEVICES.iter().filter_map(|stem| word.strip_prefix(stem));
    numbers.any(|number| number.parse::<u16>().is_ok())
}

/// Whether a node's name tells nothing of which device this is.
pub(crate) fn is_factory_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let word = short(split(&name).0);
    UNSET.contains(&word)
        || UNSET_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        || is_device(word)
        || MAKERS.iter().any(|maker| name.contains(maker))
}

/// The host that an adapter's name gives, with its domain if it has one.
pub(crate) fn host_of(name: &str) -> Option<&str> {
    (!is_factory_name(name)).then(|| split(name).0)
}

/// What comes before a host's domain. An IP address has none.
pub(crate) fn short(host: &str) -> &str {
    match host.split_once('.') {
        Some((short, _)) if !short.bytes().all(|byte| byte.is_ascii_digit()) => short,
        _ => host,
    }
}

/// [`short`] in lower case, as the key of an index.
pub(crate) fn without_domain(host: &str) -> String {
    short(host).to_ascii_lowercase()
}

/// Either may lack its domain, but two domains must agree.
pub(crate) fn is_same_host(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b)
        || short(a).eq_ignore_ascii_case(b)
        || short(b).eq_ignore_ascii_case(a)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_a_host_unless_it_is_the_factorys() {
        for (name, host) in [
            (" cn7.site mlx5_0 ", "cn7.site"),
            ("cn7 HCA-1 (ConnectX-7)", "cn7"),
            ("hca-test1 mlx5_0", "hca-test1"),
            ("cn7", "cn7"),
        ] {
            assert_eq!(host_of(name), Some(host));
        }
        for name in [
            "MT4129 ConnectX7   Mellanox Technologies",
            "localhost.localdomain mlx5_0",
            " mlx5_0",
            "QLogic Infiniband HCA",
            "",
        ] {
            assert_eq!(host_of(name), None, "{name}");
        }
    }

    #[test]
    fn a_domain_may_be_left_out_and_an_address_has_none() {
        assert!(is_same_host("CN7", "cn7.site") && is_same_host("cn7.site", "cn7"));
        assert!(!is_same_host("cn7.east", "cn7.west"));
        assert!(!is_same_host("10", "10.0.0.7"));
    }
}

//! The kinds of finding, and how much one matters.

use std::str::FromStr;

macro_rules! kinds {
    ($($variant:ident = $name:literal, $title:literal;)*) => {
        /// Within one severity, findings are listed in this order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($variant,)*
        }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Kind::$variant => $name,)*
                }
            }

            pub fn title(self) -> &'static str {
                match self {
                    $(Kind::$variant => $title,)*
                }
            }
        }
    };
}

kinds! {
    NoSubnetManager = "no-subnet-manager", "No subnet manager";
    FlappingLink = "flapping-link", "Flapping link";
    BadCable = "bad-cable", "Bad cable";
    DegradingCable = "degrading-cable", "Degrading cable";
    Optics = "optics", "Failing optics";
    SwitchHealth = "switch-health", "Unhealthy switch";
    PacketLoss = "packet-loss", "Packet loss";
    Congestion = "congestion", "Congestion";
    DownLink = "down-link", "Down link";
    InactiveLink = "inactive-link", "Inactive link";
    SlowLink = "slow-link", "Slow link";
    SilentNode = "silent-node", "Silent node";
    Miswired = "miswired", "Miswired link";
    MissingLink = "missing-link", "Missing link";
    WrongRate = "wrong-rate", "Wrong rate";
    AmbiguousName = "ambiguous-name", "Ambiguous name";
    UnknownPort = "unknown-port", "Unknown port";
    UnplannedLink = "unplanned-link", "Unplanned link";
    PastErrors = "past-errors", "Past errors";
    UnreadableCounter = "unreadable-counter", "Unreadable counter";
}

impl Kind {
    /// The kinds that an agent finds only with a cabling plan.
    pub const OF_A_PLAN: [Kind; 6] = [
        Kind::Miswired,
        Kind::MissingLink,
        Kind::WrongRate,
        Kind::AmbiguousName,
        Kind::UnknownPort,
        Kind::UnplannedLink,
    ];
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Kind, String> {
        let name = text.to_ascii_lowercase().replace(['_', ' '], "-");
        let known = Kind::ALL.iter().find(|kind| kind.name() == name);
        known.copied().ok_or_else(|| {
            let names: Vec<_> = Kind::ALL.iter().map(|kind| kind.name()).collect();
            format!(
                "{text:?} is not a kind of finding; use {}",
                names.join(", ")
            )
        })
    }
}

/// Worst first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Critical,
    #[default]
    Warning,
    Info,
}

impl Severity {
    pub const ALL: [Severity; 3] = [Severity::Critical, Severity::Warning, Severity::Info];

    pub fn name(self) -> &'static str {
        match self {
            Severity::Critical => "critical",
            Severity::Warning => "warning",
            Severity::Info => "info",
        }
    }
}

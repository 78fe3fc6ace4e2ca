//! The error categories, and the weights and thresholds that judge them.

use std::fmt;
use std::str::FromStr;

macro_rules! named {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            pub const ALL: [$name; [$($text),*].len()] = [$($name::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $($name::$variant => $text,)*
                }
            }

            pub fn from_name(name: &str) -> Option<$name> {
                Self::ALL.into_iter().find(|each| each.name() == name)
            }
        }
    };
}

named! {
    Category {
        Integrity = "integrity",
        Congestion = "congestion",
        SmaCongestion = "sma_congestion",
        Bubble = "bubble",
        Security = "security",
        Routing = "routing",
    }
}

named! {
    /// A term of the integrity or congestion score.
    Weight {
        SymbolErrors = "symbol_errors",
        LinkErrorRecovery = "link_error_recovery",
        LinkDowned = "link_downed",
        RcvErrors = "rcv_errors",
        LocalLinkIntegrityErrors = "local_link_integrity_errors",
        ExcessiveBufferOverruns = "excessive_buffer_overruns",
        FmConfigErrors = "fm_config_errors",
        UncorrectableErrors = "uncorrectable_errors",
        LinkQuality = "link_quality",
        LanesDown = "lanes_down",
        XmitWait = "xmit_wait",
        XmitTimeCongestion = "xmit_time_congestion",
        MarkFecn = "mark_fecn",
        RcvBecn = "rcv_becn",
        RcvFecn = "rcv_fecn",
        CongestionDiscards = "congestion_discards",
    }
}

/// Prints and parses as `name=value,...`, which is how a store keeps it with each sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scoring {
    pub weights: [u32; Weight::ALL.len()],
    pub thresholds: [u32; Category::ALL.len()],
}

impl Default for Scoring {
    /// InfiniBand's.
    fn default() -> Scoring {
        use Weight::*;
        Scoring {
            weights: Weight::ALL.map(|weight| match weight {
                SymbolErrors | XmitWait | RcvBecn => 1,
                RcvFecn => 5,
                LinkErrorRecovery | LinkDowned | XmitTimeCongestion | MarkFecn => 25,
                LinkQuality => 40,
                RcvErrors | LocalLinkIntegrityErrors | ExcessiveBufferOverruns | FmConfigErrors => {
                    100
                }
                UncorrectableErrors | LanesDown | CongestionDiscards => 100,
            }),
            thresholds: Category::ALL.map(|category| match category {
                Category::Security => 10,
                // A healthy port waits a little, which on a quiet link is a few percent of what it sends.
                Category::Congestion => 1000,
                _ => 100,
            }),
        }
    }
}

impl Scoring {
    /// The Omni-Path Fabric Manager's defaults.
    pub fn omni_path() -> Scoring {
        let mut scoring = Scoring::default();
        scoring.thresholds[Category::Congestion as usize] = 100;
        for unweighted in [
            Weight::LocalLinkIntegrityErrors,
            Weight::LinkErrorRecovery,
            Weight::XmitWait,
        ] {
            scoring.weights[unweighted as usize] = 0;
        }
        scoring
    }

    pub fn weight(&self, weight: Weight) -> u32 {
        self.weights[weight as usize]
    }

    pub fn threshold(&self, category: Category) -> u32 {
        self.thresholds[category as usize]
    }
}

impl fmt::Display for Scoring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let weights =
            Weight::ALL.map(|weight| format!("{}={}", weight.name(), self.weight(weight)));
        let thresholds = Category::ALL
            .map(|category| format!("{}={}", category.name(), self.threshold(category)));
        write!(f, "{},{}", weights.join(","), thresholds.join(","))
    }
}

impl FromStr for Scoring {
    type Err = String;

    fn from_str(text: &str) -> Result<Scoring, String> {
        let mut scoring = Scoring::default();
        for pair in text.split(',') {
            let bad = || format!("{pair:?} is not a weight or threshold");
            let (name, value) = pair.split_once('=').ok_or_else(bad)?;
            let slot = match (Weight::from_name(name), Category::from_name(name)) {
                (Some(weight), _) => &mut scoring.weights[weight as usize],
                (_, Some(category)) => &mut scoring.thresholds[category as usize],
                _ => return Err(bad()),
            };
            *slot = value.parse().map_err(|_| bad())?;
        }
        Ok(scoring)
    }
}

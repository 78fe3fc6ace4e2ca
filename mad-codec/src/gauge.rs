//! The levels that a port reports with its counters in each sweep. The samples, the store, the standby's
//! frames, `pa counters` and the metrics all follow from this table.

#[derive(Clone, Copy, Debug)]
pub enum Worst {
    Lowest,
    Highest,
}

#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    /// The column that holds it.
    pub name: &'static str,
    /// Which of several sweeps' values a rollup keeps.
    pub worst: Worst,
    /// The name of its metric in OTLP.
    pub metric: &'static str,
    /// In UCUM's spelling.
    pub unit: &'static str,
    pub help: &'static str,
}

macro_rules! gauges {
    ($($variant:ident = $declaration:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Gauge {
            $($variant,)*
        }

        impl Gauge {
            pub const COUNT: usize = [$(Gauge::$variant),*].len();
            pub const ALL: [Gauge; Self::COUNT] = [$(Gauge::$variant),*];

            pub const fn declaration(self) -> Declaration {
                match self {
                    $(Gauge::$variant => $declaration,)*
                }
            }
        }
    };
}

gauges! {
    LinkQuality = Declaration {
name: "link_quality",
worst: Worst::Lowest,
        metric: "madsweep.port.link_quality",
        unit: "{level}",
        help: "Omni-Path's link quality indicator, from 1 (bad) to 5 (excellent), or 0 without a link",
    };
}

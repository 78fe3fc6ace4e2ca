//! The units in which a table shows its numbers to a person. JSON and CSV keep the numbers themselves.

use arrow::array::RecordBatch;

use crate::table::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    /// With a decimal prefix. The number is first multiplied by the factor.
    Scaled(f64, &'static str),
    /// A percentage. The number is first multiplied by the factor.
    Percent(f64),
}

impl Unit {
    /// `None` for a column whose numbers are shown as they are.
    pub fn of(rows: &RecordBatch, column: &str) -> Option<Unit> {
        let name = column.trim_start_matches("peer_").trim_start_matches("vf_");
        let has = |name: &str| rows.schema_ref().index_of(name).is_ok();
        Some(match name {
            "value" => return Unit::named(rows),
            "packet_rate" => Unit::Scaled(1e3, "packets/s"),
            "bytes_total" => Unit::Scaled(1.0, "B"),
            // Counts stay exact, unless they stand beside their rate.
            "xmit_bytes" | "rcv_bytes" if has("xmit_bytes_per_second") => Unit::Scaled(1.0, "B"),
            "utilization" | "utilization_low" | "utilization_avg" | "utilization_min"
            | "utilization_max" | "imbalance" => Unit::Percent(0.1),
            _ if name.contains("_share") => Unit::Percent(100.0),
            _ if name.contains("bytes_per_second") => Unit::Scaled(1.0, "B/s"),
            _ if name.contains("packets_per_second") => Unit::Scaled(1.0, "packets/s"),
            _ => return None,
        })
    }

    /// The unit that the column `unit` gives every row's value.
    pub fn named(rows: &RecordBatch) -> Option<Unit> {
        let units = rows.column_by_name("unit")?;
        let are_all =
            |name: &str| (0..units.len()).all(|row| Value::of(units, row) == Value::Text(name));
        if are_all("0.1%") {
            Some(Unit::Percent(0.1))
        } else if are_all("kpackets/s") {
            Some(Unit::Scaled(1e3, "packets/s"))
        } else {
            None
        }
    }

    pub fn show(self, number: f64) -> String {
        match self {
            Unit::Percent(factor) => format!("{:.1}%", number * factor),
            Unit::Scaled(factor, unit) => scaled(number * factor, unit),
        }
    }
}

/// `12.3 G`, and whole numbers below 10,000 as they are.
pub fn scaled(value: f64, unit: &str) -> String {
    let power = if value < 9999.5 {
        0
    } else {
        ((value / 0.9995).log10() as usize / 3).min(6)
    };
    let value = value / 1000f64.powi(power as i32);
    let prefix = ["", "k", "M", "G", "T", "P", "E"][power];
    let decimals = usize::from(value < 99.95 && (power > 0 || value.fract() != 0.0));
    format!("{value:.decimals$} {prefix}{unit}")
        .trim_end()
        .to_owned()
}

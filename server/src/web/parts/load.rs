//! Traffic over time, and load by group or tier.

use arrow::array::RecordBatch;
use maud::{Markup, html};
use model::Row;

use super::chart::{Series, byte_rate, chart};
use super::{Table, notes};
use crate::ApiError;
use crate::web::context::{Context, When};

/// The columns of `pa traffic --by`.
pub const COLUMNS: [(&str, &str); 7] = [
    ("Ports", "ports"),
    ("Unread", "no_response_ports"),
    ("Sent", "xmit_bytes_per_second"),
    ("Received", "rcv_bytes_per_second"),
    ("Average use", "utilization_avg"),
    ("Busiest port", "utilization_max"),
    ("Longest wait", "wait_share_max"),
];

/// What all hosts sent, from the rows of `timeline`.
pub fn of_fabric(context: &Context<'_>, timeline: &RecordBatch) -> Markup {
    let sent = Series::of("Sent by all hosts", Row::all(timeline), |row| {
        row.float("bytes_per_second")
    });
    html! { (chart(context, "", &[sent], byte_rate)) (notes(timeline)) }
}

/// What some adapters sent and received, in steps of `every`. `members` are parameters of `pa traffic`.
pub fn of_hosts(
    context: &Context<'_>,
    span: &When,
    every: &str,
    members: (&str, &str),
) -> Result<Markup, ApiError> {
    let rows = context.ask("pa/traffic", span, &[members, ("every", every)])?;
    let series = [("Sent", "send"), ("Received", "receive")].map(|(name, scope)| {
        let steps = Row::all(&rows).filter(|row| row.str("scope") == Some(scope));
        Series::of(name, steps, |row| row.float("bytes_per_second_total"))
    });
    Ok(html! { (chart(context, "", &series, byte_rate)) (notes(&rows)) })
}

pub fn by_tier(context: &Context<'_>, when: &When) -> Result<Markup, ApiError> {
    let rows = context.ask("pa/traffic", when, &[("by", "tier")])?;
    let table = Table::new(context, &rows)
        .column("Tier", |row| {
            Some(html! { (tier_name(row.whole("tier")?)) })
        })
        .values(&[("Ports that lead", "direction")])
        .values(&COLUMNS);
    Ok(table.finish("this fabric has no tiers"))
}

pub fn tier_name(tier: u8) -> String {
    match ["adapters", "leaves", "spines", "cores"].get(usize::from(tier)) {
        Some(name) => format!("{tier} ({name})"),
        None => tier.to_string(),
    }
}

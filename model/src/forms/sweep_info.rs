//! A [`SweepInfo`] as columns of the `sweeps` table and of `pa image`.

use arrow::array::{
    Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray, UInt8Array,
};
use jiff::Timestamp;
use mad_codec::Lid;
use mad_codec::smp::SmState;

use super::{Result, column};
use crate::table::Table;
use crate::{SubnetManager, SweepInfo};

/// Adds which sweep it was, and when.
pub fn time_columns(table: &mut Table<'_, ()>, info: &SweepInfo) {
    table
        .column("ts", |_| info.started)
        .column("sweep", |_| info.id as i64)
        .column("epoch", |_| info.epoch as i64)
        .column("duration_us", |_| info.duration_us)
        .column("period_us", |_| info.period_us);
}

/// Adds the MADs that it took and the subnet managers that it saw.
pub fn management_columns(table: &mut Table<'_, ()>, info: &SweepInfo) {
    table
        .column("mads_sent", |_| info.mads_sent as i64)
        .column("mads_timed_out", |_| info.mads_timed_out as i64)
        .column("smps_sent", |_| info.smps_sent as i64)
        .column("peak_outstanding", |_| info.peak_outstanding as i64)
        .column("sms", |_| info.manager_count);
    for (rank, prefix) in SubnetManager::PREFIXES.into_iter().enumerate() {
        let manager = info.managers.get(rank);
        table
            .column(format!("{prefix}guid"), |_| manager.map(|sm| sm.guid))
            .column(format!("{prefix}lid"), |_| manager.and_then(|sm| sm.lid))
            .column(format!("{prefix}port"), |_| manager.map(|sm| sm.port))
            .column(format!("{prefix}name"), |_| {
                manager.map(|sm| sm.name.as_str())
            })
            .column(format!("{prefix}priority"), |_| {
                manager.and_then(|sm| sm.priority)
            })
            .column(format!("{prefix}state"), |_| {
                manager.and_then(|sm| Some(sm.state?.name()))
            });
    }
}

/// Reads a row that has both sets of columns.
pub fn read(batch: &RecordBatch, row: usize) -> Result<SweepInfo> {
    let count = |name: &str| {
        column::<Int64Array>(batch, name).map(|of| of.is_valid(row).then(|| of.value(row)))
    };
    let byte = |name: &str| {
        column::<UInt8Array>(batch, name).map(|of| of.is_valid(row).then(|| of.value(row)))
    };
    let text = |name: &str| {
        column::<StringArray>(batch, name).map(|of| of.is_valid(row).then(|| of.value(row)))
    };
    let whole = |name: &str| count(name).map(|value| value.unwrap_or(0) as u64);
    let mut managers = Vec::new();
    for prefix in SubnetManager::PREFIXES {
        let name = |column: &str| format!("{prefix}{column}");
        let Some(guid) = text(&name("guid"))?.and_then(|guid| guid.parse().ok()) else {
            continue;
        };
        managers.push(SubnetManager {
            guid,
            lid: count(&name("lid"))?.map(|lid| Lid(lid as u32)),
            port: byte(&name("port"))?.unwrap_or(0),
            name: text(&name("name"))?.unwrap_or("").to_owned(),
            priority: byte(&name("priority"))?,
            state: text(&name("state"))?.map(|state| SmState::from_name(state).unwrap_or_default()),
        });
    }
    let started_us = column::<TimestampMicrosecondArray>(batch, "ts")?.value(row);
    Ok(SweepInfo {
        id: whole("sweep")?,
        epoch: whole("epoch")?,
        started: Timestamp::from_microsecond(started_us).map_err(|error| error.to_string())?,
        duration_us: whole("duration_us")? as i64,
        period_us: whole("period_us")? as i64,
        mads_sent: whole("mads_sent")?,
        mads_timed_out: whole("mads_timed_out")?,
        smps_sent: whole("smps_sent")?,
        peak_outstanding: whole("peak_outstanding")?,
        manager_count: whole("sms")? as usize,
        managers,
    })
}

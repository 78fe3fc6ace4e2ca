//! Turns what a visit has read into rows: the differences from the last readings, with units.

use jiff::Timestamp;
use mad_codec::fec::{FecCounts, FecMode};
use mad_codec::link::Rate;
use mad_codec::vendor::{CableKind, Features, Histogram, HistogramBins, LinkDown, Module};
use model::PortKey;
use model::tables::phy::{DeviceRow, ModuleRow, PhyRow, PhyRows, PhyStatus};

use super::device::{Counts, Device, Link, Port, PortReading, Progress, RegisterCounts};
use super::{Scope, Settings};
use crate::sweep::Visit;
use crate::{MILLISECOND, Nanos};

/// The fewest bad symbols that defeat any of the Reed-Solomon codes.
const FEWEST_UNCORRECTABLE: u8 = 8;
/// How far a device's count of time may be from ours, beyond a tenth, and still be the same count.
const CLOCK_SLACK_MS: u64 = 2000;

pub(super) fn finish(
    settings: &Settings,
    device: &mut Device,
    progress: Progress,
    visit: &Visit,
) -> PhyRows {
    let mut rows = PhyRows::default();
    rows.devices
        .push(device_row(settings, device, &progress, visit));
    let features = device.features.unwrap_or_default();
    let is_cut_short = progress.is_cut_short();
    for (row, mut reading) in visit.rows.clone().zip(progress.ports) {
        let key = visit.topology.keys()[row];
        let Some(port) = device.port_mut(key.port) else {
            continue;
        };
        if let Some(module) = reading.module.take() {
            rows.modules
                .push(module_row(key, visit.started, module, &port.link));
        }
        if port.link.shape.is_none() && !reading.is_new {
            continue;
        }
        let last_down = port.link.last_down.filter(|down| down.cause().is_some());
        let mut row = PhyRow {
            guid: key.guid,
            port: key.port,
            read_at: visit.started,
            fec: port.link.mode,
            retransmits: port.link.retransmits,
            link_downs: std::mem::take(&mut port.link_downs),
            down_cause: last_down.as_ref().and_then(LinkDown::cause),
            local_down_reason: last_down.map(|down| down.local_reason),
            remote_down_reason: last_down.map(|down| down.remote_reason),
            ..PhyRow::default()
        };
        row.status = add_counts(&mut row, port, reading, features, is_cut_short);
        row.compute_bers();
        rows.ports.push(row);
    }
    rows
}

/// Puts what the port has counted since its last reading into `row`, and keeps the new reading.
fn add_counts(
    row: &mut PhyRow,
    port: &mut Port,
    reading: PortReading,
    features: Features,
    is_cut_short: bool,
) -> PhyStatus {
    let Some((rate, _)) = port.link.shape else {
        port.counts = None;
        return PhyStatus::Down;
    };
    let new = reading.counts;
    // The last reading stays, so that the next interval is longer and no error is lost.
    let had_registers = port
        .counts
        .as_ref()
        .is_some_and(|old| old.registers.is_some());
    let has_less = new.registers.is_none() && (new.standard.is_none() || had_registers);
    if has_less && is_cut_short {
        return PhyStatus::Paused;
    } else if has_less && reading.is_unanswered {
        return PhyStatus::NoResponse;
    } else if new.registers.is_none() && new.standard.is_none() {
        port.counts = None;
        return PhyStatus::Unsupported;
    }

    let has_retrained = std::mem::take(&mut port.has_retrained);
    let old = port.counts.take();
    let new = port.counts.insert(new);
    let status = match old {
        None => PhyStatus::First,
        Some(old) => add_differences(row, &old, new, &port.link, rate, features),
    };
    match status {
        PhyStatus::Ok if has_retrained => PhyStatus::Retrained,
        other => other,
    }
}

fn add_differences(
    row: &mut PhyRow,
    old: &Counts,
    new: &Counts,
    link: &Link,
    rate: Rate,
    features: Features,
) -> PhyStatus {
    let interval = new.at - old.at;
    let standard = old
        .standard
        .zip(new.standard)
        .map(|(old, new)| fec_gains(&old, &new));
    let mut counted = row.clone();
    counted.interval_us = Some(interval / 1000);
    counted.bits = Some(8.0 * rate.bytes_per_second() as f64 * interval as f64 / 1e9);
    if let Some(Some(gains)) = standard {
        counted.corrected_blocks = gains.corrected_blocks;
        counted.uncorrectable_blocks = gains.uncorrectable_blocks;
    }
    let lanes = usize::from(rate.lanes.min(4));
    match (
        old.registers.as_deref().zip(new.registers.as_deref()),
        standard,
    ) {
        (Some((old, new)), _) => {
            if add_registers(&mut counted, old, new, interval, link, features).is_none() {
                return PhyStatus::Cleared;
            }
        }
        (None, None) => return PhyStatus::First,
        (None, Some(None)) => return PhyStatus::Cleared,
        (None, Some(Some(gains))) if gains.uncorrectable_blocks.is_none() => {
            return PhyStatus::Saturated;
        }
        (None, Some(Some(gains))) => add_estimates(&mut counted, &gains, link.mode, lanes),
    }
    counted.lane_errors.truncate(lanes);
    *row = counted;
    PhyStatus::Ok
}

/// `None` if a counter fell.
fn fec_gains(old: &FecCounts, new: &FecCounts) -> Option<FecCounts> {
    let mut has_fallen = false;
    let mut gain = |old: Option<u64>, new: Option<u64>| {
        // A counter that stood at its maximum and no longer does has been cleared.
        has_fallen |= new.is_some_and(|new| old.is_none_or(|old| new < old));
        new?.checked_sub(old?)
    };
    let gains = FecCounts {
        corrected_blocks: gain(old.corrected_blocks, new.corrected_blocks),
        uncorrectable_blocks: gain(old.uncorrectable_blocks, new.uncorrectable_blocks),
        corrections: gain(old.corrections, new.corrections),
        lane_corrections: std::array::from_fn(|lane| {
            new.lane_corrections[lane]?.checked_sub(old.lane_corrections[lane]?)
        }),
    };
    (!has_fallen).then_some(gains)
}

/// Each correction stands for at least one wrong bit, and each uncorrectable block for more than FEC corrects.
fn add_estimates(row: &mut PhyRow, gains: &FecCounts, mode: Option<FecMode>, lanes: usize) {
    let bits_in_a_failure = match mode {
        Some(mode) => mode.correctable_symbols().map_or(1, |most| most + 1),
        None => FEWEST_UNCORRECTABLE,
    };
    row.estimated = true;
    row.effective_errors = gains
        .uncorrectable_blocks
        .map(|blocks| blocks * u64::from(bits_in_a_failure));
    row.raw_errors = gains
        .corrections
        .zip(row.effective_errors)
        .map(|(fixed, left)| fixed + left);
    let of_lanes = gains.lane_corrections[..lanes]
        .iter()
        .map(|count| count.map(u64::from));
    row.lane_errors = of_lanes.collect::<Option<_>>().unwrap_or_default();
}

/// `None` if the counters have started again.
fn add_registers(
    row: &mut PhyRow,
    old: &RegisterCounts,
    new: &RegisterCounts,
    interval: Nanos,
    link: &Link,
    features: Features,
) -> Option<()> {
    let before = &old.statistics;
    let after = &new.statistics;
    // After two clears, each count can be above its last value. The device's clock still tells.
    let elapsed_ms = after.since_clear_ms.checked_sub(before.since_clear_ms)?;
    let expected_ms = interval / MILLISECOND;
    let has_clock = after.since_clear_ms > 0;
    if has_clock && elapsed_ms.abs_diff(expected_ms) > CLOCK_SLACK_MS + expected_ms / 10 {
        return None;
    }
    let bits = after.bits.checked_sub(before.bits)?;
    if bits > 0 {
        row.bits = Some(bits as f64);
    }
    for (after, before) in after.raw_errors().into_iter().zip(before.raw_errors()) {
        row.lane_errors.push(after.checked_sub(before)?);
    }
    row.raw_errors = Some(
        row.lane_errors
            .iter()
            .fold(0, |sum, &lane| lane.saturating_add(sum)),
    );

    let uncorrected = after.symbol_errors.checked_sub(before.symbol_errors)?;
    row.symbol_errors = features.symbol_errors.then_some(uncorrected);
    if features.effective_errors {
        row.effective_errors = Some(
            after
                .effective_errors
                .checked_sub(before.effective_errors)?,
        );
    } else if !features.symbol_errors {
        // An EDR chip has one count of uncorrected bits, which mstlink calls effective errors.
        row.effective_errors = Some(uncorrected);
    }

    if let (Some(before), Some(after)) = (old.retransmissions, new.retransmissions)
        && let Some(sent) = after.sent.checked_sub(before.sent)
    {
        row.codewords_sent = Some(sent);
        row.codewords_sent_again = after.sent_again.checked_sub(before.sent_again);
    }
    if let (Some(before), Some(after), Some(bins)) = (&old.histogram, &new.histogram, &link.bins) {
        row.histogram = histogram_gains(before, after, bins).unwrap_or_default();
    }
    Some(())
}

/// The codewords by their number of bad symbols. A bin that spans several numbers counts for its lowest.
fn histogram_gains(old: &Histogram, new: &Histogram, bins: &HistogramBins) -> Option<Vec<u64>> {
    let mut gains = vec![0u64; usize::from(bins.mode?.correctable_symbols()?) + 1];
    for bin in 0..usize::from(bins.count) {
        let gain = new.0[bin].checked_sub(old.0[bin])?;
        if let Some(count) = gains.get_mut(usize::from(bins.fewest[bin])) {
            *count = count.saturating_add(gain);
        }
    }
    Some(gains)
}

fn module_row(key: PortKey, read_at: Timestamp, module: Module, link: &Link) -> ModuleRow {
    // The module's other lanes are another port's, or are dark because the link does not use them.
    let of_port = |powers: Option<[f64; 8]>, is_receiving: bool| -> Option<Vec<f64>> {
        let map = link.lanes?;
        let lanes = if is_receiving {
            map.receive
        } else {
            map.transmit
        };
        let used = usize::from(link.shape?.0.lanes.min(map.width));
        let powers = powers?;
        lanes
            .iter()
            .take(used)
            .map(|&lane| powers.get(usize::from(lane)).copied())
            .collect()
    };
    ModuleRow {
        guid: key.guid,
        port: key.port,
        read_at,
        kind: Some(module.kind).filter(|kind| !matches!(kind, CableKind::Unknown(_))),
        length_m: module.length_m,
        temperature_c: module.temperature_c,
        temperature_low_c: module.temperature_limits.map(|limits| limits.low),
        temperature_high_c: module.temperature_limits.map(|limits| limits.high),
        rx_power_low_dbm: module.receive_limits.map(|limits| limits.low),
        rx_power_high_dbm: module.receive_limits.map(|limits| limits.high),
        tx_power_low_dbm: module.transmit_limits.map(|limits| limits.low),
        tx_power_high_dbm: module.transmit_limits.map(|limits| limits.high),
        rx_power_dbm: of_port(module.receive_power, true).unwrap_or_default(),
        tx_power_dbm: of_port(module.transmit_power, false).unwrap_or_default(),
        serial: module.serial,
        vendor: module.vendor,
        part: module.part,
        revision: module.revision,
    }
}

fn device_row(
    settings: &Settings,
    device: &Device,
    progress: &Progress,
    visit: &Visit,
) -> DeviceRow {
    let info = device.info.as_ref();
    let chassis = device.chassis.clone().unwrap_or_default();
    let of_fans = |mask: u16| u32::from(mask & device.fans.unwrap_or(0));
    DeviceRow {
        guid: visit.node().guid,
        read_at: visit.started,
        period_us: settings.period / 1000,
        reads_registers: settings.scope == Scope::All,
        firmware: info.and_then(|info| Some(info.firmware?.to_string())),
        psid: info.and_then(|info| info.psid.clone()),
        uptime_seconds: info
            .filter(|_| progress.has_info)
            .map(|info| info.uptime_seconds),
        part: chassis.part,
        serial: chassis.serial,
        temperature_c: progress.temperature.and_then(|reading| reading.celsius()),
        temperature_high_c: progress
            .temperature
            .and_then(|reading| reading.limit_celsius()),
        fans: device.fans.map(|fans| fans.count_ones() as u8),
        slowest_fan_rpm: progress.slowest_fan_rpm.map(u32::from),
        slow_fans: progress.fan_alarms.map(|alarms| of_fans(alarms.too_slow)),
        fast_fans: progress.fan_alarms.map(|alarms| of_fans(alarms.too_fast)),
    }
}

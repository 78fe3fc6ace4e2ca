//! One sweep on the wire: a gzip stream of the format, a line of JSON, and tables.
//!
//! It has raw readings and no deltas. A standby takes its own differences, so a frame that it misses only
//! makes its next interval longer.

use std::io::{self, Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use mad_codec::smp::SmState;
use mad_codec::{Counter, CounterSet, Guid, Lid};
use model::{
    Clock, Image, Ledger, Pair, PortKey, Reading, Readings, Restart, Scoring, Status,
    SubnetManager, SweepInfo, Topology, Widths,
};
use serde::{Deserialize, Serialize};

use super::primary::check_format;
use super::tables::{self, Result, Section};
use super::topology::{self, Outline};
use super::{FORMAT, Fault, LARGEST};

const MOST_BYTES: u64 = 1 << 30;
const MOST_HEADER_BYTES: usize = 1 << 20;

/// An image without its samples.
#[derive(Clone)]
pub(crate) struct Frame {
    pub info: SweepInfo,
    pub topology: Arc<Topology>,
    /// The start of the first sweep with this topology, which names it.
    pub(super) topology_since: Timestamp,
    pub(super) scoring: Scoring,
    pub readings: Arc<Readings>,
    pub restarts: Vec<Restart>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    sweep: u64,
    epoch: u64,
    started: Timestamp,
    duration_us: u64,
    period_us: u64,
    mads_sent: u64,
    mads_timed_out: u64,
    smps_sent: u64,
    peak_outstanding: u64,
    manager_count: u32,
    managers: Vec<Manager>,
    scoring: String,
    /// The primary's clock, on which the readings are timed.
    run: i64,
    wall_offset_us: i64,
    topology_since: Timestamp,
    /// Absent, like its tables, if the standby has it.
    topology: Option<Outline>,
    vls: Vec<u8>,
    restarts: usize,
    /// The counters whose two widths differ. Their table comes last.
    #[serde(default)]
    pairs: usize,
}

#[derive(Serialize, Deserialize)]
struct Manager {
    guid: u64,
    lid: Option<u32>,
    port: u8,
    name: String,
    priority: Option<u8>,
    state: Option<String>,
}

impl Frame {
    pub(super) fn of(image: &Image) -> Frame {
        let Image {
            info,
            topology,
            scoring,
            readings,
            restarts,
            ..
        } = image.clone();
        Frame {
            topology_since: info.started,
            info,
            topology,
            scoring,
            readings,
            restarts,
        }
    }

    /// The sweep, with what it gained over `ledger`.
    pub fn image(&self, ledger: &mut Ledger) -> Image {
        ledger.expect(&self.restarts);
        let (samples, restarts) = ledger.advance(&self.topology, &self.readings);
        let Frame {
            info,
            topology,
            scoring,
            readings,
            ..
        } = self.clone();
        Image {
            info,
            topology,
            scoring,
            samples,
            readings,
            restarts,
        }
    }

    /// For a standby that has the topology of `known`.
    pub(super) fn encode(&self, known: Option<Timestamp>) -> Vec<u8> {
        let mut out = GzEncoder::new(Vec::new(), Compression::fast());
        let written = self.write(&mut out, known != Some(self.topology_since));
        written
            .and_then(|()| out.finish())
            .expect("memory takes every write")
    }

    fn write(&self, out: &mut impl Write, with_topology: bool) -> io::Result<()> {
        writeln!(
            out,
            "{FORMAT}\n{}",
            serde_json::to_string(&self.header(with_topology))?
        )?;
        if with_topology {
            topology::write(out, &self.topology)?;
        }
        write_readings(out, &self.readings)?;
        self.readings
            .vls
            .iter()
            .try_for_each(|(_, lane)| write_readings(out, lane))?;
        let restarts = &self.restarts;
        tables::write(out, restarts.len(), |table, _| {
            table
                .column("guid", |&at| restarts[at].key.guid.0)
                .column("port", |&at| u64::from(restarts[at].key.port))
                .column("counters", |&at| restarts[at].counters.0)
                .column("unknown", |&at| restarts[at].unknown.0)
                .column("unexpected", |&at| restarts[at].unexpected);
        })?;
        write_pairs(out, &self.readings)
    }

    fn header(&self, with_topology: bool) -> Header {
        let manager = |sm: &SubnetManager| Manager {
            guid: sm.guid.0,
            lid: sm.lid.map(|lid| lid.0),
            port: sm.port,
            name: sm.name.clone(),
            priority: sm.priority,
            state: sm.state.map(|state| state.name().to_owned()),
        };
        let (
            info,
            Clock {
                run,
                wall_offset_us,
            },
        ) = (&self.info, self.readings.clock);
        Header {
            sweep: info.id,
            epoch: info.epoch,
            started: info.started,
            duration_us: info.duration_us as u64,
            period_us: info.period_us as u64,
            mads_sent: info.mads_sent,
            mads_timed_out: info.mads_timed_out,
            smps_sent: info.smps_sent,
            peak_outstanding: info.peak_outstanding,
            manager_count: info.manager_count as u32,
            managers: info.managers.iter().map(manager).collect(),
            scoring: self.scoring.to_string(),
            run,
            wall_offset_us,
            topology_since: self.topology_since,
            topology: with_topology.then(|| Outline::of(&self.topology)),
            vls: self.readings.vls.iter().map(|(vl, _)| *vl).collect(),
            restarts: self.restarts.len(),
            pairs: self.readings.pairs.len(),
        }
    }

    /// `known` has the topology that the primary was told not to send.
    pub(super) fn decode(bytes: &[u8], known: Option<&Frame>) -> std::result::Result<Frame, Fault> {
        let damaged = |reason: String| Fault::Failed(format!("it sent a damaged sweep: {reason}"));
        // The checksum comes last, and nothing is parsed before it has been compared.
        let mut plain = Vec::new();
        let read = GzDecoder::new(bytes)
            .take(MOST_BYTES)
            .read_to_end(&mut plain);
        if read.map_err(|error| damaged(error.to_string()))? as u64 == MOST_BYTES {
            return Err(damaged("it takes more than 1 GiB".to_owned()));
        }
        let mut input = &plain[..];
        check_format(line(&mut input).map_err(damaged)?)?;
        Frame::read(&mut input, known).map_err(damaged)
    }

    fn read(input: &mut &[u8], known: Option<&Frame>) -> Result<Frame> {
        let mut header: Header = line(input)?;
        let (info, topology_since) = (header.info()?, header.topology_since);
        let topology = match (header.topology.take(), known) {
            (Some(outline), _) => Arc::new(topology::read(input, outline)?),
            (_, Some(known)) if known.topology_since == topology_since => {
                Arc::clone(&known.topology)
            }
            _ => return Err("it has no topology".to_owned()),
        };
        let clock = Clock {
            run: header.run,
            wall_offset_us: header.wall_offset_us,
        };
        let mut readings = read_readings(input, topology.len(), clock)?;
        for &vl in &header.vls {
            readings
                .vls
                .push((vl, read_readings(input, topology.len(), clock)?));
        }
        let mut restarts = Vec::new();
        tables::read(input, header.restarts, |section| {
            let (guid, port) = (section.numbers("guid")?, section.numbers("port")?);
            let (counters, unknown) = (sets(section, "counters")?, sets(section, "unknown")?);
            let unexpected = section.flags("unexpected")?;
            restarts.extend(section.rows().map(|row| Restart {
                key: PortKey {
                    guid: Guid(guid[row]),
                    port: port[row],
                },
                counters: counters[row],
                unknown: unknown[row],
                unexpected: unexpected.value(row),
            }));
            Ok(())
        })?;
        read_pairs(input, header.pairs, &mut readings)?;
        let (scoring, readings) = (header.scoring.parse()?, Arc::new(readings));
        Ok(Frame {
            info,
            topology,
            topology_since,
            scoring,
            readings,
            restarts,
        })
    }
}

impl Header {
    /// Also checks the rest of it.
    fn info(&self) -> Result<SweepInfo> {
        let Header {
            sweep,
            epoch,
            started,
            duration_us,
            period_us,
            wall_offset_us,
            ..
        } = *self;
        let Header {
            mads_sent,
            mads_timed_out,
            smps_sent,
            peak_outstanding,
            ..
        } = *self;
        let times = [duration_us, period_us, wall_offset_us.unsigned_abs()];
        let counts = [
            sweep,
            epoch,
            mads_sent,
            mads_timed_out,
            smps_sent,
            peak_outstanding,
        ];
        let is_sound = times
            .into_iter()
            .chain(counts)
            .all(|number| number <= LARGEST)
            && started >= Timestamp::UNIX_EPOCH
            && started.subsec_nanosecond() % 1000 == 0
            && self.managers.len() <= SubnetManager::PREFIXES.len()
            && self.vls.is_sorted_by(|a, b| a < b)
            && self.vls.iter().all(|&vl| vl < 32);
        let manager = |sm: &Manager| SubnetManager {
            guid: Guid(sm.guid),
            lid: sm.lid.map(Lid),
            port: sm.port,
            name: sm.name.clone(),
            priority: sm.priority,
            state: sm
                .state
                .as_deref()
                .map(|state| SmState::from_name(state).unwrap_or_default()),
        };
        let info = SweepInfo {
            id: sweep,
            epoch,
            started,
            duration_us: duration_us as i64,
            period_us: period_us as i64,
            mads_sent,
            mads_timed_out,
            smps_sent,
            peak_outstanding,
            manager_count: self.manager_count as usize,
            managers: self.managers.iter().map(manager).collect(),
        };
        is_sound
            .then_some(info)
            .ok_or_else(|| "its header is out of range".to_owned())
    }
}

fn line<T: serde::de::DeserializeOwned>(input: &mut &[u8]) -> Result<T> {
    let end = input
        .iter()
        .take(MOST_HEADER_BYTES)
        .position(|&byte| byte == b'\n')
        .ok_or("it has no header")?;
    let value = serde_json::from_slice(&input[..end]).map_err(|error| error.to_string());
    *input = &input[end + 1..];
    value
}

fn write_readings(out: &mut impl Write, readings: &Readings) -> io::Result<()> {
    let ports = &readings.ports;
    tables::write(out, ports.len(), |table, rows| {
        table
            .column("at_us", |&row| ports[row].at_us as u64)
            .column("known", |&row| ports[row].known.0)
            .column("narrow", |&row| ports[row].narrow.0)
            .column("saturated", |&row| ports[row].saturated.0)
            .column("status", |&row| ports[row].status as u64)
            .column("clear_failed", |&row| u64::from(ports[row].clear_failed))
            .column("widths", |&row| ports[row].widths as u64)
            .column("link_quality", |&row| {
                ports[row].link_quality.map(u64::from)
            });
        for counter in Counter::ALL {
            let column = &readings.columns[counter.index()];
            // Most error counters stand at zero, which a missing column means.
            if !column.is_empty() && rows.iter().any(|&row| column[row] != 0) {
                table.column(counter.raw_name(), |&row| column[row]);
            }
        }
    })
}

fn read_readings(input: &mut &[u8], rows: usize, clock: Clock) -> Result<Readings> {
    let (mut readings, mut first) = (Readings::new(rows, clock), 0);
    tables::read(input, rows, |section| {
        let (at_us, status) = (
            section.numbers::<u64>("at_us")?,
            section.numbers::<usize>("status")?,
        );
        let (known, narrow) = (sets(section, "known")?, sets(section, "narrow")?);
        let (saturated, link_quality) = (
            sets(section, "saturated")?,
            section.optional("link_quality")?,
        );
        let clear_failed = section.numbers::<u8>("clear_failed")?;
        let widths = if section.has("widths") {
            section.numbers("widths")?
        } else {
            vec![0; known.len()]
        };
        for row in section.rows() {
            let fits = |status: &&Status| {
                at_us[row] <= LARGEST && (**status == Status::Ok || known[row].is_empty())
            };
            readings.ports[first + row] = Reading {
                status: *Status::ALL
                    .get(status[row])
                    .filter(fits)
                    .ok_or("a reading is out of range")?,
                at_us: at_us[row] as i64,
                known: known[row],
                narrow: narrow[row],
                saturated: saturated[row],
                link_quality: link_quality[row],
                clear_failed: clear_failed[row] != 0,
                widths: Widths::ALL
                    .get::<usize>(widths[row])
                    .copied()
                    .unwrap_or_default(),
            };
        }
        let any = known.iter().fold(CounterSet::NONE, |any, &set| any | set);
        readings.provide(any);
        for counter in any.iter().filter(|counter| section.has(counter.raw_name())) {
            let values: Vec<u64> = section.numbers(counter.raw_name())?;
            readings.columns[counter.index()][first..][..values.len()].copy_from_slice(&values);
        }
        first += known.len();
        Ok(())
    })?;
    Ok(readings)
}

fn write_pairs(out: &mut impl Write, readings: &Readings) -> io::Result<()> {
    let pairs: Vec<_> = readings.pairs.iter().collect();
    tables::write(out, pairs.len(), |table, _| {
        table
            .column("row", |&at| pairs[at].0.0 as u64)
            .column("counter", |&at| pairs[at].0.1.index() as u64)
            .column("narrow", |&at| pairs[at].1.narrow)
            .column("wide", |&at| pairs[at].1.wide)
            .column("wide_moved", |&at| pairs[at].1.wide_moved);
    })
}

fn read_pairs(input: &mut &[u8], count: usize, readings: &mut Readings) -> Result<()> {
    tables::read(input, count, |section| {
        let rows = section.numbers::<usize>("row")?;
        let counters = section.numbers::<usize>("counter")?;
        let narrow = section.numbers("narrow")?;
        let wide = section.numbers("wide")?;
        let wide_moved = section.flags("wide_moved")?;
        for at in section.rows() {
            let counter = Counter::ALL
                .get(counters[at])
                .filter(|_| rows[at] < readings.ports.len());
            let counter = *counter.ok_or("a pair of counters is out of range")?;
            let pair = Pair {
                narrow: narrow[at],
                wide: wide[at],
                wide_moved: wide_moved.value(at),
            };
            readings.pairs.insert((rows[at], counter), pair);
        }
        Ok(())
    })
}

/// Without the counters that only a later release knows.
fn sets(section: &Section, name: &str) -> Result<Vec<CounterSet>> {
    Ok(section
        .numbers(name)?
        .into_iter()
        .map(|bits| CounterSet(bits) & CounterSet::ALL)
        .collect())
}

//! One sweep on the wire: a gzip stream of the format's number, a line of JSON, and the sweep's tables in
//! the Arrow forms of [`model::forms`].
//!
//! It has raw readings and no deltas. A standby takes its own differences, so a frame that it misses only
//! makes its next interval longer.

use std::io::{self, Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use model::forms::topology::{Catalog, TopologyReader, TopologyRows};
use model::forms::{Result, readings, restarts, sweep_info, topology};
use model::table::Table;
use model::{Clock, Groups, Ledger, LiveImage, RawSweep, Readings, SweepInfo, Topology};
use serde::{Deserialize, Serialize};
use store::TableRows;

use super::primary::check_format;
use super::{FORMAT, Fault, LARGEST, Mark, sections};

const MOST_BYTES: u64 = 1 << 30;
/// Room for the names of 200,000 groups.
const MOST_HEADER_BYTES: usize = 16 << 20;

/// A raw sweep, and the groups that the primary resolved for it.
#[derive(Clone)]
pub(crate) struct Frame {
    pub sweep: RawSweep,
    pub(super) groups: Arc<Groups>,
    /// The start of the first sweep with this topology and these groups, which identifies them.
    pub(super) topology_since: Timestamp,
    /// The new rows of the declared tables.
    pub rows: Vec<TableRows>,
}

/// What the tables do not say. They follow in this order: the sweep's info, the topology, the ports'
/// readings, each virtual lane's readings, the restarts, the pairs and the declared tables.
#[derive(Serialize, Deserialize)]
struct Header {
    scoring: String,
    /// The primary's clock, on which the readings are timed.
    run: i64,
    wall_offset_us: i64,
    topology_since: Timestamp,
    /// Absent, like the topology's table, if the standby has that topology.
    catalog: Option<Catalog>,
    ports: usize,
    vls: Vec<u8>,
    restarts: usize,
    /// The counters whose two widths differ.
    pairs: usize,
    /// The name and the number of rows of each batch of a declared table.
    declared: Vec<(String, usize)>,
}

impl Frame {
    pub(super) fn new(sweep: RawSweep, groups: Arc<Groups>) -> Frame {
        Frame {
            topology_since: sweep.info.started,
            rows: Vec::new(),
            sweep,
            groups,
        }
    }

    pub fn mark(&self) -> Mark {
        Mark {
            sweep: self.sweep.info.id,
            started: self.sweep.info.started,
        }
    }

    /// The sweep, with what it gained over `ledger`.
    pub fn image(&self, ledger: &mut Ledger) -> LiveImage {
        ledger.image(self.sweep.clone(), Arc::clone(&self.groups))
    }

    /// For a standby that has the topology that `known` identifies.
    pub(super) fn encode(&self, known: Option<Timestamp>) -> Vec<u8> {
        let mut out = GzEncoder::new(Vec::new(), Compression::fast());
        self.write(&mut out, known != Some(self.topology_since))
            .and_then(|()| out.finish())
            .expect("memory takes every write")
    }

    fn write(&self, out: &mut impl Write, with_topology: bool) -> io::Result<()> {
        let sweep = &self.sweep;
        let header = Header {
            scoring: sweep.scoring.to_string(),
            run: sweep.readings.clock.run,
            wall_offset_us: sweep.readings.clock.wall_offset_us,
            topology_since: self.topology_since,
            catalog: with_topology.then(|| Catalog::of(&self.groups)),
            ports: sweep.topology.len(),
            vls: sweep.readings.vls.iter().map(|(vl, _)| *vl).collect(),
            restarts: sweep.restarts.len(),
            pairs: sweep.readings.pairs.len(),
            declared: self
                .rows
                .iter()
                .map(|rows| (rows.table.name.to_owned(), rows.batch.num_rows()))
                .collect(),
        };
        writeln!(out, "{FORMAT}\n{}", serde_json::to_string(&header)?)?;
        sections::write(out, &[()], |row| {
            let mut table = Table::new(row);
            sweep_info::time_columns(&mut table, &sweep.info);
            sweep_info::management_columns(&mut table, &sweep.info);
            table.finish()
        })?;
        let rows: Vec<usize> = (0..header.ports).collect();
        if with_topology {
            let ports = TopologyRows::new(&sweep.topology, &self.groups);
            sections::write(out, &rows, |rows| {
                topology::compact(&ports.batch(&sweep.info, rows, false))
            })?;
        }
        let lanes = sweep
            .readings
            .vls
            .iter()
            .map(|(vl, lane)| (Some(*vl), lane));
        for (vl, lane) in [(None, &*sweep.readings)].into_iter().chain(lanes) {
            sections::write(out, &rows, |rows| {
                readings::compact(&readings::batch(
                    &sweep.info,
                    &sweep.topology,
                    vl,
                    lane,
                    rows,
                ))
            })?;
        }
        sections::write(out, &sweep.restarts, restarts::batch)?;
        sections::write(
            out,
            &Vec::from_iter(&sweep.readings.pairs),
            readings::pairs_batch,
        )?;
        for TableRows { batch, .. } in &self.rows {
            let rows: Vec<usize> = (0..batch.num_rows()).collect();
            sections::write(out, &rows, |rows| batch.slice(rows[0], rows.len()))?;
        }
        Ok(())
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
        check_format(read_line(&mut input).map_err(damaged)?)?;
        Frame::read(&mut input, known).map_err(damaged)
    }

    fn read(input: &mut &[u8], known: Option<&Frame>) -> Result<Frame> {
        let header: Header = read_line(input)?;
        let mut info = SweepInfo::default();
        sections::read(input, 1, |_, batch| {
            info = sweep_info::read(batch, 0)?;
            Ok(())
        })?;
        if !is_in_range(&header, &info) {
            return Err("its header is out of range".to_owned());
        }
        let (topology, groups) = match (&header.catalog, known) {
            (Some(catalog), _) => read_topology(input, header.ports, catalog)?,
            (None, Some(known)) if known.topology_since == header.topology_since => {
                (Arc::clone(&known.sweep.topology), Arc::clone(&known.groups))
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
        sections::read(input, header.restarts, |_, batch| {
            restarts.extend(restarts::read(batch)?);
            Ok(())
        })?;
        sections::read(input, header.pairs, |_, batch| {
            readings::append_pairs(&mut readings, batch)
        })?;
        let mut rows = Vec::new();
        for (name, count) in &header.declared {
            sections::read(input, *count, |_, batch| {
                // A table that only a later release knows is left out.
                let known = TableRows::named(name, batch).transpose();
                rows.extend(known.map_err(|error| error.to_string())?);
                Ok(())
            })?;
        }
        let sweep = RawSweep {
            info,
            topology,
            scoring: header.scoring.parse()?,
            readings: Arc::new(readings),
            restarts,
        };
        Ok(Frame {
            sweep,
            groups,
            topology_since: header.topology_since,
            rows,
        })
    }
}

fn is_in_range(header: &Header, info: &SweepInfo) -> bool {
    let numbers = [
        info.id,
        info.epoch,
        info.duration_us as u64,
        info.period_us as u64,
        info.mads_sent,
        info.mads_timed_out,
        info.smps_sent,
        info.peak_outstanding,
        info.manager_count as u64,
        header.wall_offset_us.unsigned_abs(),
    ];
    numbers.into_iter().all(|number| number <= LARGEST)
        && info.started >= Timestamp::UNIX_EPOCH
        && header.vls.is_sorted_by(|a, b| a < b)
        && header.vls.iter().all(|&vl| vl < 32)
}

fn read_line<T: serde::de::DeserializeOwned>(input: &mut &[u8]) -> Result<T> {
    let mut bytes = input.iter().take(MOST_HEADER_BYTES);
    let end = bytes
        .position(|&byte| byte == b'\n')
        .ok_or("it has no header")?;
    let value = serde_json::from_slice(&input[..end]).map_err(|error| error.to_string());
    *input = &input[end + 1..];
    value
}

fn read_topology(
    input: &mut &[u8],
    ports: usize,
    catalog: &Catalog,
) -> Result<(Arc<Topology>, Arc<Groups>)> {
    let mask_bytes = catalog
        .vfs_with_lanes()
        .saturating_mul(ports)
        .saturating_mul(size_of::<u32>());
    if mask_bytes as u64 > MOST_BYTES {
        return Err("its virtual fabrics take more than 1 GiB".to_owned());
    }
    let mut reader = TopologyReader::default();
    sections::read(input, ports, |_, batch| {
        reader.apply(batch, 0..batch.num_rows(), catalog)
    })?;
    if reader.port_count() != ports {
        return Err("its ports are repeated or missing".to_owned());
    }
    let (topology, groups) = reader.build(catalog);
    Ok((Arc::new(topology), Arc::new(groups)))
}

fn read_readings(input: &mut &[u8], ports: usize, clock: Clock) -> Result<Readings> {
    let mut lane = Readings::new(ports, clock);
    sections::read(input, ports, |first, batch| {
        readings::append(&mut lane, first, batch)
    })?;
    Ok(lane)
}

//! Writes the reference load into a new store, and prints its size and what writing and reading it cost.
//!
//! Usage: `store_load DIR [PORTS [SWEEPS]]`. `docs/performance.md` describes the load.

use std::error::Error;
use std::f64::consts::TAU;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use mad_codec::link::PortState;
use mad_codec::{Counter, CounterSet, Guid, Lid, NodeType};
use madsweep_store::{self as store, Policy, Reader, Writer};
use model::table::Value;
use model::{
    At, Clock, Ledger, LiveImage, Node, Port, Reading, Readings, Status, SweepInfo, Topology,
};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use rustix::time::{ClockId, clock_gettime};

const RADIX: usize = 64;
const COUNTERS: CounterSet = CounterSet::span(Counter::XmitBytes, Counter::Qp1Dropped);
const ERRORS: CounterSet = CounterSet::span(Counter::SymbolErrors, Counter::Qp1Dropped);

fn lognormal(random: &mut Rng, median: f64, sigma: f64) -> f64 {
    let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos();
    median * (sigma * normal).exp()
}

fn poisson(random: &mut Rng, mean: f64) -> u64 {
    let products = std::iter::successors(Some(1.0), |product| Some(product * random.f64()));
    products
        .skip(1)
        .take_while(|&product| product > (-mean).exp())
        .count() as u64
}

/// Half of the ports are hosts', and half are in switches.
fn topology(random: &mut Rng, rows: usize) -> Topology {
    let switches = rows / 2 / RADIX;
    let kinds = [
        (NodeType::Adapter, rows - switches * RADIX, 1, 0xa088c203),
        (NodeType::Switch, switches, RADIX, 0xfc6a1c03),
    ];
    let mut nodes = Vec::new();
    let mut ports = Vec::new();
    for (kind, count, radix, vendor) in kinds {
        let mut serials = std::collections::BTreeSet::new();
        while serials.len() < count {
            serials.insert(random.u64(..1 << 24));
        }
        for serial in serials {
            let node = nodes.len() as u32;
            nodes.push(Node {
                guid: Guid(vendor << 32 | serial << 4),
                kind,
                name: format!("node{node}"),
                ..Node::default()
            });
            let port = Port {
                node,
                lid: Some(Lid(node + 1)),
                state: PortState::Active,
                rate: "4xNDR".parse().ok(),
                is_host: radix == 1,
                word_bytes: 4,
                tick_bytes: Some(8),
                ..Port::default()
            };
            ports.extend((1..=radix as u8).map(|number| Port { number, ..port }));
        }
    }
    for (row, port) in ports.iter_mut().enumerate() {
        port.peer = Some((rows - 1 - row) as u32);
    }
    Topology::new(nodes, ports).0
}

/// What one port tends to do.
struct Habit {
    /// For each direction: words a second, words a packet, and whether it has multicast.
    ways: [(f64, f64, bool); 2],
    wait: f64,
    errors: CounterSet,
}

impl Habit {
    fn new(random: &mut Rng) -> Habit {
        let busy = f64::from(random.f64() >= 0.3);
        let mut way = || {
            (
                busy * lognormal(random, 1e9, 1.5).min(1.2e10),
                200.0 + 824.0 * random.f64(),
                busy * random.f64() > 0.8,
            )
        };
        Habit {
            ways: [way(), way()],
            wait: busy * f64::from(random.u8(..7) == 0) * lognormal(random, 1e6, 2.0),
            errors: ERRORS.iter().filter(|_| random.f64() < 0.0005).collect(),
        }
    }

    fn second(&self, random: &mut Rng, mut add: impl FnMut(usize, u64)) {
        for (way, &(rate, packet, has_multicast)) in self.ways.iter().enumerate() {
            let words = lognormal(random, rate, 0.25).min(1.24e10);
            let unicast = (words / lognormal(random, packet, 0.02)) as u64;
            let multicast = if has_multicast {
                poisson(random, 2.0)
            } else {
                0
            };
            let gains = [words as u64, unicast + multicast, unicast, multicast];
            for (pair, gain) in gains.into_iter().enumerate() {
                add(2 * pair + way, gain);
            }
        }
        add(
            Counter::XmitWait.index(),
            lognormal(random, self.wait, 1.0) as u64,
        );
        for counter in self.errors.iter() {
            add(counter.index(), poisson(random, 0.3));
        }
    }
}

/// The result, and the milliseconds of CPU that it took.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let now = || clock_gettime(ClockId::ThreadCPUTime);
    let start = now();
    let result = work();
    let end = now();
    (
        result,
        (end.tv_sec - start.tv_sec) as f64 * 1e3 + (end.tv_nsec - start.tv_nsec) as f64 / 1e6,
    )
}

/// The CPU time that Arrow's own writer takes for the rows of some files, with the same encodings.
fn arrow_writer_ms(folder: &Path) -> Result<f64, Box<dyn Error>> {
    let mut total_ms = 0.0;
    for file in fs::read_dir(folder)? {
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(file?.path())?)?;
        let group = reader.metadata().row_group(0);
        let rows = group.num_rows() as usize;
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_max_row_group_row_count(Some(rows));
        for column in group.columns() {
            let path = column.column_path().clone();
            let has = |encoding| column.encodings().any(|used| used == encoding);
            properties = properties
                .set_column_dictionary_enabled(path.clone(), has(Encoding::RLE_DICTIONARY));
            if has(Encoding::DELTA_BINARY_PACKED) {
                properties = properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
            }
        }
        let schema = Arc::clone(reader.schema());
        let mut writer = ArrowWriter::try_new(io::sink(), schema, Some(properties.build()))?;
        for batch in reader.with_batch_size(rows).build()? {
            let batch = batch?;
            let (written, ms) = timed(|| writer.write(&batch));
            written?;
            total_ms += ms;
        }
    }
    Ok(total_ms)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let dir = PathBuf::from(
        args.next()
            .ok_or("usage: store_load DIR [PORTS [SWEEPS]]")?,
    );
    let rows: usize = args.next().map_or(Ok(70_000), |text| text.parse())?;
    let sweeps: u64 = args.next().map_or(Ok(60), |text| text.parse())?;
    let random = &mut Rng::with_seed(1);
    let topology = Arc::new(topology(random, rows));
    let habits: Vec<Habit> = (0..rows).map(|_| Habit::new(random)).collect();
    let mut readings = Readings::new(rows, Clock::default());
    readings.provide(COUNTERS);

    // The first sweep has no deltas and would flatter the figures, so it is not counted.
    let (samples, _) = Ledger::default().advance(&topology, &readings);
    let groups = Arc::new(model::Groups::standard(&topology));
    let sweep = model::RawSweep {
        info: SweepInfo {
            started: "2026-03-01T00:00:00Z".parse()?,
            ..SweepInfo::default()
        },
        topology,
        scoring: Default::default(),
        readings: Arc::new(readings),
        restarts: Vec::new(),
    };
    let mut image = LiveImage::new(sweep, groups, samples);
    let mut writer = Writer::open(&dir, "default")?;
    let mut write_ms = 0.0;
    for id in 1..=sweeps + 1 {
        (image.info.id, image.info.started) =
            (id, image.info.started + SignedDuration::from_secs(1));
        let started_us = image.info.started.as_microsecond();
        let readings = Arc::make_mut(&mut image.readings);
        for (row, habit) in habits.iter().enumerate() {
            let at_us = started_us + random.i64(0..200);
            readings.ports[row] = Reading {
                at_us,
                known: COUNTERS,
                status: Status::Ok,
                ..Reading::default()
            };
            habit.second(random, |column, gain| readings.columns[column][row] += gain);
        }
        let (written, ms) = timed(|| {
            writer.append(&image).and_then(|()| {
                if id % 60 == 1 {
                    writer.commit()
                } else {
                    Ok(())
                }
            })
        });
        written?;
        write_ms += if id > 1 { ms } else { 0.0 };
    }
    writer.close()?;
    println!("writing: {:.1} ms of CPU a sweep", write_ms / sweeps as f64);
    let arrow_ms = arrow_writer_ms(&dir.join("samples/fabric=default/date=2026-03-01"))?;
    println!(
        "ArrowWriter, for the samples alone: {:.1} ms",
        arrow_ms / (sweeps + 1) as f64
    );

    let mut eager = Policy::default();
    eager.eager = true;
    for order in ["sweep", "port"] {
        if order == "port" {
            let (done, ms) = timed(|| {
                store::maintain(
                    &dir,
                    "default",
                    &eager,
                    Timestamp::MAX,
                    &AtomicBool::new(false),
                )
            });
            done?;
            println!("compacting: {:.1} ms of CPU a sweep", ms / sweeps as f64);
        }
        let info = store::info(&dir, &["default".to_owned()])?;
        let row = (0..info.num_rows())
            .find(|&row| Value::of(&info["table"], row) == Value::Text("samples"));
        let bytes: f64 = Value::of(&info["bytes"], row.ok_or("no samples")?)
            .to_string()
            .parse()?;
        let until = image.info.started;
        let key = image.topology.keys()[rows / 2];
        let since = until - SignedDuration::from_secs(999);
        let mut image_ms = f64::MAX;
        let mut history_ms = f64::MAX;
        for _ in 0..3 {
            let reader = Reader::open(&dir, None)?;
            let (found, ms) = timed(|| reader.image(At::Sweep(sweeps / 2 + 2), until));
            image_ms = found.map(|_| image_ms.min(ms))?;
            let (found, ms) = timed(|| reader.port_history(key, since, until));
            history_ms = found.map(|_| history_ms.min(ms))?;
        }
        println!(
            "{order} order: {:.2} bytes a port-sample, {image_ms:.1} ms an image, {history_ms:.1} ms a port's last 1,000 sweeps",
            bytes / (rows as f64 * sweeps as f64)
        );
    }
    Ok(())
}

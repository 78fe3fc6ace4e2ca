//! What the tests of the sweeper share.

use agent::SECOND;
use agent::sweep::Settings;
use analyzers::diagnose::{Detector, Kind};
use jiff::Timestamp;
use mad_codec::{Counter, CounterSet, Guid};
use madsweep_rig::virtual_time::Bench;
use model::{Image, LiveImage, Status};
use sim::Fault;
use store::{Reader, Writer};

pub const SMALL: &str = "topology = 'fat-tree:4'\n";
/// Too large for the rolling pass to notice anything within a test.
pub const LARGE: &str = "topology = 'fat-tree:16'\n[timing]\n";
pub const HOST: &str = "cn00009 mlx5_0";

pub fn settings() -> Settings {
    Settings {
        interval: SECOND,
        ..Settings::default()
    }
}

pub fn warm(scenario: &str) -> Bench {
    let mut bench = Bench::new(scenario);
    bench.sweeps(2);
    bench
}

pub fn guid(bench: &Bench, name: &str) -> Guid {
    bench.net.fabric.guid_of(name).unwrap()
}

pub fn row(image: &Image, guid: Guid, port: u8) -> usize {
    image
        .topology
        .keys()
        .iter()
        .position(|key| (key.guid, key.port) == (guid, port))
        .unwrap()
}

pub fn status(image: &Image, guid: Guid, port: u8) -> Status {
    image.samples.status[row(image, guid, port)]
}

pub fn delta(image: &Image, guid: Guid, port: u8, counter: Counter) -> Option<i64> {
    image.samples.delta(row(image, guid, port), counter)
}

pub fn raw(image: &LiveImage, guid: Guid, port: u8) -> u64 {
    image
        .readings
        .get(row(image, guid, port), Counter::XmitBytes)
        .unwrap()
}

pub fn all_ok(image: &Image) -> bool {
    image.samples.count(Status::Ok) == image.topology.len()
}

pub fn cleared(image: &Image, guid: Guid, port: u8) -> CounterSet {
    CounterSet(image.samples.cleared.value(row(image, guid, port)) as u64)
}

pub fn add(bench: &mut Bench, node: Guid, port: u8, counter: Counter, amount: u64) {
    bench.apply(Fault::AddCounter {
        node,
        port,
        counter,
        amount,
    });
}

pub fn sweeps(bench: &mut Bench, count: usize) -> Vec<LiveImage> {
    (0..count).map(|_| bench.sweep()).collect()
}

/// A store that outlives its agents.
pub struct Store {
    dir: tempfile::TempDir,
    writer: Writer,
}

impl Store {
    pub fn new() -> Store {
        let dir = tempfile::tempdir().unwrap();
        let writer = Writer::open(dir.path(), "default").unwrap();
        Store { dir, writer }
    }

    pub fn sweep(&mut self, bench: &mut Bench) -> LiveImage {
        let image = bench.sweep();
        self.writer.append(&image).unwrap();
        image
    }

    pub fn restart(self, bench: &mut Bench) -> Store {
        self.writer.close().unwrap();
        let writer = Writer::open(self.dir.path(), "default").unwrap();
        bench.next_sweep = writer.resume().next_sweep;
        bench.restart(writer.resume().ledger);
        Store {
            dir: self.dir,
            writer,
        }
    }

    pub fn images(self) -> Vec<Image> {
        self.writer.close().unwrap();
        let reader = Reader::open(self.dir.path(), None).unwrap();
        let mut images: Vec<Image> = reader
            .span(Timestamp::MIN, Timestamp::MAX)
            .map(Result::unwrap)
            .collect();
        images.sort_by_key(|image| image.info.id);
        images
    }
}

pub fn findings(images: &[impl AsRef<Image>], kind: Kind) -> Vec<Guid> {
    let mut diagnosis = Detector::new(Default::default());
    for image in images {
        diagnosis.add(image.as_ref(), None);
    }
    let found = diagnosis
        .findings()
        .into_iter()
        .filter(|finding| finding.kind() == kind);
    found
        .flat_map(|finding| finding.keys().map(|key| key.guid).collect::<Vec<_>>())
        .collect()
}

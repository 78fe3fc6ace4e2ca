//! The store against a made-up fabric whose true counters are known.

mod checksums;
mod clock;
mod copies;
pub(crate) mod declared;
mod faults;
mod format;
mod limits;
mod round_trip;
mod upkeep;
mod world;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use jiff::Timestamp;
use mad_codec::Counter;
use model::{At, Image, LiveImage, PortKey};
use tempfile::TempDir;

use self::world::World;
use super::layout::{Layout, Table};
use super::*;

const FABRIC: &str = "default";

fn new_store() -> (TempDir, Writer) {
    let dir = TempDir::new().unwrap();
    let writer = Writer::open(dir.path(), FABRIC).unwrap();
    (dir, writer)
}

/// Appends sweeps, and commits after every `each` of them.
fn record(writer: &mut Writer, world: &mut World, sweeps: usize, each: usize) -> Vec<LiveImage> {
    let images: Vec<LiveImage> = (0..sweeps).map(|_| world.sweep()).collect();
    for commit in images.chunks(each) {
        for image in commit {
            writer.append(image).unwrap();
        }
        writer.commit().unwrap();
    }
    images
}

fn reader(dir: impl AsRef<Path>) -> Reader {
    Reader::open(dir.as_ref(), None).unwrap()
}

fn stored(dir: impl AsRef<Path>) -> Vec<Image> {
    reader(dir)
        .span(Timestamp::MIN, Timestamp::MAX)
        .map(Result::unwrap)
        .collect()
}

fn image_at(dir: impl AsRef<Path>, at: At) -> Result<Image> {
    reader(dir).image(at, Timestamp::MAX)
}

fn ids(images: &[impl AsRef<Image>]) -> Vec<u64> {
    images.iter().map(|image| image.as_ref().info.id).collect()
}

fn policy(keep: Option<&str>, rollups: &[&str]) -> Policy {
    let keep = keep.map_or(Keep::default(), |keep| keep.parse().unwrap());
    Policy::new(
        keep,
        rollups
            .iter()
            .map(|rollup| rollup.parse().unwrap())
            .collect(),
    )
    .unwrap()
}

fn run_upkeep(dir: impl AsRef<Path>, policy: &Policy, now: Timestamp) -> Result<Maintained> {
    maintain(dir.as_ref(), FABRIC, policy, now, &AtomicBool::new(false))
}

fn problems(dir: impl AsRef<Path>) -> Vec<(PathBuf, String)> {
    verify(dir.as_ref(), &[FABRIC.to_owned()])
        .unwrap()
        .problems
        .into_iter()
        .collect()
}

fn files(dir: impl AsRef<Path>, table: Table) -> Vec<PathBuf> {
    let parts = Layout::new(dir.as_ref(), FABRIC)
        .unwrap()
        .all_parts(table)
        .unwrap();
    parts.into_iter().map(|part| part.path).collect()
}

/// Each port's deltas of one counter, added up.
fn sums(images: &[impl AsRef<Image>], counter: Counter) -> BTreeMap<PortKey, i64> {
    let mut sums = BTreeMap::new();
    for image in images.iter().map(AsRef::as_ref) {
        for (row, key) in image.topology.keys().iter().enumerate() {
            *sums.entry(*key).or_default() += image.samples.delta(row, counter).unwrap_or(0);
        }
    }
    sums
}

/// The stored deltas must add up to what the hardware gained between each port's first and last stored reading.
#[track_caller]
fn assert_sums_intact(dir: impl AsRef<Path>, world: &World) {
    let images = stored(dir);
    assert!(ids(&images).is_sorted_by(|a, b| a < b));
    assert_eq!(sums(&images, Counter::XmitBytes), world.gains(&images));
}

#[track_caller]
fn assert_same(stored: &[Image], live: &[impl AsRef<Image>]) {
    assert_eq!(ids(stored), ids(live));
    for (stored, live) in stored.iter().zip(live.iter().map(AsRef::as_ref)) {
        assert_eq!((&stored.info, stored.scoring), (&live.info, live.scoring));
        let [stored_parts, live_parts] =
            [stored, live].map(|of| (of.topology.nodes(), of.topology.ports(), &of.groups));
        assert_eq!(stored_parts, live_parts, "sweep {}", live.info.id);
        assert_eq!(stored.samples, live.samples, "sweep {}", live.info.id);
    }
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

fn copy_of(dir: impl AsRef<Path>) -> TempDir {
    let copy = TempDir::new().unwrap();
    copy_tree(dir.as_ref(), copy.path());
    copy
}

/// The size of every file in a store.
fn bytes_in(dir: &TempDir) -> u64 {
    faults::tree(dir.path())
        .iter()
        .map(|path| fs::metadata(path).unwrap().len())
        .sum()
}

fn footer_start(file: &[u8]) -> usize {
    let end = file.len() - 8;
    end - u32::from_le_bytes(file[end..end + 4].try_into().unwrap()) as usize
}

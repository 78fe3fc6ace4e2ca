//! Where a fabric's files are, and which of them count.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::error::Context;
use super::{Result, StoreError, declared};
pub(super) use model::tables::{Resolution, Table};

/// Sweep ids.
pub(super) type Ids = RangeInclusive<u64>;

/// One file of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub path: PathBuf,
    pub date: Date,
    pub first: u64,
    pub last: u64,
}

impl Part {
    pub fn overlaps(&self, ids: &Ids) -> bool {
        self.first <= *ids.end() && *ids.start() <= self.last
    }

    /// A file that has gone has none.
    pub fn bytes(&self) -> u64 {
        fs::metadata(&self.path).map_or(0, |file| file.len())
    }
}

/// Whether a sweep is within one of some files, which are in the order of their ids.
pub(super) fn holds(parts: &[Part], id: u64) -> bool {
    parts
        .get(parts.partition_point(|part| part.last < id))
        .is_some_and(|part| part.first <= id)
}

/// One fabric's share of a store.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub dir: PathBuf,
    pub fabric: String,
}

impl Layout {
    pub fn new(dir: &Path, fabric: &str) -> Result<Layout> {
        let fit = fabric.len() <= 64
            && fabric.starts_with(|c: char| c.is_ascii_alphanumeric())
            && fabric
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        if fit {
            Ok(Layout {
                dir: dir.to_owned(),
                fabric: fabric.to_owned(),
            })
        } else {
            Err(StoreError::BadName(fabric.to_owned()))
        }
    }

    /// The fabric that is named, or else the only one, or else `default`.
    pub fn existing(dir: &Path, fabric: Option<&str>) -> Result<Layout> {
        let known = fabrics(dir)?;
        let wanted = fabric
            .unwrap_or(if known.len() == 1 {
                &known[0]
            } else {
                "default"
            })
            .to_owned();
        if known.contains(&wanted) {
            Layout::new(dir, &wanted)
        } else {
            Err(StoreError::NoFabric {
                dir: dir.to_owned(),
                wanted,
                known,
            })
        }
    }

    fn under(&self, name: &str) -> PathBuf {
        self.dir.join(name).join(format!("fabric={}", self.fabric))
    }

    pub fn state(&self) -> PathBuf {
        state_dir(&self.dir, &self.fabric)
    }

    /// Upkeep takes it alone, and copies share it.
    pub fn upkeep_lock(&self) -> PathBuf {
        self.state().join("upkeep.lock")
    }

    pub fn table(&self, table: Table) -> PathBuf {
        let dir = self.under(table.name());
        table.resolution().map_or(dir.clone(), |seconds| {
            dir.join(format!("resolution={seconds}"))
        })
    }

    pub fn day(&self, table: Table, date: Date) -> PathBuf {
        self.table(table).join(format!("date={date}"))
    }

    pub fn part(&self, table: Table, date: Date, first: u64, last: u64) -> Part {
        let path = self
            .day(table, date)
            .join(format!("{first:012}-{last:012}.parquet"));
        Part {
            path,
            date,
            first,
            last,
        }
    }

    /// The resolutions that are present, finest first.
    pub fn resolutions(&self) -> Result<Vec<Resolution>> {
        let rollups = partitions(&self.under("rollups"), "resolution=")?;
        Ok([None]
            .into_iter()
            .chain(rollups.into_iter().map(Some))
            .collect())
    }

    /// Every table that may have files, with `sweeps` last.
    pub fn tables(&self) -> Result<Vec<Table>> {
        let rollups = self.resolutions()?.into_iter().skip(1);
        Ok(rollups
            .flat_map(tables_at)
            .chain(committed_tables())
            .collect())
    }

    pub fn dates(&self, table: Table) -> Result<Vec<Date>> {
        partitions(&self.table(table), "date=")
    }

    /// A day's files, oldest first, and apart from them those that a merged file has replaced.
    pub fn survey(&self, table: Table, date: Date) -> Result<(Vec<Part>, Vec<Part>)> {
        let dir = self.day(table, date);
        // One listing that races a merge can miss both the old files and the new. Two that agree cannot.
        let mut listed = names(&dir)?;
        while let again = names(&dir)?
            && again != listed
        {
            listed = again;
        }
        let part = |name: &String| {
            let (first, last) = name.strip_suffix(".parquet")?.split_once('-')?;
            Some(Part {
                path: dir.join(name),
                date,
                first: first.parse().ok()?,
                last: last.parse().ok()?,
            })
        };
        let mut parts: Vec<Part> = listed.iter().filter_map(part).collect();
        parts.sort_by_key(|part| (part.first, Reverse(part.last)));
        let mut covered = None;
        Ok(parts.into_iter().partition(|part| {
            let counts = Some(part.last) > covered;
            covered = covered.max(Some(part.last));
            counts
        }))
    }

    pub fn parts(&self, table: Table, date: Date) -> Result<Vec<Part>> {
        Ok(self.survey(table, date)?.0)
    }

    pub fn all_parts(&self, table: Table) -> Result<Vec<Part>> {
        let days = self
            .dates(table)?
            .into_iter()
            .map(|date| self.parts(table, date));
        Ok(days.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The last file of each day of `sweeps`, in the order of their ids, which a clock that was set back
    /// cannot disturb.
    pub fn day_ends(&self) -> Result<Vec<Part>> {
        let mut ends = Vec::new();
        for date in self.dates(Table::Sweeps)? {
            ends.extend(self.parts(Table::Sweeps, date)?.pop());
        }
        ends.sort_by_key(|part| part.last);
        Ok(ends)
    }
}

/// The tables of a commit, in the order in which their files appear.
pub(super) fn committed_tables() -> impl Iterator<Item = Table> {
    let declared = declared::all().map(|table| Table::Declared(table, None));
    declared.chain(Table::OF_A_SWEEP)
}

/// The tables that are rolled up and deleted together with the ports' table of a resolution.
pub(super) fn companions(resolution: Resolution) -> impl Iterator<Item = Table> {
    let measurements = declared::all().filter(|table| !table.has_states());
    measurements
        .map(move |table| Table::Declared(table, resolution))
        .chain([Table::Lanes(resolution)])
}

/// The [`companions`], and last the ports' table, whose files say which sweeps a resolution has.
pub(super) fn tables_at(resolution: Resolution) -> impl Iterator<Item = Table> {
    companions(resolution).chain([Table::Ports(resolution)])
}

/// Where an agent keeps what is not history. Spark and Hive pass over a name that begins with an underscore.
pub fn state_dir(dir: &Path, fabric: &str) -> PathBuf {
    dir.join(format!("_state/fabric={fabric}"))
}

/// The fabrics in a store, of which there is at least one.
pub(super) fn fabrics(dir: &Path) -> Result<Vec<String>> {
    let found: Vec<String> = partitions(&dir.join("sweeps"), "fabric=")?;
    if found.is_empty() {
        Err(StoreError::NoStore(dir.to_owned()))
    } else {
        Ok(found)
    }
}

pub(super) fn date_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

/// The values that follow `prefix` in the names in `dir`, in rising order.
pub(super) fn partitions<T: std::str::FromStr + Ord>(dir: &Path, prefix: &str) -> Result<Vec<T>> {
    let mut values: Vec<T> = names(dir)?
        .iter()
        .filter_map(|name| name.strip_prefix(prefix)?.parse().ok())
        .collect();
    values.sort();
    Ok(values)
}

/// A directory that is missing has none.
pub(super) fn names(dir: &Path) -> Result<Vec<String>> {
    let name =
        |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    match fs::read_dir(dir).and_then(|entries| entries.map(name).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.reading(dir),
    }
}

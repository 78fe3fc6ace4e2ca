//! Reads images back from a store.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use jiff::Timestamp;
use jiff::civil::Date;
use mad_codec::CounterSet;
use model::span::Outline;
use model::{At, Image, PortKey, Readings, Status, table};

use super::grid::{self, Entry, Kind};
use super::layout::{Layout, Table, date_of};
use super::pieces::{Listing, Piece, Pieces, visit_parts};
use super::samples::Gathering;
use super::sweeps::{self, SweepRow};
use super::topology::Replay;
use super::{Result, StoreError, readings};

/// The port-samples that a [`Span`] decodes at once, which is some 500 MB at most.
const SPAN_ROWS: usize = 5_000_000;

/// The oldest and the newest image, by id and start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub first_sweep: u64,
    pub last_sweep: u64,
    pub since: Timestamp,
    pub until: Timestamp,
}

/// One fabric's history. It sees each commit as it is made.
pub struct Reader {
    pub(super) layout: Layout,
    /// The topology last read, which the next image is likely to share.
    replay: Mutex<Option<Replay>>,
    threads: usize,
}

impl Reader {
    /// Without a name, the fabric is the only one, or else `default`.
    pub fn open(dir: &Path, fabric: Option<&str>) -> Result<Reader> {
        Ok(Reader {
            layout: Layout::existing(dir, fabric)?,
            replay: Mutex::default(),
            threads: 1,
        })
    }

    /// Decodes on so many threads, and not only on the caller's.
    pub fn with_threads(self, threads: usize) -> Reader {
        Reader { threads, ..self }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn fabric(&self) -> &str {
        &self.layout.fabric
    }

    /// One sweep, or the composite that it went into if only that remains.
    pub fn image(&self, at: At, now: Timestamp) -> Result<Image> {
        self.image_with(at, now, CounterSet::ALL)
    }

    /// As [`Self::image`], with the other counters left null and unread.
    pub fn image_with(&self, at: At, now: Timestamp, counters: CounterSet) -> Result<Image> {
        if let Some(piece) = self.find(at, now)?
            && let Some(image) = self.load(&piece, &piece.entries, counters)?.pop()
        {
            return Ok(image);
        }
        let holds = match self.extent()? {
            Some(Extent {
                first_sweep,
                last_sweep,
                since,
                until,
            }) => {
                format!(
                    "it has sweeps {first_sweep} to {last_sweep}, from {since:.0} to {until:.0}"
                )
            }
            None => "it is empty, and an agent commits once a minute".to_owned(),
        };
        Err(StoreError::NoImage { at, holds })
    }

    /// When an image started, if the store has it. This reads no samples.
    pub fn start_of(&self, at: At, now: Timestamp) -> Result<Option<Timestamp>> {
        Ok(self
            .find(at, now)?
            .map(|piece| time(piece.entries[0].ts_us)))
    }

    /// The file that has an image, with only that entry.
    fn find(&self, at: At, now: Timestamp) -> Result<Option<Piece>> {
        match at {
            At::Sweep(id) => self.by_id(id),
            At::Back(count) => self.back(count),
            At::Time(time) => self.by_time(time),
            At::Age(age) => self.by_time(now.checked_sub(age).unwrap_or(Timestamp::MIN)),
        }
    }

    /// `None` if the store has no image.
    pub fn extent(&self) -> Result<Option<Extent>> {
        let oldest =
            Pieces::new(&self.layout, Timestamp::MIN, Timestamp::MAX)?.find_map(Result::ok);
        let (Some(oldest), Some(newest)) = (oldest, self.back(0)?) else {
            return Ok(None);
        };
        let first = oldest.entries[0];
        let last = newest.entries[0];
        let since = time(first.ts_us);
        let until = time(last.ts_us);
        Ok(Some(Extent {
            first_sweep: first.first,
            last_sweep: last.last,
            since,
            until,
        }))
    }

    /// The id and start of each image from `since` to `until`, both included. It reads only footers.
    pub fn index(&self, since: Timestamp, until: Timestamp) -> Result<Vec<(u64, Timestamp)>> {
        let entries = self
            .sound_pieces(since, until)?
            .flat_map(|piece| piece.entries);
        Ok(entries
            .map(|entry| (entry.first, time(entry.ts_us)))
            .collect())
    }

    /// The longest rollup that stands in for single sweeps from `since` to `until`, if any does.
    pub fn coarsest_seconds(&self, since: Timestamp, until: Timestamp) -> Result<Option<u32>> {
        let pieces = Pieces::new(&self.layout, since, until)?.flatten();
        Ok(pieces.filter_map(|piece| piece.resolution).max())
    }

    fn sound_pieces(
        &self,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<impl Iterator<Item = Piece>> {
        let pieces = Pieces::new(&self.layout, since, until)?;
        Ok(pieces.filter_map(|piece| piece.inspect_err(|error| tracing::warn!("{error}")).ok()))
    }

    /// The images that started from `since` to `until`, both included, oldest first. A file that cannot be
    /// read gives an error in place of its images, and those after it still follow.
    pub fn span(&self, since: Timestamp, until: Timestamp) -> Span<'_> {
        let pieces: Box<dyn Iterator<Item = _> + Send> =
            match Pieces::new(&self.layout, since, until) {
                Ok(pieces) => Box::new(pieces),
                Err(error) => Box::new([Err(error)].into_iter()),
            };
        Span {
            reader: self,
            counters: CounterSet::ALL,
            pieces,
            piece: None,
            ready: VecDeque::new(),
        }
    }

    /// The raw values behind an image of this store. This adds up as much as an hour of samples.
    pub fn readings(&self, image: &Image) -> Result<Readings> {
        readings::rebuild(&self.layout, image, None)
    }

    /// As [`Self::readings`], but far cheaper: only the row of `port` has values.
    pub fn port_readings(&self, image: &Image, port: PortKey) -> Result<Readings> {
        readings::rebuild(&self.layout, image, Some(port))
    }

    /// One port's rows, oldest first, with the columns of `rollups` but for its key. Those that only a
    /// composite has are null for a single sweep. A damaged file is logged and passed over.
    pub fn port_history(
        &self,
        port: PortKey,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<RecordBatch> {
        let mut columns = grid::columns(Table::Ports(Some(1)));
        columns.retain(|column| !["guid", "port"].contains(&column.name));
        let mut rows: Vec<Vec<Option<i64>>> = Vec::new();
        for piece in self.sound_pieces(since, until)? {
            let read = piece
                .source
                .select(Entry::ids(&piece.entries), Some(port))
                .try_for_each(|selection| {
                    let selection = selection?;
                    if !selection.rows.is_empty() {
                        let cells = columns.iter().map(|column| selection.cells(column.name));
                        let cells = cells.collect::<Result<Vec<_>>>()?;
                        rows.extend(
                            selection
                                .rows
                                .iter()
                                .map(|&row| cells.iter().map(|of| of.get(row)).collect()),
                        );
                    }
                    Ok(())
                });
            read.unwrap_or_else(|error: StoreError| tracing::warn!("{error}"));
        }
        let mut table = table::Table::new(&rows);
        for (at, grid::Column { name, kind, .. }) in columns.into_iter().enumerate() {
            match kind {
                Kind::Time => table.column(name, |row| row[at].map(time)),
                Kind::Status => table.column(name, |row| {
                    row[at].map(|code| Status::ALL[code as usize & 3].name())
                }),
                Kind::Flag => table.column(name, |row| row[at].map(|flag| flag != 0)),
                Kind::Byte => table.column(name, |row| row[at].map(|byte| byte as u8)),
                Kind::Count | Kind::Unsigned => table.column(name, |row| row[at]),
                Kind::Float | Kind::Text => unreachable!("samples are whole numbers"),
            };
        }
        Ok(table.finish())
    }

    /// One committed sweep's topology, groups and weights.
    pub(super) fn outline(&self, date: Date, id: u64) -> Result<Outline> {
        let row = sweeps::find(&self.layout, date, id)?.ok_or_else(|| StoreError::NoImage {
            at: At::Sweep(id),
            holds: "retention has just deleted it".to_owned(),
        })?;
        let mut replay = self.replay.lock().unwrap_or_else(PoisonError::into_inner);
        let next = Replay::to(replay.take(), &self.layout, date, &row, self.threads)?;
        let replay = replay.insert(next);
        Ok(Outline {
            info: row.info,
            topology: Arc::clone(&replay.current.topology),
            groups: Arc::clone(&replay.groups),
            scoring: row.scoring,
        })
    }

    fn by_id(&self, id: u64) -> Result<Option<Piece>> {
        for date in self.layout.dates(Table::Sweeps)?.into_iter().rev() {
            if self
                .layout
                .parts(Table::Sweeps, date)?
                .iter()
                .any(|part| part.overlaps(&(id..=id)))
                && let Some(piece) = self.on(date, id)?
            {
                return Ok(Some(piece));
            }
        }
        Ok(None)
    }

    fn by_time(&self, time: Timestamp) -> Result<Option<Piece>> {
        for date in self
            .layout
            .dates(Table::Sweeps)?
            .into_iter()
            .rev()
            .filter(|&date| date <= date_of(time))
        {
            if let Some(id) = sweeps::last_by(&self.layout, date, time.as_microsecond())? {
                return self.on(date, id);
            }
        }
        Ok(None)
    }

    /// The finest image that has a committed sweep in it.
    fn on(&self, date: Date, id: u64) -> Result<Option<Piece>> {
        for resolution in self.layout.resolutions()? {
            let mut listing = Listing::new(&self.layout, Table::Ports(resolution), date)?;
            let Some(source) = listing
                .open_first(&(id..=id))
                .map(|(_, source)| source)
                .transpose()?
            else {
                continue;
            };
            let mut entries = source.entries()?;
            entries.retain(|entry| (entry.first..=entry.last).contains(&id));
            if !entries.is_empty() {
                return Ok(Some(Piece {
                    resolution,
                    date,
                    source,
                    entries,
                }));
            }
        }
        Ok(None)
    }

    /// Where single sweeps end, a step back is a composite.
    fn back(&self, mut count: u64) -> Result<Option<Piece>> {
        let resolutions = self.layout.resolutions()?;
        for end in self.layout.day_ends()?.into_iter().rev() {
            let date = end.date;
            let mut before = end.last.saturating_add(1);
            for &resolution in &resolutions {
                let mut listing = Listing::new(&self.layout, Table::Ports(resolution), date)?;
                while let Some((part, source)) =
                    listing.open(|parts| parts.iter().rfind(|part| part.first < before))
                {
                    match source.and_then(|source| Ok((source.entries()?, source))) {
                        Ok((mut entries, source)) => {
                            entries.retain(|entry| entry.first < before);
                            if let Some(&entry) = entries.iter().rev().nth(count as usize) {
                                return Ok(Some(Piece {
                                    resolution,
                                    date,
                                    source,
                                    entries: vec![entry],
                                }));
                            }
                            count -= entries.len() as u64;
                        }
                        Err(error @ StoreError::Damaged { .. }) => tracing::warn!("{error}"),
                        Err(error) => return Err(error),
                    }
                    before = part.first;
                }
            }
        }
        Ok(None)
    }

    /// Decodes some of a piece's images. Those that `sweeps` lacks were not committed, and are left out.
    fn load(&self, piece: &Piece, entries: &[Entry], counters: CounterSet) -> Result<Vec<Image>> {
        // Each image's first sweep, with the others' times added, and how many they are.
        let mut firsts: Vec<(Entry, SweepRow, i64)> = Vec::new();
        sweeps::visit(&self.layout, piece.date, Entry::ids(entries), |row| match (
            entries.binary_search_by_key(&row.info.id, |entry| entry.first),
            firsts.last_mut(),
        ) {
            (Ok(at), _) => firsts.push((entries[at], row, 1)),
            (_, Some((entry, first, count))) if row.info.id <= entry.last => {
                first.info.duration_us =
                    first.info.duration_us.saturating_add(row.info.duration_us);
                first.info.period_us = first.info.period_us.saturating_add(row.info.period_us);
                *count += 1;
            }
            _ => {}
        })?;
        let mut topologies = Vec::new();
        let mut groups = Vec::new();
        let mut replay = self.replay.lock().unwrap_or_else(PoisonError::into_inner);
        for (_, row, _) in &firsts {
            let next = Replay::to(replay.take(), &self.layout, piece.date, row, self.threads)?;
            groups.push(Arc::clone(&next.groups));
            topologies.push(Arc::clone(&replay.insert(next).current));
        }
        drop(replay);

        let (entries, vl_masks): (Vec<Entry>, Vec<u64>) = firsts
            .iter()
            .map(|(entry, row, _)| (*entry, row.vl_mask))
            .unzip();
        let mut gathering = Gathering::new(&entries, &topologies, &vl_masks);
        gathering.read(&piece.source, counters, self.threads)?;
        if !gathering.has_every_port() {
            return Err(piece.source.damaged("it lacks ports that the topology has"));
        }
        if vl_masks.iter().any(|&mask| mask != 0) {
            let lanes = Table::Lanes(piece.resolution);
            visit_parts(
                &self.layout,
                lanes,
                piece.date,
                Entry::ids(&entries),
                |source, _| gathering.read(source, counters, self.threads),
            )?;
        }
        let mut images = Vec::new();
        for (at, ((_, mut row, count), samples)) in
            firsts.into_iter().zip(gathering.finish()).enumerate()
        {
            row.info.duration_us /= count;

            images.push(Image {
                info: row.info,
                topology: Arc::clone(&topologies[at].topology),
                groups: Arc::clone(&groups[at]),
                scoring: row.scoring,
                samples,
            });
        }
        Ok(images)
    }
}

pub(super) fn time(us: i64) -> Timestamp {
    Timestamp::from_microsecond(us).unwrap_or_default()
}

/// See [`Reader::span`].
pub struct Span<'r> {
    reader: &'r Reader,
    counters: CounterSet,
    pieces: Box<dyn Iterator<Item = Result<Piece>> + Send + 'r>,
    /// With the images that are yet to be decoded.
    piece: Option<Piece>,
    ready: VecDeque<Result<Image>>,
}

impl Span<'_> {
    /// Leaves the other counters null, which saves decoding them.
    pub fn only(self, counters: CounterSet) -> Self {
        Span { counters, ..self }
    }

    fn decode(&mut self, mut piece: Piece) -> Result<()> {
        let rows = piece.source.metadata.file_metadata().num_rows() as usize;
        let ports = (rows / piece.source.entries()?.len()).max(1);
        // In sweep order an image has row groups of its own, so nothing is gained by holding many.
        let budget = if piece.source.order() == grid::Order::Port {
            SPAN_ROWS
        } else {
            SPAN_ROWS / 16
        };
        let entries: Vec<Entry> = piece
            .entries
            .drain(..(budget / ports).clamp(1, piece.entries.len()))
            .collect();
        let mut pending = vec![&entries[..]];
        while let Some(entries) = pending.pop() {
            match self.reader.load(&piece, entries, self.counters) {
                Ok(images) => self.ready.extend(images.into_iter().map(Ok)),
                // Damage may touch only some of them.
                Err(_) if entries.len() > 1 => {
                    pending.extend(entries.chunks(entries.len().div_ceil(2)).rev())
                }
                Err(error) => self.ready.push_back(Err(error)),
            }
        }
        self.piece = Some(piece).filter(|piece| !piece.entries.is_empty());
        Ok(())
    }
}

impl Iterator for Span<'_> {
    type Item = Result<Image>;

    fn next(&mut self) -> Option<Result<Image>> {
        while self.ready.is_empty() {
            let piece = self.piece.take().map(Ok).or_else(|| self.pieces.next())?;
            if let Err(error) = piece.and_then(|piece| self.decode(piece)) {
                return Some(Err(error));
            }
        }
        self.ready.pop_front()
    }
}

//! `phy`, `inventory/devices` and `inventory/cables`.

use std::collections::HashMap;

use analyzers::phy::{self, Latest, Selection, lookback};
use analyzers::query::{Parameters, QueryError, Span};
use analyzers::topology::Firmware;
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use jiff::{SignedDuration, Timestamp};
use mad_codec::Guid;
use model::tables::Declaration;
use model::tables::phy::{DEVICES, MODULES, PHY, PhyRows, PhyStatus};
use model::{At, Image, notes};
use store::{Coverage, Reader};

use crate::{ApiError, Archive, Question};

/// The spans in which a store is searched for any device's row, which tells the period. The longest
/// period is a day.
const SEARCHES: [SignedDuration; 4] = [
    SignedDuration::from_secs(20),
    SignedDuration::from_mins(10),
    SignedDuration::from_hours(2),
    SignedDuration::from_hours(50),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Links,
    Devices,
    Cables,
}

struct Phy {
    subject: Subject,
    selection: Selection,
    /// Without a start, the answer has the last readings before the end.
    span: Span,
}

pub fn parse_links(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    parse(Subject::Links, Selection::parse_with_port(given)?, given)
}

pub fn parse_devices(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    parse(Subject::Devices, Selection::parse(given)?, given)
}

pub fn parse_cables(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    parse(Subject::Cables, Selection::parse_with_port(given)?, given)
}

fn parse(
    subject: Subject,
    selection: Selection,
    given: &mut Parameters<'_>,
) -> Result<Box<dyn Question>, String> {
    let mut span = given.span()?;
    if let Some(at) = given.when("at")? {
        if given.has("since") || given.has("until") {
            return Err("give either at, or since and until".to_owned());
        }
        span.until = at;
    }
    Ok(Box::new(Phy {
        subject,
        selection,
        span,
    }))
}

impl Question for Phy {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let (image, mut notes) = archive.image_with_notes(self.span.until)?;
        let rows = self.with_readings(archive, &image, &mut notes, |latest| {
            self.rows(latest, &image)
        })?;
        let rows = rows.ok_or_else(|| {
            let message = "the agent has only each port's last reading in memory, and no stored ones; \
                           ask about the present, or run it with --store";
            QueryError::UnknownImage(message.to_owned())
        })?;
        Ok(notes::add(rows?, notes))
    }

    fn is_slow(&self) -> bool {
        self.span.since.is_some()
    }
}

/// The firmware that is known at the time of `image`, which is the one at `at`.
pub(super) fn firmware(
    archive: &dyn Archive,
    at: At,
    image: &Image,
    notes: &mut Vec<String>,
) -> Result<HashMap<Guid, Firmware>, ApiError> {
    let question = Phy {
        subject: Subject::Devices,
        selection: Selection::default(),
        span: Span {
            since: None,
            until: at,
        },
    };
    let firmware = question.with_readings(archive, image, notes, Latest::firmware)?;
    Ok(firmware.unwrap_or_default())
}

impl Phy {
    /// Gives `take` the readings up to `image`. `None` if they are neither in memory nor stored.
    fn with_readings<T>(
        &self,
        archive: &dyn Archive,
        image: &Image,
        notes: &mut Vec<String>,
        take: impl FnOnce(&Latest) -> T,
    ) -> Result<Option<T>, ApiError> {
        let since = match self.span.since {
            Some(_) => Some(archive.bounds(self.span)?.0),
            None => None,
        };
        // Memory has only each port's last reading. That also stands for a sweep of the last period.
        let age = archive.newest_start()?.duration_since(image.info.started);
        let is_recent = |latest: &Latest| age <= latest.period().unwrap_or(SignedDuration::MAX);
        let memory = archive.live().map(|live| live.phy());
        let memory = memory.filter(|memory| since.is_none() && is_recent(&memory.read()));
        let is_complete =
            memory.is_some_and(|memory| memory.read().is_complete(self.selection.guid()));
        let store = if is_complete { None } else { archive.store()? };

        Ok(match store {
            None => memory.map(|memory| take(&memory.read())),
            Some(reader) => {
                // Rows that wait for a commit have the newest sweep's time, or a later one by now.
                let until = if self.span.until == At::NEWEST {
                    Timestamp::MAX
                } else {
                    image.info.started
                };
                let mut stored = Stored {
                    reader: &reader,
                    guid: self.selection.guid(),
                    until,
                    latest: Latest::default(),
                    notes,
                };
                stored.read(self.subject, since, image.info.started)?;
                let mut latest = stored.latest;
                if let Some(memory) = memory {
                    latest.overlay(&memory.read());
                }
                Some(take(&latest))
            }
        })
    }

    fn rows(&self, latest: &Latest, image: &Image) -> Result<RecordBatch, QueryError> {
        match self.subject {
            Subject::Links => phy::links(latest, image, &self.selection, self.span.since.is_some()),
            Subject::Devices => phy::devices(latest, image, &self.selection),
            Subject::Cables => phy::cables(latest, image, &self.selection),
        }
    }
}

/// Gathers a store's rows.
struct Stored<'a> {
    reader: &'a Reader,
    guid: Option<Guid>,
    until: Timestamp,
    latest: Latest,
    notes: &'a mut Vec<String>,
}

impl Stored<'_> {
    /// `end` is when the span's last sweep started.
    fn read(
        &mut self,
        subject: Subject,
        since: Option<Timestamp>,
        end: Timestamp,
    ) -> Result<(), ApiError> {
        let before = |span: SignedDuration| end.checked_sub(span).unwrap_or(Timestamp::MIN);
        let mut reach = SignedDuration::ZERO;
        for search in SEARCHES {
            if self.latest.period().is_none() {
                reach = search;
                self.add(&DEVICES, before(search), None)?;
            }
        }
        let table = match subject {
            Subject::Links => &PHY,
            Subject::Devices => &DEVICES,
            Subject::Cables => &MODULES,
        };
        let start = before(lookback(table, self.latest.period().unwrap_or_default()).max(reach));
        let coverage = match since {
            Some(since) if subject == Subject::Links => self.add_sums(since)?,
            _ => self.add(
                table,
                since.map_or(start, |since| since.min(start)),
                self.guid,
            )?,
        };
        if let Some(seconds) = coverage.coarsest_seconds {
            self.notes
                .push(format!("some of this is from rollups of {seconds} s"));
        }
        if let Some(error) = coverage.damaged.first() {
            let count = coverage.damaged.len();
            self.notes
                .push(format!("{count} file(s) were passed over: {error}"));
        }
        Ok(())
    }

    fn add(
        &mut self,
        table: &'static Declaration,
        since: Timestamp,
        guid: Option<Guid>,
    ) -> Result<Coverage, ApiError> {
        let add = |batch: RecordBatch| {
            let mut rows = PhyRows::from_batch(table, &of_node(batch, guid));
            // A rollup's BERs are its worst interval's.
            for row in &mut rows.ports {
                row.compute_bers();
            }
            self.latest.add(rows);
        };
        Ok(self.reader.visit_rows(table, since, self.until, add)?)
    }

    /// Adds one row for each port, with its counts over the whole span.
    fn add_sums(&mut self, since: Timestamp) -> Result<Coverage, ApiError> {
        let found = self.reader.folded(&PHY, since, self.until)?;
        let mut rows = PhyRows::from_batch(&PHY, &of_node(found.batch, self.guid));
        for row in rows.ports.iter_mut().filter(|row| row.bits.is_some()) {
            row.status = PhyStatus::Ok;
            row.compute_bers();
        }
        self.latest.add(rows);
        Ok(found.coverage)
    }
}

fn of_node(batch: RecordBatch, guid: Option<Guid>) -> RecordBatch {
    let Some(guid) = guid else {
        return batch;
    };
    let is_it = BooleanArray::from_unary(batch["guid"].as_primitive::<UInt64Type>(), |each| {
        each == guid.0
    });
    filter_record_batch(&batch, &is_it).expect("there is a flag for each row")
}

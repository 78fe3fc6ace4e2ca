//! The questions beyond Performance Administration's: those of `diagnose` and `top`.

use arrow::array::{Array, RecordBatch};
use mad_codec::{Counter, NodeType};

use super::call::Parameters;
use super::listing::end_columns;
use super::{Page, QueryError, Select, Within};
use crate::HostList;
use model::table::Table;
use model::{At, Image, PortKey};

/// The images from one to another, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Without it, an hour before the last.
    pub since: Option<At>,
    pub until: At,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Survey {
    Diagnose(Span, Option<HostList>),
    History(Span, PortKey),
    Heat(At, Heat),
}

/// One value of each port of some switches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heat {
    select: Select,
    /// The switch with the largest value comes first, and not that with the first name.
    by_value: bool,
    /// Of switches.
    page: Page,
}

impl Survey {
    pub const NAMES: [&str; 3] = ["diagnose", "history", "heat"];

    /// As [`super::Call::parse`].
    pub fn parse(name: &str, parameters: &[(String, String)]) -> Result<Survey, QueryError> {
        Parameters::read(name, parameters, |given| match name {
            "diagnose" => Ok(Survey::Diagnose(span(given)?, given.parsed("hosts")?)),
            "history" => {
                let (guid, port) = (
                    given.parsed("guid")?,
                    given.number("port", 0, "from 0 to 255")?,
                );
                let (guid, port) = guid
                    .zip(port)
                    .ok_or("history needs a node's guid and a port")?;
                Ok(Survey::History(span(given)?, PortKey { guid, port }))
            }
            "heat" => Ok(Survey::Heat(
                given.when("at")?.unwrap_or(At::NEWEST),
                heat(given)?,
            )),
            _ => Err(format!(
                "there is no query {name:?}; use {}",
                Survey::NAMES.join(", ")
            )),
        })
    }
}

fn span(given: &mut Parameters<'_>) -> Result<Span, String> {
    Ok(Span {
        since: given.when("since")?,
        until: given.when("until")?.unwrap_or(At::NEWEST),
    })
}

fn heat(given: &mut Parameters<'_>) -> Result<Heat, String> {
    let select = given.parsed("select")?.unwrap_or(Select::Utilization);
    if select.unit().is_none() || matches!(select, Select::Vf(_)) {
        return Err(
            "heat needs a select with a value for the whole port, such as utilization".to_owned(),
        );
    }
    let by_value = match given.text("order")? {
        None | Some("name") => false,
        Some("value") => true,
        Some(other) => return Err(format!("{other:?} is not an order; use name or value")),
    };
    Ok(Heat {
        select,
        by_value,
        page: given.page()?,
    })
}

impl Heat {
    pub fn answer(&self, image: &Image) -> RecordBatch {
        let topology = &*image.topology;
        let values = self.select.values(
            image,
            Within {
                group: &topology.groups()[0],
                vf: None,
            },
        );
        let ports = topology.ports();
        let external =
            |&row: &usize| ports[row].number != 0 && topology.node_of(row).kind == NodeType::Switch;
        let rows: Vec<usize> = (0..ports.len()).filter(external).collect();
        let peak = |rows: &[usize]| match self.by_value {
            true => rows.iter().map(|&row| values[row]).fold(-1.0, f64::max),
            false => 0.0,
        };
        let switches = rows.chunk_by(|&a, &b| ports[a].node == ports[b].node);
        let mut switches: Vec<_> = switches
            .map(|rows| (peak(rows), &topology.node_of(rows[0]).name, rows))
            .collect();
        switches.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        let rows: Vec<usize> = self
            .page
            .take(&switches)
            .iter()
            .flat_map(|switch| switch.2)
            .copied()
            .collect();

        let mut table = Table::new(&rows);
        table.column("sweep", |_| image.info.id as i64);
        end_columns(&mut table, topology, "", |&row| Some(row));
        table.column("status", |&row| image.samples.status[row].name());
        self.select
            .value_column(&mut table, "value".to_owned(), (image, &values), &|&row| {
                Some(row)
            });
        table.column("unit", |_| self.select.unit());
        end_columns(&mut table, topology, "peer_", |&row| topology.peer(row));
        table.finish()
    }
}

/// A row for each of the images that has the port.
pub fn port_history<'i>(images: impl Iterator<Item = &'i Image>, key: PortKey) -> RecordBatch {
    let row_of = |image: &Image| image.topology.keys().iter().position(|each| *each == key);
    let rows: Vec<(&Image, usize)> = images
        .filter_map(|image| Some((image, row_of(image)?)))
        .collect();
    let mut table = Table::new(&rows);
    table
        .column("ts", |(image, _)| image.info.started)
        .column("sweep", |(image, _)| image.info.id as i64)
        .column("status", |&(image, row)| image.samples.status[row].name())
        .column("interval_us", |&(image, row)| {
            let intervals = &image.samples.interval_us;
            intervals.is_valid(row).then(|| intervals.value(row))
        });
    for counter in Counter::ALL {
        table.column(counter.name(), |&(image, row)| {
            image.samples.delta(row, counter)
        });
    }
    table.finish()
}

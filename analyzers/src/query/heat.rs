//! The heat map of `top`: one value for each port of some switches.

use arrow::array::RecordBatch;
use mad_codec::NodeType;
use model::table::Table;
use model::{Image, Node};

use super::listing::end_columns;
use super::{Page, Parameters, Select, Within};

/// One value of each port of some switches.
#[derive(Clone, Debug, PartialEq)]
pub struct Heat {
    select: Select,
    /// The switch with the largest value comes first, and not that with the first name.
    by_value: bool,
    /// In lower case. Keeps the switches that have it, or an adapter that has it, in the name or GUID.
    search: Option<String>,
    /// Of switches.
    page: Page,
}

impl Heat {
    pub fn parse(given: &mut Parameters<'_>) -> Result<Heat, String> {
        let select = given.parsed("select")?.unwrap_or(Select::Utilization);
        if select.unit().is_none() || matches!(select, Select::Vf(_)) {
            return Err(
                "heat needs a select with a value for the whole port, such as utilization"
                    .to_owned(),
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
            search: given.text("search")?.map(str::to_lowercase),
            page: given.page()?,
        })
    }

    pub fn answer(&self, image: &Image) -> RecordBatch {
        let topology = &*image.topology;
        let values = self.select.values(
            image,
            Within {
                group: image.groups.all(),
                vf: None,
            },
        );
        let ports = topology.ports();
        let external =
            |&row: &usize| ports[row].number != 0 && topology.node_of(row).kind == NodeType::Switch;
        let rows: Vec<usize> = (0..ports.len()).filter(external).collect();
        let peak = |rows: &[usize]| {
            if self.by_value {
                rows.iter().map(|&row| values[row]).fold(-1.0, f64::max)
            } else {
                0.0
            }
        };
        let switches = rows.chunk_by(|&a, &b| ports[a].node == ports[b].node);
        let matches = |node: &Node| {
            self.search.as_ref().is_none_or(|text| {
                node.name.to_lowercase().contains(text) || node.guid.to_string().contains(text)
            })
        };
        let is_match: Vec<bool> = topology.nodes().iter().map(matches).collect();
        // A switch's neighbours among the switches would bring in a whole tier.
        let is_found = |&row: &usize| {
            let peer = topology.peer(row);
            let adapter = peer.filter(|&peer| topology.node_of(peer).kind != NodeType::Switch);
            let mut ends = [row].into_iter().chain(adapter);
            ends.any(|end| is_match[ports[end].node as usize])
        };
        let mut switches: Vec<_> = switches
            .filter(|rows| rows.iter().any(is_found))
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
        let mut cells = table.finish();
        let about = cells.schema_metadata_mut();
        about.insert("switches".to_owned(), switches.len().to_string());
        cells
    }
}

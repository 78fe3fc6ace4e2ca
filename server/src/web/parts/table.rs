//! Some columns of a batch as a table.

use arrow::array::RecordBatch;
use maud::{Markup, html};
use model::Row;
use model::table::Value;
use model::units::Unit;

use super::{badge, count, empty, notes, prose, reading, text};
use crate::web::context::{Context, anchor};
use crate::web::view::View;

struct Column<'a> {
    title: &'a str,
    is_number: bool,
    /// `None` is unknown.
    cell: Box<dyn Fn(Row<'a>) -> Option<Markup> + 'a>,
}

/// A column in which no row has a value is left out.
pub struct Table<'a> {
    context: &'a Context<'a>,
    batch: &'a RecordBatch,
    rows: Vec<Row<'a>>,
    columns: Vec<Column<'a>>,
    pager: Markup,
}

impl<'a> Table<'a> {
    pub fn new(context: &'a Context<'a>, batch: &'a RecordBatch) -> Table<'a> {
        Table {
            context,
            batch,
            rows: Row::all(batch).collect(),
            columns: Vec::new(),
            pager: html! {},
        }
    }

    pub fn only(mut self, is_shown: impl Fn(Row<'a>) -> bool) -> Self {
        self.rows.retain(|&row| is_shown(row));
        self
    }

    /// Keeps the rows of the view's page.
    pub fn paged(mut self, view: &View<'_>) -> Self {
        let (rows, pager) = view.page_of(&self.rows);
        self.rows = rows.to_vec();
        self.pager = pager;
        self
    }

    pub fn column(mut self, title: &'a str, cell: impl Fn(Row<'a>) -> Option<Markup> + 'a) -> Self {
        self.columns.push(Column {
            title,
            is_number: false,
            cell: Box::new(cell),
        });
        self
    }

    pub fn number(mut self, title: &'a str, cell: impl Fn(Row<'a>) -> Option<String> + 'a) -> Self {
        self.columns.push(Column {
            title,
            is_number: true,
            cell: Box::new(move |row| cell(row).map(|number| html! { (number) })),
        });
        self
    }

    /// Columns of the batch, each under a title and in its usual unit.
    pub fn values(self, columns: &[(&'a str, &'a str)]) -> Self {
        (columns.iter()).fold(self, |table, &(title, name)| table.value(title, name))
    }

    fn value(self, title: &'a str, name: &'a str) -> Self {
        let context = self.context;
        let column = self.batch.column_by_name(name);
        if !column.is_some_and(|column| column.data_type().is_numeric()) {
            return self.column(title, move |row| match row.value(name) {
                Value::Text(words) => Some(html! { (text(words)) }),
                Value::Time(time) => Some(context.time(time)),
                Value::Flag(flag) => Some(html! { (if flag { "yes" } else { "no" }) }),
                _ => None,
            });
        }
        let unit = Unit::of(self.batch, name);
        self.number(title, move |row| {
            let number = row.float(name)?;
            Some(match (unit, row.value(name)) {
                (Some(unit), _) => unit.show(number),
                (_, Value::Whole(whole)) if name == "lid" => whole.to_string(),
                (_, Value::Whole(whole)) => count(whole),
                _ if number == 0.0 => "0".to_owned(),
                _ if name.ends_with("_ber") => format!("{number:.1e}"),
                _ => format!("{number:.1}"),
            })
        })
    }

    pub fn badge(self, title: &'a str, name: &'a str) -> Self {
        self.column(title, move |row| row.str(name).map(badge))
    }

    pub fn status(self) -> Self {
        self.column("Status", |row| row.str("status").map(reading))
    }

    pub fn prose(self, title: &'a str, name: &'a str) -> Self {
        self.column(title, move |row| row.str(name).map(prose))
    }

    /// A column whose text is the parameter `key` of the page at `path`.
    pub fn linked(self, title: &'a str, name: &'a str, path: &'a str, key: &'a str) -> Self {
        let context = self.context;
        self.column(title, move |row| {
            let value = row.str(name)?;
            Some(context.link(path, &[(key, value)], text(value)))
        })
    }

    /// The node and the port in the columns that begin with `prefix`, each with a link to its page.
    pub fn end(self, title: &'a str, prefix: &'a str) -> Self {
        let context = self.context;
        self.column(title, move |row| end(context, row, prefix))
    }

    /// `if_empty` is a note that stands in for a table without rows.
    pub fn finish(self, if_empty: &str) -> Markup {
        let cells =
            |column: &Column<'a>| Vec::from_iter(self.rows.iter().map(|&row| (column.cell)(row)));
        let mut columns = Vec::from_iter(self.columns.iter().map(|column| (column, cells(column))));
        columns.retain(|(_, cells)| cells.iter().any(Option::is_some));
        html! {
            @if self.rows.is_empty() {
                (empty(if_empty))
            } @else {
                div.scroll tabindex="0" {
                    table {
                        thead { tr {
                            @for (column, _) in &columns {
                                th scope="col" class=[column.is_number.then_some("number")] { (column.title) }
                            }
                        } }
                        tbody {
                            @for row in 0..self.rows.len() {
                                tr {
                                    @for (column, cells) in &columns {
                                        td class=[column.is_number.then_some("number")] {
                                            @match &cells[row] { Some(cell) => (cell), None => "–" }
                                        }
                                    }
                                }
                            }
                        }
                    }
                }
                (self.pager)
            }
            (notes(self.batch))
        }
    }
}

/// One end of the link in a row, as in `leaf-01 port 3 (panel 1/2/1)`.
pub fn end(context: &Context<'_>, row: Row<'_>, prefix: &str) -> Option<Markup> {
    let column = |name: &str| format!("{prefix}{name}");
    let guid = row.parsed(&column("guid"));
    let name = (row.str(&column("label")).or(row.str(&column("name"))))
        .filter(|name| !name.trim().is_empty())
        .or(row.str(&column("guid")))?;
    let port = row.whole::<u8>(&column("port")).filter(|&port| port != 0);
    let port_url = |port: u8| context.port_url(model::PortKey { guid: guid?, port });
    Some(html! {
        (anchor(guid.and_then(|guid| context.node_url(guid)), text(name)))
        @if let Some(port) = port {
            " " span.whole { (anchor(port_url(port), format!("port {port}"))) }
        }
        @if let Some(label) = row.str(&column("panel_label")) {
            " " span.quiet.whole { "(panel " (text(label)) ")" }
        }
    })
}

//! A plan as CSV: UFM's NDT files, and spreadsheets.

use csv::StringRecord;

use super::header::{Columns, EndColumns, ORIGIN};
use super::port::is_date;
use super::{Plan, PlannedEnd, PlannedLink, PlannedRate};
use crate::diagnose::first_few;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is among so many rows from the top, and within so many bytes.
const HEADER_ROWS: usize = 100;
const HEADER_BYTES: usize = 64 << 10;
/// What people write where a port has no cable.
const NOTHING: [&str; 9] = [
    "", "-", "n/a", "na", "none", "spare", "unused", "empty", "reserved",
];

fn reader(text: &[u8], separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(separator)
        .has_headers(false)
        .flexible(true);
    builder.from_reader(text)
}

/// A sheet's header, and the number of rows up to and with it.
struct Header {
    separator: u8,
    rows: usize,
    cells: StringRecord,
    columns: Columns,
}

impl Header {
    fn find(text: &str) -> Result<Option<Header>, String> {
        let top = &text.as_bytes()[..text.len().min(HEADER_BYTES)];
        for separator in SEPARATORS {
            let records = reader(top, separator).into_records().take(HEADER_ROWS);
            for (rows, cells) in (1..).zip(records.map_while(Result::ok)) {
                if cells.len() >= 3
                    && let Some(columns) = Columns::find(cells.iter())?
                {
                    return Ok(Some(Header {
                        separator,
                        rows,
                        cells,
                        columns,
                    }));
                }
            }
        }
        Ok(None)
    }
}

/// A cell without the spaces around it, and without the quotes that a space after the separator leaves on it.
fn cell(row: &StringRecord, column: Option<usize>) -> &str {
    let text = column.and_then(|at| row.get(at)).unwrap_or_default().trim();
    let unquoted = text.trim_start_matches('=').strip_prefix('"');
    let unquoted = unquoted.and_then(|rest| rest.strip_suffix('"'));
    unquoted.unwrap_or(text).trim_start_matches('\'').trim()
}

fn is_nothing(text: &str) -> bool {
    NOTHING.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn read_end(row: &StringRecord, columns: EndColumns) -> Result<PlannedEnd, String> {
    let given = |column| Some(cell(row, column)).filter(|text| !is_nothing(text));
    let port = given(columns.port).unwrap_or_default();
    if is_date(port) {
        return Err(format!(
            "the port {port:?} is a date, which a spreadsheet has made of a label such as 1/3; format the \
             column as text, and enter its ports again"
        ));
    }
    let guid = given(columns.guid).map(|text| text.parse());
    let name = match (given(columns.name), given(columns.adapter)) {
        (Some(name), Some(adapter)) if !port.is_empty() => format!("{name} {adapter}"),
        (name, _) => name.unwrap_or_default().to_owned(),
    };
    Ok(PlannedEnd {
        name,
        guid: guid.transpose().map_err(|error| format!("{error}"))?,
        port: given(columns.port)
            .or(given(columns.adapter))
            .unwrap_or_default()
            .to_owned(),
    })
}

/// `None` for a row with fewer than two ends.
fn read_ends(row: &StringRecord, header: &Header) -> Result<Option<[PlannedEnd; 2]>, String> {
    let separator = char::from(header.separator);
    let holds_rows = |text: &str| {
        text.lines()
            .skip(1)
            .any(|line| line.matches(separator).count() >= 3)
    };
    if row.as_slice().contains('\n') && row.iter().any(holds_rows) {
        return Err(
            "a quote is not closed, and takes in the lines below; close it or remove it".to_owned(),
        );
    }
    let columns = header.columns.ends;
    let ends = [read_end(row, columns[0])?, read_end(row, columns[1])?];
    let is_named = |end: &PlannedEnd| !end.name.is_empty() || end.guid.is_some();
    if ends.iter().all(is_named) {
        return Ok(Some(ends));
    }
    let lacks_name =
        |side: usize| !is_named(&ends[side]) && cell(row, columns[side].name).is_empty();
    let is_cable = |side: usize| {
        !ends[side].port.is_empty()
            && (is_named(&ends[1 - side]) || !ends[1 - side].port.is_empty())
    };
    if (0..2).any(|side| lacks_name(side) && is_cable(side)) {
        return Err(
            "a port has no device; if cells were merged, unmerge them and fill in each row"
                .to_owned(),
        );
    }
    Ok(None)
}

impl Plan {
    /// Adds the links of a sheet. `file` names it in messages.
    pub fn add_sheet(&mut self, file: &str, text: &str) -> Result<(), String> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let header = Header::find(&text).map_err(|problem| format!("{file}: {problem}"))?;
        let mut header = header.ok_or_else(|| {
            format!(
                "{file} is no dump, and has no header that names both ends of a link; save it as CSV \
                 with columns such as A-Node, A-Port, Z-Node and Z-Port"
            )
        })?;
        let before = self.links.len();
        let mut half_rows = Vec::new();
        let mut odd_rates = Vec::new();
        let mut records = reader(text.as_bytes(), header.separator);
        let mut row = StringRecord::new();
        let mut rows = 0;
        while records
            .read_record(&mut row)
            .map_err(|error| format!("{file}: {error}"))?
        {
            rows += 1;
            let is_comment = row.get(0).is_some_and(|first| {
                first.starts_with('#') && !first[1..].starts_with(|c: char| c.is_ascii_digit())
            });
            let filled = row.iter().filter(|text| !text.trim().is_empty()).count();
            if rows <= header.rows || filled < 2 || row == header.cells {
                continue;
            }
            // A second table below the first has a header of its own. No row of links is without a digit.
            if !row.as_slice().contains(|c: char| c.is_ascii_digit())
                && let Ok(Some(columns)) = Columns::find(row.iter())
            {
                header.columns = columns;
                continue;
            }
            if is_comment {
                continue;
            }
            let line = line_of(&row, &text);
            let ends = read_ends(&row, &header);
            let Some(ends) = ends.map_err(|problem| format!("{file}, line {line}: {problem}"))?
            else {
                half_rows.push(line);
                continue;
            };
            let rate = read_rate(&row, &header.columns).unwrap_or_else(|text| {
                odd_rates.push((line, text));
                None
            });
            let origin = match cell(&row, header.columns.origin) {
                "" => format!("{file}, line {line}"),
                origin => origin.to_owned(),
            };
            self.links.push(PlannedLink { ends, rate, origin });
        }
        if self.links.len() == before {
            return Err(format!(
                "{file} has a header and no link; check that it is the right sheet"
            ));
        }
        if !half_rows.is_empty() {
            let lines = first_few(half_rows.iter().map(u64::to_string));
            let note = format!("rows of {file} without two ends were left out, on line(s) {lines}");
            self.notes.push(note);
        }
        if let Some((line, text)) = odd_rates.first() {
            self.notes.push(format!(
                "{} rate(s) in {file} were not understood and not checked, as {text:?} on line {line}",
                odd_rates.len()
            ));
        }
        Ok(())
    }

    /// The links as one sheet, which [`Plan::add_sheet`] reads back.
    pub fn to_sheet(&self) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let header = [
            "A-Node", "A-GUID", "A-Port", "Z-Node", "Z-GUID", "Z-Port", "Rate", ORIGIN,
        ];
        let mut write =
            |row: [&str; 8]| writer.write_record(row).expect("a vector takes any bytes");
        write(header);
        for PlannedLink { ends, rate, origin } in &self.links {
            let [a, z] = ends;
            let [a_guid, z_guid] =
                [a, z].map(|end| end.guid.map_or_else(String::new, |guid| guid.to_string()));
            let rate = rate.map_or_else(String::new, |rate| rate.to_string());
            // A name may begin with the mark of a comment.
            let a_name = if a.name.starts_with('#') {
                &format!(" {}", a.name)
            } else {
                &a.name
            };
            write([
                a_name, &a_guid, &a.port, &z.name, &z_guid, &z.port, &rate, origin,
            ]);
        }
        let bytes = writer.into_inner().expect("a vector takes any bytes");
        String::from_utf8(bytes).expect("every cell is text")
    }
}

/// The reader's own position is before any empty lines above the row.
fn line_of(row: &StringRecord, text: &str) -> u64 {
    row.position().map_or(0, |position| {
        let rest = text.as_bytes()[position.byte() as usize..].iter();
        position.line() + rest.take_while(|&&byte| byte == b'\n').count() as u64
    })
}

/// The error is the text that is no rate.
fn read_rate(row: &StringRecord, columns: &Columns) -> Result<Option<PlannedRate>, String> {
    let speed = cell(row, columns.rate);
    if is_nothing(speed) {
        return Ok(None);
    }
    let lanes = cell(row, columns.lanes).trim_end_matches(['x', 'X']);
    let with_width = || {
        format!("{lanes}x{speed}")
            .parse()
            .ok()
            .map(PlannedRate::Exact)
    };
    let rate = (!lanes.is_empty()).then(with_width).flatten();
    let rate = rate.or_else(|| PlannedRate::parse(speed));
    rate.map(Some).ok_or_else(|| speed.to_owned())
}

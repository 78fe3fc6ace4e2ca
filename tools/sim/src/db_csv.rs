//! The tables of an `ibdiagnet2.db_csv`: CSV with a header, between `START_NAME` and `END_NAME`.
//!
//! Versions of ibdiagnet differ in their sections, their columns and the letter case of both, so
//! everything is looked up by name. A section is parsed only when it is asked for.

use std::collections::HashMap;

use mad_codec::Guid;

use crate::error::Mistake;

/// What ibdiagnet writes for a 64-bit value that it could not read.
const UNKNOWN: u64 = 0xffff_ffff_ffff_fffe;
/// ibdiagnet writes commas. A spreadsheet may save the file with one of the others.
const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

pub(crate) struct DbCsv<'a> {
    sections: Vec<Section<'a>>,
}

struct Section<'a> {
    name: &'a str,
    /// The line of its `START_`.
    line: usize,
    body: &'a str,
}

/// One row of a section.
pub(crate) struct Row<'a> {
    pub line: usize,
    /// By name in lower case.
    columns: &'a HashMap<String, usize>,
    fields: &'a csv::StringRecord,
}

/// The section's name, if the line is `prefix` and a name alone.
fn marker<'a>(line: &'a str, prefix: &str) -> Option<&'a str> {
    let word =
        line.trim_matches(|c: char| c.is_whitespace() || c == '"' || SEPARATORS.contains(&c));
    let (start, name) = word.split_at_checked(prefix.len())?;
    let is_name = || {
        name.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    (start.eq_ignore_ascii_case(prefix) && is_name()).then_some(name)
}

impl<'a> DbCsv<'a> {
    pub fn is_in(text: &str) -> bool {
        text.lines().any(|line| marker(line, "START_").is_some())
    }

    pub fn parse(text: &'a str) -> Result<DbCsv<'a>, Mistake> {
        let mut sections = Vec::new();
        // The section that has begun: its name, its line and where its body starts.
        let mut open: Option<(&str, usize, usize)> = None;
        let mut offset = 0;
        for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            match open {
                None => {
                    open = marker(line, "START_").map(|name| (name, number, offset + line.len()))
                }
                Some((name, line_of_start, start)) => {
                    if marker(line, "END_").is_some_and(|ended| ended.eq_ignore_ascii_case(name)) {
                        sections.push(Section {
                            name,
                            line: line_of_start,
                            body: &text[start..offset],
                        });
                        open = None;
                    }
                }
            }
            offset += line.len();
        }
        match open {
            None => Ok(DbCsv { sections }),
            Some((name, line, _)) => Err(Mistake::at(
                line,
                format!("this section has no END_{name}, so the file is cut short; copy it again"),
            )),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.sections
            .iter()
            .any(|section| section.name.eq_ignore_ascii_case(name))
    }

    /// Calls `read` for each row of a section. A section that the file lacks has no rows.
    pub fn read(
        &self,
        name: &str,
        read: impl FnMut(&Row) -> Result<(), String>,
    ) -> Result<(), Mistake> {
        let mut named = self
            .sections
            .iter()
            .filter(|section| section.name.eq_ignore_ascii_case(name));
        let Some(section) = named.next() else {
            return Ok(());
        };
        if let Some(again) = named.next() {
            let problem = format!(
                "{name} already began on line {}; keep one snapshot in a file",
                section.line
            );
            return Err(Mistake::at(again.line, problem));
        }
        section.read(read)
    }
}

impl Section<'_> {
    fn read(&self, mut read: impl FnMut(&Row) -> Result<(), String>) -> Result<(), Mistake> {
        let separator = self
            .body
            .chars()
            .find(|c| SEPARATORS.contains(c))
            .unwrap_or(',');
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(separator as u8)
            .has_headers(false)
            .flexible(true)
            .from_reader(self.body.as_bytes());
        let mut columns = HashMap::new();
        let mut width = 0;
        let mut fields = csv::StringRecord::new();
        while reader
            .read_record(&mut fields)
            .map_err(|error| Mistake::at(self.line, error.to_string()))?
        {
            let line = self.line + reader.position().line() as usize - 1;
            // A spreadsheet pads every row to the widest section's width.
            let padding = fields
                .iter()
                .rev()
                .take_while(|field| field.trim().is_empty())
                .count();
            let filled = fields.len() - padding;
            if filled == 0 {
                continue;
            }
            if width == 0 {
                width = filled;
                columns = fields
                    .iter()
                    .map(|name| name.trim().to_ascii_lowercase())
                    .zip(0..)
                    .collect();
            } else if filled > width || fields.len() < width {
                let problem =
                    format!("this row has {filled} values and its header has {width}; fix the row");
                return Err(Mistake::at(line, problem));
            } else {
                read(&Row {
                    line,
                    columns: &columns,
                    fields: &fields,
                })
                .map_err(|problem| Mistake::at(line, problem))?;
            }
        }
        Ok(())
    }
}

impl Row<'_> {
    /// `None` if the section lacks the column.
    pub fn text(&self, column: &str) -> Option<&str> {
        self.fields
            .get(*self.columns.get(&column.to_ascii_lowercase())?)
    }

    /// A decimal or hex number. `None` if the section lacks the column, or ibdiagnet had no value.
    pub fn number<T: TryFrom<u64>>(&self, column: &str) -> Result<Option<T>, String> {
        let text = self.text(column).unwrap_or_default().trim();
        if ["", "-1", "N/A", "NA", "ERR"]
            .iter()
            .any(|unknown| unknown.eq_ignore_ascii_case(text))
        {
            return Ok(None);
        }
        let parsed = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        match parsed {
            Ok(UNKNOWN) => Ok(None),
            Ok(number) => T::try_from(number).map(Some).map_err(|_| {
                format!("{text} is too large for {column}; use the file as ibdiagnet wrote it")
            }),
            Err(_) => Err(format!(
                "{column} is {text:?}, not a whole number; use the file as ibdiagnet wrote it"
            )),
        }
    }

    /// A number without which the row means nothing.
    pub fn required<T: TryFrom<u64>>(&self, column: &str) -> Result<T, String> {
        self.number(column)?
            .ok_or_else(|| format!("this row has no {column}; use the file as ibdiagnet wrote it"))
    }

    pub fn guid(&self, column: &str) -> Result<Guid, String> {
        self.required(column).map(Guid)
    }

    /// The node's GUID and the port's number, in a section with a row for each port.
    pub fn port(&self) -> Result<(Guid, u8), String> {
        let column = if self.text("PortNumber").is_some() {
            "PortNumber"
        } else {
            "PortNum"
        };
        Ok((self.guid("NodeGUID")?, self.required(column)?))
    }
}

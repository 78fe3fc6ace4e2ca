//! Jobs as CSV, from any scheduler: `job`, `start`, `end` and `hosts`.

use std::collections::{HashMap, HashSet};

use csv::StringRecord;
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned, civil};

use super::{Job, label};
use crate::HostList;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is among so many rows from the top.
const HEADER_ROWS: usize = 20;
/// Over all jobs, a host being counted once for each.
const MOST_HOSTS: usize = 20_000_000;
const LONGEST_ID: usize = 128;
/// What schedulers print for a time or a host list that a job does not have.
const NOTHING: [&str; 9] = [
    "",
    "-",
    "n/a",
    "na",
    "none",
    "null",
    "unknown",
    "running",
    "none assigned",
];
const EXAMPLE: &str = "write it as in 2026-03-01 12:00:00, 2026-03-01T12:00:00Z or 1772366400";

/// The position of each column.
struct Columns {
    id: usize,
    start: usize,
    end: usize,
    hosts: usize,
    raw_id: Option<usize>,
    state: Option<usize>,
    user: Option<usize>,
    name: Option<usize>,
    count: usize,
}

impl Columns {
    /// Those of a file without a header.
    const PLAIN: Columns = Columns {
        id: 0,
        start: 1,
        end: 2,
        hosts: 3,
        raw_id: None,
        state: None,
        user: None,
        name: None,
        count: 4,
    };

    /// The other names are sacct's and squeue's.
    fn of(header: &StringRecord) -> Option<Columns> {
        let plain = |cell: &str| {
            let letters = cell.chars().filter(char::is_ascii_alphanumeric);
            String::from_iter(letters).to_ascii_lowercase()
        };
        let cells = Vec::from_iter(header.iter().map(plain));
        let find = |names: &[&str]| {
            (names.iter()).find_map(|name| cells.iter().position(|cell| cell == name))
        };
        Some(Columns {
            id: find(&["jobid", "job", "id", "jobidraw"])?,
            start: find(&["start", "starttime"])?,
            end: find(&["end", "endtime"])?,
            hosts: find(&["hosts", "nodelist", "hostlist", "nodes", "host"])?,
            raw_id: find(&["rawid", "jobidraw"]),
            state: find(&["state"]),
            user: find(&["user", "username"]),
            name: find(&["name", "jobname"]),
            count: cells.len(),
        })
    }
}

fn records(text: &str, separator: u8) -> csv::StringRecordsIntoIter<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        // sacct separates with | and quotes nothing, so a name may begin with a quote.
        .quoting(separator != b'|' || text.starts_with('"'))
        .from_reader(text.as_bytes())
        .into_records()
}

struct Sheet<'a> {
    separator: u8,
    /// The rows up to and with the header.
    header_rows: usize,
    columns: Columns,
    zone: &'a TimeZone,
}

/// Times without a zone are in `zone`.
pub fn read_sheet(text: &str, zone: &TimeZone) -> Result<Vec<Job>, String> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let text = &text.replace("\r\n", "\n").replace('\r', "\n");
    let sheet = Sheet::find(text, zone).ok_or(
        "it has no header with the columns job, start, end and hosts; add one, and save it as CSV",
    )?;
    let mut jobs = Vec::new();
    for row in records(text, sheet.separator).skip(sheet.header_rows) {
        let row = row.map_err(|error| error.to_string())?;
        let job = sheet.job(&row).map_err(|problem| {
            let at = row
                .position()
                .map_or(0, |position| position.byte() as usize);
            let blank = text[at..].len() - text[at..].trim_start_matches('\n').len();
            let line = text[..at + blank].matches('\n').count() + 1;
            format!("line {line}: {problem}")
        })?;
        jobs.extend(job);
    }
    remove_steps(&mut jobs);
    let hosts = jobs.iter().flat_map(|job| HostList::count(&job.hosts));
    if hosts.sum::<usize>() > MOST_HOSTS {
        return Err(format!(
            "its jobs have more than {MOST_HOSTS} hosts between them; list a shorter time"
        ));
    }
    Ok(join_runs(jobs))
}

/// Some schedulers give a row for each host. Rows of one id and start are one run, with all their hosts.
fn join_runs(rows: Vec<Job>) -> Vec<Job> {
    let mut runs: Vec<Job> = Vec::new();
    let mut positions = HashMap::new();
    for row in rows {
        let at = *positions
            .entry((row.id.clone(), row.start))
            .or_insert(runs.len());
        let Some(run) = runs.get_mut(at) else {
            runs.push(row);
            continue;
        };
        let mut hosts = std::mem::take(&mut run.hosts);
        if hosts != row.hosts {
            hosts.push(',');
            hosts.push_str(&row.hosts);
        }
        *run = Job { hosts, ..row };
    }
    runs
}

/// Without `-X`, sacct also lists each job's steps, as `4711.batch` and `4711.0`.
fn remove_steps(jobs: &mut Vec<Job>) {
    if jobs.iter().any(|job| job.id.contains('.')) {
        let ids: HashSet<String> = jobs.iter().map(|job| job.id.clone()).collect();
        jobs.retain(|job| {
            job.id
                .split_once('.')
                .is_none_or(|(id, _)| !ids.contains(id))
        });
    }
}

impl<'a> Sheet<'a> {
    fn find(text: &str, zone: &'a TimeZone) -> Option<Sheet<'a>> {
        let sheet = |separator: u8, header_rows: usize, columns: Columns| Sheet {
            separator,
            header_rows,
            columns,
            zone,
        };
        let top = |separator: u8| records(text, separator).map_while(Result::ok);
        let with_header = SEPARATORS.into_iter().find_map(|separator| {
            (1..=HEADER_ROWS)
                .zip(top(separator))
                .find_map(|(rows, row)| Some(sheet(separator, rows, Columns::of(&row)?)))
        });
        with_header.or_else(|| {
            SEPARATORS.into_iter().find_map(|separator| {
                let first = top(separator).next().filter(|row| row.len() >= 4)?;
                let plain = sheet(separator, 0, Columns::PLAIN);
                plain.time(&first[1]).is_ok().then_some(plain)
            })
        })
    }

    /// The cells of a row, one for each column. A host list or a name that has the separator in it, and no
    /// quotes, is put together again.
    fn cells(&self, row: &StringRecord) -> Result<Vec<String>, String> {
        let Columns {
            hosts, name, count, ..
        } = self.columns;
        let mut cells = Vec::from_iter(row.iter().map(str::to_owned));
        if cells.len() > count {
            let split = match name {
                Some(name) if self.separator != b',' => name,
                None => hosts,
                Some(_) => {
                    let problem =
                        "it has more cells than the header; put its hosts and its name in quotes";
                    return Err(problem.to_owned());
                }
            };
            let separator = char::from(self.separator).to_string();
            let parts = Vec::from_iter(cells.drain(split..=split + cells.len() - count));
            let joined = parts.join(&separator);
            cells.insert(split, joined.trim_end_matches(&separator).to_owned());
        }
        for cell in &mut cells {
            // A space after the separator leaves the quotes on.
            *cell = cell
                .trim()
                .trim_start_matches('=')
                .trim_matches('"')
                .trim()
                .to_owned();
        }
        Ok(cells)
    }

    /// `None` for an empty row, a comment, a repeated header and a job that never had hosts.
    fn job(&self, row: &StringRecord) -> Result<Option<Job>, String> {
        let is_empty = row.iter().all(|cell| cell.trim().is_empty());
        if is_empty || row[0].trim_start().starts_with('#') {
            return Ok(None);
        }
        let columns = &self.columns;
        let cells = self.cells(row)?;
        let needed = [columns.id, columns.start, columns.hosts];
        if needed.iter().any(|&column| column >= cells.len()) {
            return Err(format!(
                "it has {} of the {} columns; fill it in or remove it",
                cells.len(),
                columns.count
            ));
        }
        let cell = |column: usize| cells.get(column).map_or("", String::as_str);
        let start = match self.time(cell(columns.start)) {
            Err(_) if Columns::of(row).is_some() => return Ok(None),
            start => start?,
        };
        let hosts = cell(columns.hosts);
        let Some(start) = start.filter(|_| !is_nothing(hosts)) else {
            return Ok(None);
        };
        let id = cell(columns.id).trim_start_matches('\'');
        if id.is_empty() || id.len() > LONGEST_ID {
            return Err(format!("a job needs an id of 1 to {LONGEST_ID} bytes"));
        }
        let end = self.time(cell(columns.end))?;
        if end.is_some_and(|end| end < start) {
            return Err(format!("the job {id:?} ends before it starts"));
        }
        if hosts.contains('\n') && hosts.contains(':') {
            return Err("a quote is not closed, and takes in the lines below".to_owned());
        }
        if hosts.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!(
                "its hosts are {hosts:?}; give their names, not their number"
            ));
        }
        HostList::count(hosts)?;
        let optional = |column: Option<usize>| label(cell(column?));
        Ok(Some(Job {
            id: id.to_owned(),
            start,
            end,
            hosts: hosts.to_owned(),
            end_is_estimate: false,
            raw_id: optional(columns.raw_id).filter(|raw_id| raw_id != id),
            state: optional(columns.state),
            user: optional(columns.user),
            name: optional(columns.name),
        }))
    }

    fn time(&self, text: &str) -> Result<Option<Timestamp>, String> {
        let text = text.trim();
        if is_nothing(text) {
            return Ok(None);
        }
        let time = match unix_time(text).or_else(|| zoned_time(text)) {
            Some(time) => time,
            None => {
                (self.zone.to_timestamp(local_time(text)?)).map_err(|error| error.to_string())?
            }
        };
        // The store keeps microseconds.
        Ok(Timestamp::from_microsecond(time.as_microsecond()).ok())
    }
}

fn is_nothing(text: &str) -> bool {
    NOTHING.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Seconds since 1970, of this century. A smaller number is more likely a spreadsheet's count of days.
fn unix_time(text: &str) -> Option<Timestamp> {
    let seconds = text.trim_start_matches('@');
    let whole = seconds.split('.').next()?;
    if whole.len() != 10 || !whole.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Timestamp::from_duration(format!("{seconds}s").parse().ok()?).ok()
}

fn zoned_time(text: &str) -> Option<Timestamp> {
    let in_utc = || format!("{}Z", text.strip_suffix(" UTC")?).parse().ok();
    (text.parse().ok())
        .or_else(|| text.parse::<Zoned>().ok().map(Into::into))
        .or_else(in_utc)
}

fn local_time(text: &str) -> Result<civil::DateTime, String> {
    let is_dated_only = !text.contains(':');
    if let Some(time) = text.parse().ok().filter(|_| !is_dated_only) {
        return Ok(time);
    }
    let read = |date: &str| {
        ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
            .into_iter()
            .find_map(|time| civil::DateTime::strptime(format!("{date} {time}"), text).ok())
            .filter(|time| time.year() >= 1970)
    };
    let plain = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%d %b %Y",
        "%d-%b-%Y",
        "%b %d, %Y",
    ];
    if let Some(time) = plain.into_iter().find_map(read) {
        return Ok(time);
    }
    match (read("%m/%d/%Y"), read("%d/%m/%Y")) {
        (Some(a), Some(b)) if a != b => Err(format!(
            "{text:?} may have the day or the month first; {EXAMPLE}"
        )),
        (a, b) => a
            .or(b)
            .ok_or_else(|| format!("{text:?} is not a date with a time; {EXAMPLE}")),
    }
}

/// Text that [`read_sheet`] reads back as these jobs, in any zone.
pub fn write_sheet(jobs: &[Job]) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut write = |cells: [&str; 8]| {
        writer
            .write_record(cells)
            .expect("a vector takes any bytes")
    };
    write([
        "start", "job", "end", "hosts", "raw_id", "state", "user", "name",
    ]);
    for job in jobs {
        let end = job.end.map(|end| end.to_string());
        let [end, raw_id, state, user, name] =
            [&end, &job.raw_id, &job.state, &job.user, &job.name]
                .map(|text| text.as_deref().unwrap_or_default());
        let start = job.start.to_string();
        write([&start, &job.id, end, &job.hosts, raw_id, state, user, name]);
    }
    let bytes = writer.into_inner().expect("a vector takes any bytes");
    String::from_utf8(bytes).expect("every cell is text")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<Job>, String> {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let mut jobs = read_sheet(text, &berlin)?;
        Job::as_of(&mut jobs, "2026-03-20T00:00:00Z".parse().unwrap());
        Ok(jobs)
    }

    #[test]
    fn each_way_to_write_the_same_jobs_gives_them() {
        let job = |id: &str, end: Option<&str>, hosts: &str| Job {
            id: id.to_owned(),
            start: "2026-03-14T11:00:00Z".parse().unwrap(),
            end: end.map(|end| end.parse().unwrap()),
            hosts: hosts.to_owned(),
            ..Job::default()
        };
        let expected = [
            job("7", Some("2026-03-14T12:30:00Z"), "cn[1,3],gpu1"),
            job("8_1", None, "cn2"),
        ];
        for text in [
            &write_sheet(&expected),
            "job,start,end,host\n7,1773486000,1773491400,\"cn[1,3]\"\n8_1,1773486000,,cn2\n7,1773486000,1773491400,gpu1",
            "job,start,end,hosts\n7,1773486000,1773491400,cn[1,3],gpu1\n8_1,@1773486000,,cn2",
            "7,2026-03-14 12:00,2026-03-14 13:30,\"cn[1,3],gpu1\"\r\n8_1,2026-03-14T11:00Z,,cn2\r\n",
            "Jobs of March\n\nHosts;Job ID;Start Time;END\ncn[1,3],gpu1;7;14.03.2026 12:00;14.03.2026 13:30\n;;;\ncn2;8_1;3/14/2026 12:00 PM;\n",
            "JobID|Start|End|NodeList\n7|2026-03-14T12:00:00|2026-03-14T13:30:00|cn[1,3],gpu1\n\
             7.batch|2026-03-14T12:00:00|2026-03-14T13:30:00|cn1\n9|None|Unknown|None assigned\n\
             8_1|2026-03-14T12:00:00|2027-01-01T00:00:00|cn2\n",
        ] {
            assert_eq!(read(text).as_deref(), Ok(&expected[..]), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (row, problem) in [
            ("7,3/4/2026 12:00,,cn1", "the day or the month first"),
            ("7,46095.5,,cn1", "is not a date with a time"),
            ("7,2026-03-14,,cn1", "is not a date with a time"),
            ("7,1773486000,1773485000,cn1", "ends before it starts"),
            ("7,1773486000,,cn[1-", "without a ]"),
            ("7,1773486000,,64", "not their number"),
            (",1773486000,,cn1", "needs an id"),
            ("7,1773486000", "2 of the 4 columns"),
        ] {
            let error = read(&format!("job,start,end,hosts\n\n{row}\n")).unwrap_err();
            assert!(
                error.starts_with("line 3: ") && error.contains(problem),
                "{error}"
            );
        }
        let huge = "7,1773486000,,cn[1-99999]\n".repeat(201);
        assert!(read(&huge).unwrap_err().contains("hosts between them"));
        assert!(read("a,b\n1,2\n").unwrap_err().contains("no header"));
    }
}

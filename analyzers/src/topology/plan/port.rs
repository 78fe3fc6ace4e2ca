//! A port as plans write it.

use model::Node;

use crate::topology::names::runs;
use crate::topology::panel;

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum WrittenPort {
    Empty,
    /// `21`, `Port 21`, `1/21`, `IB1/11/1` or `sw11p1`.
    Numbers(Vec<u8>),
    /// A port of one chip of a director: `Blade 16_Port 2/20` is port 20 of `L16/U2`.
    OnChip {
        chip: String,
        port: u8,
    },
    /// Anything else names an adapter.
    Device,
}

impl WrittenPort {
    pub fn parse(text: &str) -> WrittenPort {
        if let Ok(number) = text.trim_end_matches(".0").parse() {
            return WrittenPort::Numbers(vec![number]);
        }
        let lower = text.to_ascii_lowercase();
        let all = Vec::from_iter(runs(&lower));
        let numbers = |runs: &[&str]| -> Option<Vec<u8>> {
            runs.iter().map(|run| run.parse().ok()).collect()
        };
        let port = match all[..] {
            [] => Some(WrittenPort::Empty),
            ["blade" | "l", blade, "port" | "u", chip, .., port] if all.len() <= 6 => {
                numbers(&[blade, chip, port]).map(|numbers| WrittenPort::OnChip {
                    chip: format!("L{:02}/U{}", numbers[0], numbers[1]),
                    port: numbers[2],
                })
            }
            ["sw", cage, "p", side] => numbers(&["1", cage, side]).map(WrittenPort::Numbers),
            // `ib0` and `ib1` are a host's interfaces, and not its ports 0 and 1.
            ["ib", _] => None,
            _ => {
                let is_filler = |run: &&&str| ["port", "p", "ib"].contains(run);
                let fillers = all.iter().take_while(is_filler).count();
                let numbers = numbers(&all[fillers..]).filter(|numbers| !numbers.is_empty());
                numbers.map(WrittenPort::Numbers)
            }
        };
        port.unwrap_or(WrittenPort::Device)
    }

    /// The port of `node` that this means, if it has one.
    pub fn on(&self, node: &Node) -> Option<u8> {
        let number = match self {
            WrittenPort::OnChip { port, .. } => *port,
            WrittenPort::Numbers(numbers) => match numbers[..] {
                [number] => number,
                [1, number] if !panel::may_be_split(node) => number,
                [1, cage, side] | [cage, side] if panel::has_cages(node) => {
                    panel::port_in_cage(cage, side)?
                }
                _ => return None,
            },
            WrittenPort::Empty | WrittenPort::Device => return None,
        };
        (1..=node.port_count).contains(&number).then_some(number)
    }
}

/// Whether a spreadsheet has made a date of a label: `3-Jan` of `1/3`, or `1/17/2001` of `1/17/1`.
pub(super) fn is_date(text: &str) -> bool {
    if text.len() < 5 {
        return false;
    }
    let all = Vec::from_iter(runs(text));
    let is_number = |run: &&str| run.starts_with(|c: char| c.is_ascii_digit());
    let is_month = |run: &&str| MONTHS.iter().any(|month| month.eq_ignore_ascii_case(run));
    let is_year = |run: &&str| {
        run.parse()
            .is_ok_and(|year: u32| (1900..2100).contains(&year))
    };
    (2..=6).contains(&all.len())
        && all.iter().all(|run| is_number(run) || is_month(run))
        && all.iter().any(|run| is_month(run) || is_year(run))
}

//! Which columns of a sheet hold what. Headers are compared without letter case, spaces and punctuation.

/// What people call the two ends of a cable.
const SIDES: [&[&str]; 2] = [
    &[
        "a", "start", "source", "src", "from", "local", "near", "left", "1",
    ],
    &[
        "z",
        "b",
        "end",
        "destination",
        "dest",
        "dst",
        "to",
        "remote",
        "peer",
        "far",
        "right",
        "target",
        "neighbor",
        "neighbour",
        "2",
    ],
];
/// What people call a node. Of two such columns for one end, the earlier in this list counts.
const NODES: [&str; 12] = [
    "device",
    "node",
    "host",
    "switch",
    "system",
    "server",
    "leaf",
    "spine",
    "core",
    "equipment",
    "dev",
    "",
];
const NAME_ENDINGS: [&str; 4] = ["name", "", "desc", "description"];
const PORTS: [&str; 10] = [
    "port",
    "portnumber",
    "portnum",
    "portno",
    "portname",
    "portlabel",
    "ibport",
    "interface",
    "portid",
    "termination",
];
const ADAPTERS: [&str; 4] = ["hca", "adapter", "hfi", "nic"];
const RATES: [&str; 7] = [
    "speed",
    "rate",
    "linkspeed",
    "linkrate",
    "datarate",
    "portrate",
    "bandwidth",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Name,
    Guid,
    Adapter,
    Port,
}

/// A header that is about one end.
struct Heading {
    column: usize,
    role: Role,
    side: Option<usize>,
    /// The word of [`NODES`] that it has, as `switch` in `Switch Port`.
    node: &'static str,
    /// Lower for the plainer of two headings with one role.
    rank: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct EndColumns {
    pub name: Option<usize>,
    pub guid: Option<usize>,
    pub adapter: Option<usize>,
    pub port: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Columns {
    pub ends: [EndColumns; 2],
    pub rate: Option<usize>,
    pub lanes: Option<usize>,
    pub origin: Option<usize>,
}

/// The header of the column in which a plan that was merged from several files says where each link is from.
pub(super) const ORIGIN: &str = "plannedin";

impl EndColumns {
    fn slot(&mut self, role: Role) -> &mut Option<usize> {
        match role {
            Role::Name => &mut self.name,
            Role::Guid => &mut self.guid,
            Role::Adapter => &mut self.adapter,
            Role::Port => &mut self.port,
        }
    }
}

fn squeeze(header: &str) -> String {
    let letters = header.chars().filter(|c| c.is_alphanumeric());
    let mut squeezed = String::from_iter(letters).to_lowercase();
    for tier in ["leaf", "spine", "core"] {
        squeezed = squeezed.replace(&format!("{tier}switch"), tier);
    }
    squeezed
        .strip_prefix("fields")
        .unwrap_or(&squeezed)
        .to_owned()
}

/// In NetBox's list of cables, `side_a_name` is the port of `side_a_device`.
fn rename_netbox_ports(headers: &mut [String]) {
    for side in ["sidea", "sideb"] {
        let has = |ending: &str| headers.contains(&format!("{side}{ending}"));
        if has("device")
            && !PORTS.iter().any(|port| has(port))
            && let Some(name) = headers.iter_mut().find(|of| **of == format!("{side}name"))
        {
            *name = format!("{side}port");
        }
    }
}

impl Heading {
    fn parse(column: usize, header: &str) -> Option<Heading> {
        if !header.is_empty()
            && let Some(heading) = Heading::without_side(column, header)
        {
            return Some(heading);
        }
        for (side, words) in SIDES.into_iter().enumerate() {
            for word in words {
                let spellings = [
                    format!("{word}side"),
                    format!("{word}end"),
                    format!("side{word}"),
                    format!("end{word}"),
                    (*word).to_owned(),
                ];
                let rests = spellings
                    .iter()
                    .flat_map(|mark| [header.strip_prefix(mark), header.strip_suffix(mark)]);
                if let Some(heading) = rests
                    .flatten()
                    .find_map(|rest| Heading::without_side(column, rest))
                {
                    let side = Some(side);
                    return Some(Heading { side, ..heading });
                }
            }
        }
        None
    }

    fn without_side(column: usize, header: &str) -> Option<Heading> {
        NODES.into_iter().enumerate().find_map(|(at, node)| {
            let rest = header.strip_prefix(node)?;
            let position = |words: &[&str], word: &str| words.iter().position(|each| *each == word);
            let after_adapter = ADAPTERS.iter().find_map(|word| rest.strip_prefix(word));
            let (role, rank) = if let Some(rank) = position(&NAME_ENDINGS, rest) {
                (Role::Name, rank * NODES.len() + at)
            } else if let Some(rank) = position(&PORTS, after_adapter.unwrap_or(rest)) {
                (Role::Port, rank)
            } else if matches!(after_adapter, Some("" | "name")) {
                (Role::Adapter, 0)
            } else if rest == "guid" {
                (Role::Guid, 0)
            } else {
                return None;
            };
            Some(Heading {
                column,
                role,
                side: None,
                node,
                rank,
            })
        })
    }
}

impl Columns {
    /// `Ok(None)` for a row that is no header, and an error for one that can be read in two ways.
    pub fn find<'h>(row: impl Iterator<Item = &'h str>) -> Result<Option<Columns>, String> {
        let mut headers = Vec::from_iter(row.map(squeeze));
        rename_netbox_ports(&mut headers);
        let headings = headers.iter().enumerate();
        let headings = headings.filter_map(|(column, header)| Heading::parse(column, header));
        let (mut sided, mut others): (Vec<_>, Vec<_>) =
            headings.partition(|heading| heading.side.is_some());

        let mut ends = [EndColumns::default(); 2];
        sided.sort_by_key(|heading| heading.rank);
        for heading in &sided {
            let side = heading.side.unwrap_or_default();
            ends[side].slot(heading.role).get_or_insert(heading.column);
        }
        let is_named = |end: &EndColumns| end.name.or(end.guid).is_some();
        let has_port = |ends: &[EndColumns; 2]| ends.iter().any(|end| end.port.is_some());
        if !ends.iter().all(is_named) || !has_port(&ends) {
            if !others
                .iter()
                .chain(&sided)
                .any(|heading| heading.role == Role::Port)
            {
                return Ok(None);
            }
            // A bare `Description` is the cable's.
            others.retain(|heading| !["desc", "description"].contains(&&*headers[heading.column]));
            assign_by_position(&mut ends, &others)?;
        }
        let is_about_rates = |header: &String| {
            header.contains("speed") || RATES.iter().any(|word| header.starts_with(word))
        };
        let column = |names: &[&str]| headers.iter().position(|header| names.contains(&&**header));
        Ok(
            (ends.iter().all(is_named) && has_port(&ends)).then(|| Columns {
                ends,
                rate: column(&RATES).or(headers.iter().position(is_about_rates)),
                lanes: column(&["lanes", "width", "linkwidth"]),
                origin: column(&[ORIGIN]),
            }),
        )
    }
}

/// Gives the ends the columns that name no side, as in `Switch, Port, Host, Port` or `name, port, peer_name`.
fn assign_by_position(ends: &mut [EndColumns; 2], headings: &[Heading]) -> Result<(), String> {
    let unclear = || {
        "it is not clear which columns belong to which end; call them A-Node, A-Port, Z-Node and Z-Port"
            .to_owned()
    };
    let open = Vec::from_iter((0..2).filter(|&side| ends[side].name.is_none()));
    let mut names = Vec::from_iter(headings.iter().filter(|heading| heading.role == Role::Name));
    // In `name, ..., host, peer_name`, the column that matches the other end's is the plain one.
    if open.len() == 1 && names.iter().any(|name| name.node.is_empty()) {
        names.retain(|name| name.node.is_empty());
    }
    if names.len() > open.len() {
        return Err(unclear());
    }
    if names.len() < open.len() {
        return Ok(());
    }
    for (&side, name) in open.iter().zip(&names) {
        ends[side].name = Some(name.column);
    }
    let ports = headings.iter().filter(|of| of.role == Role::Port).count();
    let has_host = names
        .iter()
        .any(|name| ["host", "server"].contains(&name.node));
    let switch = names
        .iter()
        .position(|name| ["switch", "leaf"].contains(&name.node));
    let only_switch = switch.filter(|_| has_host);
    for heading in headings.iter().filter(|heading| heading.role != Role::Name) {
        let same_node = |name: &&Heading| !name.node.is_empty() && name.node == heading.node;
        let by_word = names.iter().position(same_node);
        // A host has one port to speak of, so a sheet's only port is the switch's.
        let is_only_port = heading.role == Role::Port && ports == 1;
        let by_word = by_word.or(only_switch.filter(|_| is_only_port));
        let before = names.iter().rposition(|name| name.column < heading.column);
        let side = match open[..] {
            [] => usize::from(ends[1].name < Some(heading.column)),
            _ => open[by_word.or(before).unwrap_or(0)],
        };
        if ends[side]
            .slot(heading.role)
            .replace(heading.column)
            .is_some()
        {
            return Err(unclear());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The columns of the first end's name and port, and of the second's.
    fn read(header: &str) -> Result<Option<[Option<usize>; 4]>, String> {
        let columns = Columns::find(header.split(','))?;
        Ok(columns.map(|Columns { ends: [a, z], .. }| [a.name, a.port, z.name, z.port]))
    }

    #[test]
    fn headers_that_people_use() {
        let cases = [
            (
                "#Fields:StartDevice,StartPort,EndDevice,EndPort",
                [0, 1, 2, 3],
            ),
            (
                "rack #,U height,#StartDevice,StartPort,StartDeviceLocation,EndDevice,EndPort",
                [2, 3, 5, 6],
            ),
            (
                "A-Node Name,A-Port,Z-Node Name,Z-Port,Description",
                [0, 1, 2, 3],
            ),
            (
                "Cable,Source Rack,Source,Source Port,Destination,Destination Port",
                [2, 3, 4, 5],
            ),
            ("FROM_DEVICE,TO_DEVICE,FROM_PORT,TO_PORT", [0, 2, 1, 3]),
            ("Device A,Port A,Device B,Port B", [0, 1, 2, 3]),
            (
                "Side A Device,Side A Interface,Side B Device,Side B Interface",
                [0, 1, 2, 3],
            ),
            ("A End,A End Port,B End,B End Port", [0, 1, 2, 3]),
            ("node1,port1,node2,port2", [0, 1, 2, 3]),
            ("Switch,Port,Host,Port", [0, 1, 2, 3]),
            ("Server,NIC Port,Leaf Switch,Leaf Port", [0, 1, 2, 3]),
            (
                "ID,Label,Device A,Termination A,Device B,Termination B",
                [2, 3, 4, 5],
            ),
            (
                "side_a_device,side_a_type,side_a_name,side_b_device,side_b_type,side_b_name",
                [0, 2, 3, 5],
            ),
            ("From,Port,To,Port", [0, 1, 2, 3]),
            ("Leaf,Spine,Leaf Port,Spine Port #", [0, 2, 1, 3]),
            ("Device,Port,Remote Device,Remote Port", [0, 1, 2, 3]),
            (
                "guid,port,lid,name,peer_guid,peer_port,peer_name,host",
                [3, 1, 6, 5],
            ),
        ];
        for (header, columns) in cases {
            assert_eq!(read(header), Ok(Some(columns.map(Some))), "{header}");
        }
        assert_eq!(
            read("Host,HCA,Switch,Port"),
            Ok(Some([Some(0), None, Some(2), Some(3)]))
        );
        assert_eq!(
            read("Switch,Host,Port"),
            Ok(Some([Some(0), Some(2), Some(1), None]))
        );
        for rate in [
            "Link Speed (Gbps)",
            "Port Speed",
            "Data Rate",
            "Rate (Gb/s)",
            "A-Speed",
        ] {
            let columns = Columns::find(["Switch", "Port", "Host", rate].into_iter());
            assert_eq!(columns.unwrap().unwrap().rate, Some(3), "{rate}");
        }
        assert_eq!(read("Cabling of hall A,,,"), Ok(None));
        assert!(read("Host,Switch,Port,Port").is_err());
        assert!(read("Host,Leaf,Port,Spine").is_err());
    }
}

//! Tries the verbs path, and compares its replies with umad's.

use std::collections::HashSet;

use agent::engine::Limits;
use agent::query::{self, Client, Destination};
use agent::service::Config;
use agent::transport::{Endpoint, Transport};
use mad_codec::header::method;
use mad_codec::link::PortState;
use mad_codec::pma::{self, Block, attribute};
use mad_codec::{Counter, Guid, Lid, MAD_BYTES};
use model::{Port, Topology};

use super::Verdict::{self, Failed, Fine, Warning};

/// The devices that are asked, besides one of each model.
const SAMPLE: usize = 32;
/// One silence may be chance.
const TRIES: usize = 3;
const STAY: &str = "use --fabric umad";

/// A port of the first node of each model, and of others from all over the fabric.
fn sample(topology: &Topology) -> Vec<&Port> {
    let is_active = |port: &&Port| port.state == PortState::Active && port.number != 0;
    let nodes = topology.ports().chunk_by(|a, b| a.node == b.node);
    let ports = nodes.filter_map(|ports| ports.iter().find(is_active));
    let step = topology.nodes().len().div_ceil(SAMPLE);
    let mut models = HashSet::new();
    let is_chosen = |(at, port): &(usize, &Port)| {
        let node = &topology.nodes()[port.node as usize];
        models.insert((node.vendor_id, node.device_id)) || at % step == 0
    };
    let chosen = ports.enumerate().filter(is_chosen);
    chosen.map(|(_, port)| port).collect()
}

struct Asker {
    transport: Box<dyn Transport>,
    limits: Limits,
}

impl Asker {
    /// Each try has a new engine, so that none of them falls back to umad.
    fn get(&mut self, (lid, guid): (Lid, Guid), attribute: u16, port: u8) -> Option<pma::Data> {
        let mut request = [0; MAD_BYTES];
        pma::encode_request(&mut request, method::GET, attribute, port);
        (0..TRIES).find_map(|_| {
            let mut client = Client::new(self.transport.as_mut(), self.limits, 0);
            client.introduce(lid, guid);
            let replies = client.pma(Destination { lid, sl: 0 }, &[request]);
            replies.ok()?.pop()
        })
    }
}

enum Comparison {
    Alike,
    OnlyUmad,
    Different,
}

/// The counters that verbs gives must lie between two readings through umad. `None` if umad cannot tell.
fn compare(umad: &mut Asker, verbs: &mut Asker, port: &Port) -> Option<Comparison> {
    let device = (port.lid?, port.port_guid);
    let class = |asker: &mut Asker| asker.get(device, attribute::CLASS_PORT_INFO, 0);
    let expected = class(umad)?;
    let valid = pma::ClassPortInfo::decode(&expected)?.valid(Block::Basic);
    let counters = |asker: &mut Asker| {
        let data = asker.get(device, attribute::COUNTERS, port.number)?;
        let value = |counter| Some(Block::Basic.position(counter)?.field.get(&data));
        Some(Counter::ALL.map(|counter| value(counter).filter(|_| valid.contains(counter))))
    };
    let before = counters(umad)?;
    let Some(found) = class(verbs) else {
        return Some(Comparison::OnlyUmad);
    };
    let between = counters(verbs)?;
    let after = counters(umad)?;
    // A counter that fell was cleared by another tool.
    let is_in_order =
        |at: usize| before[at] > after[at] || (before[at]..=after[at]).contains(&between[at]);
    if found == expected && (0..Counter::COUNT).all(is_in_order) {
        Some(Comparison::Alike)
    } else {
        Some(Comparison::Different)
    }
}

/// `None` on a simulator.
pub(super) fn check(config: &Config, topology: &Topology) -> Option<Verdict> {
    let Endpoint::Host {
        device,
        port,
        verbs: is_in_use,
    } = config.endpoint.clone()
    else {
        return None;
    };
    let open = |verbs: bool| {
        let endpoint = Endpoint::Host {
            device: device.clone(),
            port,
            verbs,
        };
        let limits = Limits {
            attempts: 1,
            ..query::limits(Some(config.sweep.limits.timeout))
        };
        // With the window of `run`, since that decides how much memory must be locked.
        let capacity = Limits {
            window: endpoint.default_window(),
            ..limits
        };
        let (transport, _) = endpoint.open(config.io, &capacity)?;
        Ok::<_, agent::transport::OpenError>(Asker { transport, limits })
    };
    let (mut umad, mut verbs) = match open(false).and_then(|umad| Ok((umad, open(true)?))) {
        Ok(both) => both,
        Err(error) if is_in_use => return Some(Verdict::of_error(error, STAY)),
        Err(error) => return Some(Fine(format!("not in use, and not available: {error}"))),
    };
    let mut asked = 0;
    let mut only_umad = 0;
    for port in sample(topology) {
        match compare(&mut umad, &mut verbs, port) {
            None => continue,
            Some(Comparison::Alike) => {}
            Some(Comparison::OnlyUmad) => only_umad += 1,
            Some(Comparison::Different) => {
                let guid = topology.nodes()[port.node as usize].guid;
                let found = format!("node {guid} answers verbs and umad differently");
                return Some(match is_in_use {
                    true => Failed(found, STAY.to_owned()),
                    false => Fine(format!("{found}; stay on umad")),
                });
            }
        }
        asked += 1;
    }
    let found = match (asked, only_umad) {
        (0, _) => "no device answers umad, so nothing could be compared".to_owned(),
        (_, 0) => format!("all {asked} devices that were asked answer as they do through umad"),
        _ => format!("{only_umad} of {asked} devices that were asked answer only through umad"),
    };
    Some(match (asked > 0 && only_umad == 0, is_in_use) {
        (true, true) => Fine(found),
        (true, false) => Fine(format!("{found}; you can switch to --fabric verbs")),
        (false, true) => Warning(found, STAY.to_owned()),
        (false, false) => Fine(format!("{found}; stay on umad")),
    })
}

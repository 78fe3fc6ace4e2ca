//! What the fabric answers.

use std::collections::HashSet;
use std::time::Duration;

use agent::discovery::Labels;
use agent::engine::Failure;
use agent::phy::Scope;
use agent::query::{self, Client, Destination};
use agent::service::Config;
use agent::sweep::{Link, Sweeper};
use agent::transport::Transport;
use mad_codec::link::{PortState, Technology};
use mad_codec::{NodeType, header, opa, pma};
use model::{Groups, Ledger, Port, Topology};

use super::Verdict::{self, Failed, Fine, Warning};
use super::{Checks, outputs, phy, verbs};

/// So many groups are named in one line.
const NAMED_GROUPS: usize = 5;
/// The nodes whose PMA is tried, since any one may be at fault itself.
const PMA_TRIES: usize = 3;
/// In the second capability mask of a PMA.
const PM_KEY: u32 = 1;

/// Discovers the fabric as `run` does at its start, and asks a node for counters.
pub(super) fn check(transport: &mut dyn Transport, config: &Config) -> Checks {
    let mut sweeper = Sweeper::new(
        transport,
        // The trial of link quality sweeps, and must not clear anything itself.
        agent::sweep::Settings {
            clear_saturating: false,
            ..config.sweep.clone()
        },
        // Without the virtual fabrics, for which every port's tables would be read.
        Labels {
            names: config.labels.names.clone(),
            ..Labels::default()
        },
        Ledger::default(),
    );
    match sweeper.discover(&mut Link {
        transport,
        go_on: &mut |_| true,
    }) {
        Ok(topology) => {
            let mut client = Client::new(
                transport,
                query::limits(Some(config.sweep.limits.timeout)),
                0,
            );
            for port in topology.ports() {
                if let Some(lid) = port.lid {
                    client.introduce(lid, port.port_guid);
                }
            }
            let pma = match counters(&mut client, &topology) {
                answers @ Fine(_) => pm_key(&mut client, &topology).unwrap_or(answers),
                failed => failed,
            };
            let discovery = match sweeper.discovery().links_too_far_away() {
                0 => discovered(&topology),
                links => Warning(
                    format!("{links} link(s) lead further than a directed route can reach"),
                    "run the agent nearer to the middle of the fabric, or use --discover sa"
                        .to_owned(),
                ),
            };
            let mut checks = vec![("discovery", discovery), ("pma", pma)];
            checks.extend(verbs::check(config, &topology).map(|verdict| ("verbs", verdict)));
            let load = store::Load {
                ports: topology.len(),
                lanes: if config.sweep.vl_counters {
                    sweeper.discovery().virtual_lanes()
                } else {
                    0
                },
                period: Duration::from_nanos(config.sweep.interval),
            };
            checks.extend(groups(config, &topology).map(|verdict| ("groups", verdict)));
            checks.extend(outputs::growth(config, load).map(|verdict| ("growth", verdict)));
            checks.extend(link_quality(&mut sweeper, transport, config));
            checks
        }
        Err(error) => vec![(
            "discovery",
            Verdict::of_error(error, "see the kernel's log"),
        )],
    }
}

fn link_quality(sweeper: &mut Sweeper, transport: &mut dyn Transport, config: &Config) -> Checks {
    if config.phy.scope == Scope::Off {
        return Checks::new();
    }
    if transport.port().technology == Technology::OmniPath {
        return vec![("phy", Fine("nothing is read on Omni-Path".to_owned()))];
    }
    let link = &mut Link {
        transport,
        go_on: &mut |_| true,
    };
    match phy::check(sweeper, link, config) {
        Ok(verdicts) => verdicts
            .into_iter()
            .map(|verdict| ("phy", verdict))
            .collect(),
        Err(error) => vec![("phy", Verdict::of_error(error, "see the kernel's log"))],
    }
}

/// Whether each of the user's groups has a port. `None` if there are none.
fn groups(config: &Config, topology: &Topology) -> Option<Verdict> {
    let definitions = &config.labels.definitions;
    let count = Some(definitions.group_count()).filter(|&count| count > 0)?;
    let groups = definitions.groups(topology);
    let own = &groups.list()[Groups::STANDARD.len()..][..count];
    let empty = own.iter().filter(|group| group.members.is_empty());
    let mut names = Vec::from_iter(empty.map(|group| format!("{:?}", group.name)));
    let found = format!("{} of {count} group(s) match no port", names.len());
    if names.is_empty() {
        return Some(Fine(format!("each of {count} group(s) matches a port")));
    }
    if names.len() > NAMED_GROUPS {
        names.truncate(NAMED_GROUPS);
        names.push("and more".to_owned());
    }
    Some(Warning(
        format!("{found}: {}", names.join(", ")),
        "compare their selectors with the names that `madsweep discover` prints".to_owned(),
    ))
}

fn discovered(topology: &Topology) -> Verdict {
    let remedy = "give the M_Keys with --m-key or --opensm-cache, or where SMPs are blocked use --discover sa";
    match (
        topology.nodes().len(),
        topology
            .ports()
            .iter()
            .filter(|port| port.leads_to_a_stranger())
            .count(),
    ) {
        (nodes, 0) => Fine(format!("found {nodes} nodes")),
        (1, _) => Failed(
            "the nearest node does not answer".to_owned(),
            remedy.to_owned(),
        ),
        (nodes, links) => Warning(
            format!("found {nodes} nodes, and {links} link(s) to others that do not answer"),
            format!("unless those hang, {remedy}"),
        ),
    }
}

fn counters(client: &mut Client<'_>, topology: &Topology) -> Verdict {
    let mut verdict = Failed(
        "no port has a LID".to_owned(),
        "start a subnet manager".to_owned(),
    );
    let nodes = topology
        .ports()
        .chunk_by(|a, b| a.node == b.node)
        .filter_map(<[Port]>::last);
    for (port, lid) in nodes
        .filter_map(|port| Some((port, port.lid?)))
        .take(PMA_TRIES)
    {
        let to = Destination { lid, sl: 0 };
        let mut request = [0; mad_codec::MAD_BYTES];
        let answer = if client.technology() == Technology::OmniPath {
            let ports = [port.number].into_iter().collect();
            opa::pma::Get {
                block: opa::pma::Block::Data,
                ports,
                vl_mask: 0,
            }
            .encode(&mut request);
            client.omni_path_pma(to, request).map(drop)
        } else {
            pma::encode_request(
                &mut request,
                header::method::GET,
                pma::attribute::CLASS_PORT_INFO,
                0,
            );
            client.pma(to, &[request]).map(drop)
        };
        match answer {
            Ok(()) => return Fine(format!("the PMA at LID {lid} answers")),
            Err(error) => verdict = Verdict::of_error(error, "check the port's P_Keys"),
        }
    }
    verdict
}

/// A failure if a model of device advertises PM_Key and gives no counters. One node of each is asked.
fn pm_key(client: &mut Client<'_>, topology: &Topology) -> Option<Verdict> {
    if client.technology() == Technology::OmniPath {
        return None;
    }
    let mut models = HashSet::new();
    for (row, port) in topology.ports().iter().enumerate() {
        let node = topology.node_of(row);
        let Some(lid) = port
            .lid
            .filter(|_| port.state == PortState::Active && port.number != 0)
        else {
            continue;
        };
        if !models.insert((
            node.vendor_id,
            node.device_id,
            node.kind == NodeType::Switch,
        )) {
            continue;
        }
        let mut ask = |attribute: u16, number: u8| {
            let mut request = [0; mad_codec::MAD_BYTES];
            pma::encode_request(&mut request, header::method::GET, attribute, number);
            client.pma(Destination { lid, sl: 0 }, &[request])
        };
        let class = ask(pma::attribute::CLASS_PORT_INFO, 0).ok();
        let class = class.and_then(|replies| pma::ClassPortInfo::decode(replies.first()?));
        if class.is_some_and(|class| class.capabilities2 & PM_KEY != 0)
            && let Err(query::Error::Failed {
                failure: Failure::Silence,
                ..
            }) = ask(pma::attribute::COUNTERS, port.number)
        {
            return Some(Failed(
                format!(
                    "the PMA at LID {lid} advertises PM_Key and gives no counters, so that is the likely cause"
                ),
                "madsweep cannot send a PM_Key; turn that protection off in the subnet manager"
                    .to_owned(),
            ));
        }
    }
    None
}

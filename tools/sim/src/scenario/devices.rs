//! The scenario file's `[[devices]]` tables.

use mad_codec::link::{Rate, Speed, Technology};
use mad_codec::pma::Block;
use mad_codec::{CounterSet, NodeType};
use serde::Deserialize;
use toml::Spanned;

use super::Scenario;
use super::values::{Flaw, NodeName, Share, Within, counter, find};
use crate::Refusal;
use crate::hardware::{Cable, Fec};
use crate::model::{Generation, MELLANOX, Planes, PortSelect, Product};
use crate::random::fraction;
use crate::topology::NodeId;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DevicesTable {
    nodes: Option<Vec<NodeName>>,
    #[serde(rename = "type")]
    node_type: Option<Spanned<String>>,
    share: Option<Share>,
    model: Option<Spanned<Product>>,
    generation: Option<Generation>,
    lacking: Option<Refusal>,
    unmirrored: Option<Vec<Spanned<String>>>,
    port_select: Option<PortSelect>,
    planes: Option<Planes>,
    pm_key: Option<bool>,
    vendor_id: Option<Within<0, 0xff_ffff>>,
    device_id: Option<Within<0, 0xffff>>,
    half_rate: Option<Spanned<HalfRate>>,
    firmware: Option<Spanned<String>>,
    psid: Option<String>,
    registers: Option<bool>,
    microwatts: Option<bool>,
    clears_on_read: Option<bool>,
    cable: Option<Cable>,
    fec: Option<Fec>,
}

/// The rate at which an HDR100 or NDR200 adapter runs, and the one that it advertises.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct HalfRate {
    active: Rate,
    advertised: Rate,
}

impl TryFrom<String> for HalfRate {
    type Error = &'static str;

    fn try_from(text: String) -> Result<HalfRate, Self::Error> {
        const ADVICE: &str =
            "write \"2xHDR\" or \"4xEDR\" for HDR100, or \"2xNDR\" or \"4xHDR\" for NDR200";
        let active: Rate = text.parse().map_err(|_| ADVICE)?;
        let speed = match (active.lanes, active.speed) {
            (2, Speed::Hdr) | (4, Speed::Edr) => Speed::Hdr,
            (2, Speed::Ndr) | (4, Speed::Hdr) => Speed::Ndr,
            _ => return Err(ADVICE),
        };
        Ok(HalfRate {
            active,
            advertised: Rate { lanes: 4, speed },
        })
    }
}

impl DevicesTable {
    /// `rule` keeps the shares of different tables independent.
    pub(super) fn apply(self, scenario: &mut Scenario, rule: u64) -> Result<(), Flaw> {
        self.check(scenario.technology())?;
        let unmirrored = self.unmirrored.as_deref().map(unmirrored).transpose()?;
        let version = |text: &Spanned<String>| {
            text.get_ref()
                .parse()
                .map_err(|problem| Flaw(text.span(), problem))
        };
        let firmware = self.firmware.as_ref().map(version).transpose()?;
        for id in self.covered_nodes(scenario, rule)? {
            let node = &mut scenario.topology.nodes[id];
            let model = &mut scenario.models[id];
            if let Some(product) = self.model.as_ref().map(Spanned::get_ref) {
                node.vendor_id = MELLANOX;
                node.device_id = product.device_id();
                model.profile = product.profile();
            }
            if let Some(generation) = self.generation {
                model.profile = generation.profile();
            }
            node.vendor_id = self.vendor_id.map_or(node.vendor_id, |id| id.0);
            node.device_id = self.device_id.map_or(node.device_id, |id| id.0 as u16);
            model.profile.unmirrored = unmirrored.unwrap_or(model.profile.unmirrored);
            model.lacking = self.lacking.unwrap_or(model.lacking);
            model.port_select = self.port_select.unwrap_or(model.port_select);
            model.planes = self.planes.unwrap_or(model.planes);
            model.pm_key = self.pm_key.unwrap_or(model.pm_key);
            let traits = scenario.hardware.traits.entry(id).or_default();
            traits.firmware = firmware.or(traits.firmware);
            traits.psid = self.psid.clone().or(traits.psid.take());
            traits.has_registers = self.registers.or(traits.has_registers);
            traits.has_microwatts = self.microwatts.or(traits.has_microwatts);
            traits.clears_on_read = self.clears_on_read.unwrap_or(traits.clears_on_read);
            traits.cable = self.cable.or(traits.cable);
            traits.fec = self.fec.or(traits.fec);
            if let Some(half_rate) = &self.half_rate {
                half_rate.get_ref().apply(scenario, id);
            }
        }
        Ok(())
    }

    fn check(&self, technology: Technology) -> Result<(), Flaw> {
        let model_span = self.model.as_ref().map(Spanned::span);
        if let Some(span) = model_span.clone()
            && self.generation.is_some()
        {
            return Err(Flaw(
                span,
                "`model` and `generation` both choose the counters; remove one".into(),
            ));
        }
        if let Some(span) = model_span.or(self.half_rate.as_ref().map(Spanned::span))
            && technology == Technology::OmniPath
        {
            return Err(Flaw(
                span,
                "this describes an InfiniBand device; remove it on Omni-Path".into(),
            ));
        }
        Ok(())
    }

    /// The only type of node that the table's keys fit, if there is one.
    fn fitting_type(&self) -> Result<Option<NodeType>, Flaw> {
        let of_model = self.model.as_ref().map(|model| model.get_ref().node_type());
        match &self.half_rate {
            Some(rate) if of_model == Some(NodeType::Switch) => Err(Flaw(
                rate.span(),
                "`half_rate` is for adapters; give it a table of its own".into(),
            )),
            Some(_) => Ok(Some(NodeType::Adapter)),
            None => Ok(of_model),
        }
    }

    fn covered_nodes(&self, scenario: &Scenario, rule: u64) -> Result<Vec<NodeId>, Flaw> {
        let topology = &scenario.topology;
        let fitting_type = self.fitting_type()?;
        let check_fits = |node_type: NodeType, span| match fitting_type {
            Some(fitting) if fitting != node_type => {
                let problem = format!(
                    "this table fits only the type {}; choose such nodes",
                    fitting.name()
                );
                Err(Flaw(span, problem))
            }
            _ => Ok(()),
        };

        let mut wanted_type = fitting_type;
        if let Some(name) = &self.node_type {
            let node_type = NodeType::from_name(name.get_ref()).ok_or_else(|| {
                Flaw(
                    name.span(),
                    "the type must be switch, adapter or router".into(),
                )
            })?;
            check_fits(node_type, name.span())?;
            wanted_type = Some(node_type);
        }

        let mut nodes = Vec::new();
        match &self.nodes {
            None => nodes.extend(topology.node_ids()),
            Some(names) => {
                for name in names {
                    let node = find(topology, name)?;
                    check_fits(topology.nodes[node].node_type, name.span())?;
                    nodes.push(node);
                }
            }
        }
        nodes.retain(|&node| {
            let is_drawn =
                |share: Share| fraction(scenario.seed ^ rule << 48, node.0.into()) < share.0;
            wanted_type.is_none_or(|wanted| topology.nodes[node].node_type == wanted)
                && self.share.is_none_or(is_drawn)
        });
        Ok(nodes)
    }
}

impl HalfRate {
    /// Both ends of each of the adapter's links advertise the full rate.
    fn apply(self, scenario: &mut Scenario, adapter: NodeId) {
        let topology = &mut scenario.topology;
        for port in topology.nodes[adapter].external_ports() {
            let Some(peer) = topology.ports[port].peer else {
                continue;
            };
            for end in [port, peer] {
                topology.ports[end].rate = self.active;
                topology.ports[end].enabled = Some(self.advertised);
            }
        }
    }
}

fn unmirrored(names: &[Spanned<String>]) -> Result<CounterSet, Flaw> {
    let mut counters = CounterSet::NONE;
    for name in names {
        let counter = counter(name, Technology::InfiniBand)?;
        if Block::Basic.position(counter).is_none() {
            return Err(Flaw(
                name.span(),
                "PortCounters does not have this counter; remove it".into(),
            ));
        }
        counters.insert(counter);
    }
    Ok(counters)
}

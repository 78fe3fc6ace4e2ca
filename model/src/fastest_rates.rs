//! Telling an adapter that is built for half rate from a link that has lost half of its rate.
//!
//! An HDR100 or NDR200 adapter enables four lanes and the faster speed, but runs only one of the two at a
//! time. Nothing in PortInfo says so. The only evidence is how fast adapters of its model have run.

use std::collections::HashMap;

use mad_codec::NodeType;
use mad_codec::link::{Rate, Speed};

use crate::{Node, Port, Topology};

/// The highest rate seen on each model of adapter, by vendor and device id.
#[derive(Clone, Debug, Default)]
pub struct FastestRates(HashMap<(u32, u16), Rate>);

impl FastestRates {
    /// Takes over what an earlier run had seen.
    pub fn remember(&mut self, topology: &Topology) {
        for port in topology.ports() {
            let node = &topology.nodes()[port.node as usize];
            self.note(
                node,
                if port.best_rate_seen {
                    port.best_rate
                } else {
                    port.rate
                },
            );
        }
    }

    /// Notes the rates of `ports`, and lowers `best_rate` at both ends of each half-rate adapter's link.
    /// A port's peer is a position in `ports`.
    pub fn apply(&mut self, nodes: &[Node], ports: &mut [Port]) {
        for port in ports.iter() {
            self.note(&nodes[port.node as usize], port.rate);
        }
        for at in 0..ports.len() {
            let port = ports[at];
            let fastest = model(&nodes[port.node as usize]).and_then(|model| self.0.get(&model));
            let (Some(&fastest), Some(rate), Some(best)) = (fastest, port.rate, port.best_rate)
            else {
                continue;
            };
            let has_half_rate_models =
                best.lanes == 4 && matches!(best.speed, Speed::Hdr | Speed::Ndr);
            if has_half_rate_models && 2 * fastest.bytes_per_second() == best.bytes_per_second() {
                // Two lanes at the faster speed are as good as four at the slower.
                let is_at_best = rate.bytes_per_second() == fastest.bytes_per_second();
                let best_rate = Some(if is_at_best { rate } else { fastest });
                ports[at].best_rate = best_rate;
                if let Some(peer) = port.peer {
                    ports[peer as usize].best_rate = best_rate;
                }
            }
            let is_seen = |best: Rate| best.bytes_per_second() <= fastest.bytes_per_second();
            ports[at].best_rate_seen = ports[at].best_rate.is_some_and(is_seen);
        }
    }

    fn note(&mut self, node: &Node, rate: Option<Rate>) {
        let (Some(model), Some(rate)) = (model(node), rate) else {
            return;
        };
        let fastest = self.0.entry(model).or_insert(rate);
        if rate.bytes_per_second() > fastest.bytes_per_second() {
            *fastest = rate;
        }
    }
}

fn model(node: &Node) -> Option<(u32, u16)> {
    (node.kind == NodeType::Adapter).then_some((node.vendor_id, node.device_id))
}

//! The scenario file's `[[flow]]` tables.

use std::ops::Range;
use std::time::Duration;

use mad_codec::{Guid, NodeType};
use serde::Deserialize;
use toml::Spanned;

use super::Scenario;
use super::values::{Flaw, NodeName, Share, Time, Within, find, until_after};
use crate::random::hash;
use crate::{Fault, Flow};

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Pattern {
    #[default]
    Pair,
    Incast,
    Permutation,
    Uniform,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FlowTable {
    #[serde(default)]
    pattern: Pattern,
    level: Share,
    from: Option<NodeName>,
    to: Option<NodeName>,
    hosts: Option<Vec<NodeName>>,
    count: Option<Spanned<Within<1, 49_151>>>,
    at: Option<Time>,
    until: Option<Spanned<Time>>,
}

/// How many others a host sends to in the uniform pattern.
const UNIFORM_PEERS: usize = 8;

impl FlowTable {
    /// The faults that start and stop the table's flows.
    pub(super) fn resolve(
        self,
        scenario: &Scenario,
        job: u32,
        span: Range<usize>,
    ) -> Result<Vec<(Duration, Fault)>, Flaw> {
        let mut random = fastrand::Rng::with_seed(hash(scenario.seed, job.into()));
        let level = self.level.0;
        let host = |name: &Option<NodeName>| {
            name.as_ref()
                .map(|name| adapter(scenario, name))
                .transpose()
        };
        let has_group = self.hosts.is_some() || self.count.is_some();
        let flows: Vec<Flow> = match (self.pattern, host(&self.from)?, host(&self.to)?) {
            (Pattern::Pair, Some(from), Some(to)) if from != to && !has_group => {
                vec![Flow { from, to, level }]
            }
            (Pattern::Incast, None, Some(to)) => {
                let senders = self.group(scenario, Some(to), &mut random)?;
                senders
                    .into_iter()
                    .map(|from| Flow { from, to, level })
                    .collect()
            }
            (Pattern::Permutation | Pattern::Uniform, None, None) => {
                let ring = self.group(scenario, None, &mut random)?;
                let most = if self.pattern == Pattern::Uniform {
                    UNIFORM_PEERS
                } else {
                    1
                };
                let peers = most.min(ring.len().saturating_sub(1));
                // Each host sends to the next few in a shuffled ring, and so receives what it sends.
                let pairs =
                    (1..=peers).flat_map(|step| ring.iter().zip(ring.iter().cycle().skip(step)));
                pairs
                    .map(|(&from, &to)| Flow {
                        from,
                        to,
                        level: level / peers as f64,
                    })
                    .collect()
            }
            (pattern, ..) => return Err(Flaw(span, pattern.usage().into())),
        };
        if flows.is_empty() {
            return Err(Flaw(
                span,
                "there are too few hosts for a flow; give at least two".into(),
            ));
        }
        let at = self.at.map_or(Duration::ZERO, |time| time.0);
        let until = self.until.map(|until| until_after(at, until)).transpose()?;
        let stop = until.map(|until| (until, Fault::StopFlows { job }));
        Ok([(at, Fault::StartFlows { job, flows })]
            .into_iter()
            .chain(stop)
            .collect())
    }

    /// The hosts that take part, shuffled.
    fn group(
        &self,
        scenario: &Scenario,
        except: Option<Guid>,
        random: &mut fastrand::Rng,
    ) -> Result<Vec<Guid>, Flaw> {
        let adapters = scenario
            .topology
            .nodes
            .iter()
            .filter(|node| node.node_type == NodeType::Adapter);
        let mut hosts: Vec<Guid> = match &self.hosts {
            Some(names) => names
                .iter()
                .map(|name| adapter(scenario, name))
                .collect::<Result<_, _>>()?,
            None => adapters.map(|node| node.guid).collect(),
        };
        hosts.sort();
        hosts.dedup();
        hosts.retain(|&host| Some(host) != except);
        random.shuffle(&mut hosts);
        if let Some(count) = &self.count {
            if count.get_ref().0 as usize > hosts.len() {
                let problem = format!("only {} hosts can take part; lower `count`", hosts.len());
                return Err(Flaw(count.span(), problem));
            }
            hosts.truncate(count.get_ref().0 as usize);
        }
        Ok(hosts)
    }
}

impl Pattern {
    fn usage(self) -> &'static str {
        match self {
            Pattern::Pair => {
                "a flow without a `pattern` takes two hosts as `from` and `to`, and no others"
            }
            Pattern::Incast => "an incast takes `to` and no `from`; name its senders in `hosts`",
            _ => "this pattern takes no `from` or `to`; name those that take part in `hosts`",
        }
    }
}

pub(super) fn adapter(scenario: &Scenario, name: &NodeName) -> Result<Guid, Flaw> {
    let node = &scenario.topology.nodes[find(&scenario.topology, name)?];
    match node.node_type {
        NodeType::Adapter => Ok(node.guid),
        other => Err(Flaw(
            name.span(),
            format!("{:?} is a {}; name an adapter", node.name, other.name()),
        )),
    }
}

//! One topology's faults against one plan, as the reports of findings.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use model::{PortKey, Topology};

use crate::diagnose::layout::Layout;
use crate::diagnose::{End, Kind, Measure, Report};
use crate::host_name::{self, host_of, is_factory_name, without_domain};
use crate::topology::plan::{Comparison, Plan};
use crate::topology::{self, Fault};

pub(super) struct LinkFault {
    /// Its ends are those that the topology has, with the one that the link goes by first.
    pub report: Report,
    /// The planned ends that the topology lacks.
    pub absent: Vec<topology::End>,
    /// The topology has this very link, whether up or down.
    pub was_seen: bool,
}

impl LinkFault {
    pub fn keys(&self) -> impl Iterator<Item = PortKey> {
        let ends = self.report.end.iter().chain(&self.report.peer);
        ends.map(|end| end.key)
    }
}

pub(super) struct Checked {
    plan: Arc<Plan>,
    topology: Arc<Topology>,
    /// Without its faults.
    pub comparison: Comparison,
    faults: HashMap<Kind, Vec<LinkFault>>,
    /// The names of the nodes that have a planned link.
    names: OnceCell<HashSet<String>>,
}

impl Checked {
    pub fn new(plan: &Arc<Plan>, layout: &Layout) -> Checked {
        let mut comparison = plan.compare(&layout.topology);
        let hosts = OnceCell::new();
        let mut faults: HashMap<Kind, Vec<LinkFault>> = HashMap::new();
        for fault in std::mem::take(&mut comparison.report.faults) {
            let mut kinds = Kind::OF_A_PLAN.into_iter();
            if let Some(kind) = kinds.find(|kind| kind.name() == fault.kind.name()) {
                let mut link = link_fault(fault, layout);
                let hosts = || hosts.get_or_init(|| all_hosts(layout));
                let absent = link.absent.iter();
                let absent = absent.filter_map(|end| planned_host(&end.name, hosts()));
                if matches!(kind, Kind::Miswired | Kind::MissingLink) {
                    link.report.hosts = absent.map(str::to_owned).collect();
                    link.report.hosts.sort_unstable();
                    link.report.faulty_hosts.clone_from(&link.report.hosts);
                }
                faults.entry(kind).or_default().push(link);
            }
        }
        Checked {
            plan: Arc::clone(plan),
            topology: Arc::clone(&layout.topology),
            comparison,
            faults,
            names: OnceCell::new(),
        }
    }

    pub fn is_of(&self, plan: &Arc<Plan>, layout: &Layout) -> bool {
        Arc::ptr_eq(&self.plan, plan) && Arc::ptr_eq(&self.topology, &layout.topology)
    }

    pub fn faults(&self, kind: Kind) -> &[LinkFault] {
        self.faults.get(&kind).map_or(&[], Vec::as_slice)
    }

    /// Whether a node with a planned link has the name of this end, whose own node has no link.
    pub fn has_successor(&self, end: &End) -> bool {
        let topology = &self.topology;
        let names = self.names.get_or_init(|| {
            let rows = (0..topology.len()).filter(|&row| self.comparison.is_as_planned[row]);
            let names = rows.map(|row| topology.node_of(row).name.trim().to_owned());
            names.collect()
        });
        !is_factory_name(&end.name) && names.contains(end.name.trim())
    }
}

/// The hosts that have an adapter in the topology, by [`without_domain`].
fn all_hosts(layout: &Layout) -> HashSet<String> {
    let nodes = layout.topology.nodes().iter().enumerate();
    let adapters = nodes.filter(|&(at, _)| !layout.is_switch(at));
    let hosts = adapters.filter_map(|(_, node)| host_of(&node.name));
    hosts.map(without_domain).collect()
}

/// The host of a planned end that the fabric lacks. A plan does not say which of its names are switches.
fn planned_host<'a>(name: &'a str, hosts: &HashSet<String>) -> Option<&'a str> {
    let host = host_of(name)?;
    let device = host_name::split(name).1.split(['/', ':']).next()?;
    (host_name::is_device(device) || hosts.contains(&without_domain(host))).then_some(host)
}

fn link_fault(fault: Fault, layout: &Layout) -> LinkFault {
    let mut ends = Vec::new();
    let mut absent = Vec::new();
    for planned in [fault.end].into_iter().chain(fault.peer) {
        match planned.key().and_then(|key| layout.end_at(key)) {
            Some(end) => ends.push(end),
            None => absent.push(planned),
        }
    }
    // As for any link, but that a node which has lost its links comes last, since it will be forgotten.
    ends.sort_by_cached_key(|end| {
        let node = layout.node_with(end.key.guid);
        let has_link = node.is_some_and(|node| layout.has_link(node));
        (!has_link, !end.is_switch(), end.key)
    });
    let mut ends = ends.into_iter();
    let end = ends.next();
    let peer = ends.next();
    let row = |end: &Option<End>| layout.row(end.as_ref()?.key);
    let cabled = row(&end).and_then(|row| layout.peer(row));
    LinkFault {
        was_seen: cabled.is_some() && cabled == row(&peer),
        absent,
        report: Report {
            severity: fault.severity,
            end,
            peer,
            evidence: format!("{}.", fault.evidence),
            next_step: format!("{}.", fault.next_step),
            ..Report::default()
        },
    }
}

/// One report for several faults, which has the words of the first. `None` if there are none.
pub(super) fn summary(links: &[&LinkFault]) -> Option<Report> {
    let first = &links.first()?.report;
    let mut evidence = first.evidence.clone();
    if links.len() > 1 {
        let more = links.len() - 1;
        evidence += &format!(" `topology check --plan` lists {more} more like it.");
    }
    let hosts = links.iter().flat_map(|link| &link.report.hosts);
    let mut hosts = Vec::from_iter(hosts.cloned());
    hosts.sort_unstable();
    hosts.dedup();
    Some(Report {
        severity: first.severity,
        measure: Measure::count(links.len() as i64),
        evidence,
        next_step: first.next_step.clone(),
        faulty_hosts: hosts.clone(),
        hosts,
        ..Report::default()
    })
}

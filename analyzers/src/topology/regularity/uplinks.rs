//! `uneven-uplinks`: a switch whose uplinks are fewer than those of its like, or spread differently.

use crate::diagnose::first_few;
use crate::topology::sets::{classes, counts, most_common};
use crate::topology::{End, Fault, Kind, Report, Structure};

/// One switch's links to the tiers above it.
struct Uplinks {
    switch: usize,
    /// Each switch above, in rising order, with the number of links to it.
    parents: Vec<(usize, usize)>,
    total: usize,
    /// The numbers of links to each parent, sorted.
    spread: Vec<usize>,
    downlinks: usize,
    /// The parents of a leaf that are in another pod.
    foreign: Vec<usize>,
}

/// What the regular switches of a class have.
struct Usual {
    total: usize,
    /// How many have that total.
    holders: usize,
    downlinks: usize,
    /// Only if more than half have the same.
    spread: Option<Vec<usize>>,
    keeps_to_its_pod: bool,
}

pub(super) fn check(structure: &Structure<'_>, served: &[Option<usize>], report: &mut Report) {
    let Structure { wiring, tiers, .. } = structure;
    if !structure.is_tree {
        let note = "the switches do not form a tree, so uplinks were not compared; --plan checks every link";
        report.notes.push(note.to_owned());
        return;
    }
    let nodes = wiring.topology.nodes();
    let top = tiers.iter().copied().max().flatten();
    let mut alone = Vec::new();
    let mut lower = Vec::new();
    for switch in wiring.switches().filter(|&at| wiring.is_present(at)) {
        match tiers[switch] {
            None => alone.push(switch),
            tier if tier < top => {
                let class = (tier, nodes[switch].device_id, served[switch]);
                lower.push((class, Uplinks::of(structure, switch)));
            }
            _ => {}
        }
    }
    for class in classes(lower) {
        if let [only] = &class[..] {
            alone.push(only.switch);
            continue;
        }
        let usual = Usual::of(&class);
        let faults = class
            .iter()
            .filter_map(|own| own.fault(structure, &class, &usual));
        report.faults.extend(faults);
    }
    if !alone.is_empty() {
        let names = first_few(alone.iter().map(|&at| End::node(&nodes[at]).to_string()));
        report.notes.push(format!(
            "the uplinks of {names} were not compared, as no other switch has the same model, tier and series of hosts"
        ));
    }
}

impl Usual {
    fn of(class: &[Uplinks]) -> Usual {
        // The fullest that a third have, since cables go missing far more often than they are added.
        let totals = || class.iter().map(|each| each.total);
        let is_shared = |&(_, holders): &(usize, usize)| holders > 1 && 3 * holders >= class.len();
        let fullest = counts(totals()).into_iter().rfind(is_shared);
        let (total, holders) = fullest.or(most_common(totals())).unwrap_or_default();
        let whole = || class.iter().filter(|each| each.total == total);
        let (downlinks, _) = most_common(whole().map(|each| each.downlinks)).unwrap_or_default();
        let spread = most_common(whole().map(|each| &each.spread));
        let spread = spread.filter(|&(_, count)| 2 * count > holders);
        let strays = class.iter().filter(|each| !each.foreign.is_empty());
        Usual {
            total,
            holders,
            downlinks,
            spread: spread.map(|(spread, _)| spread.clone()),
            keeps_to_its_pod: 4 * strays.count() <= class.len(),
        }
    }
}

impl Uplinks {
    fn of(structure: &Structure<'_>, switch: usize) -> Uplinks {
        let Structure {
            wiring,
            tiers,
            pods,
            ..
        } = structure;
        let peers = wiring
            .rows(switch)
            .iter()
            .filter_map(|&row| wiring.link(row));
        let others = peers.map(|peer| wiring.node(peer));
        let parents = counts(others.filter(|&other| tiers[other] > tiers[switch]));
        let mut spread = Vec::from_iter(parents.iter().map(|&(_, links)| links));
        spread.sort_unstable();
        let is_below = |&other: &usize| tiers[other].is_some() && tiers[other] < tiers[switch];
        let is_foreign = |&parent: &usize| pods[parent].is_some() && pods[parent] != pods[switch];
        let foreign = parents.iter().map(|&(parent, _)| parent).filter(is_foreign);
        Uplinks {
            switch,
            total: spread.iter().sum(),
            spread,
            downlinks: wiring.neighbours(switch).filter(is_below).count(),
            foreign: foreign.collect(),
            parents,
        }
    }

    fn links_to(&self, parent: usize) -> usize {
        let at = self
            .parents
            .binary_search_by_key(&parent, |&(node, _)| node);
        at.map_or(0, |at| self.parents[at].1)
    }

    /// A switch with at most half the uplinks, and as few hosts in proportion, was built smaller.
    fn is_built_smaller(&self, usual: &Usual) -> bool {
        2 * self.total <= usual.total
            && 2 * self.downlinks <= usual.downlinks
            && self.total * usual.downlinks >= self.downlinks * usual.total
    }

    /// The regular switch of the class that is cabled most like this one. `class` is in the order of the nodes.
    fn model<'c>(
        &self,
        structure: &Structure<'_>,
        class: &'c [Uplinks],
        usual: &Usual,
    ) -> Option<&'c Uplinks> {
        let parents = self.parents.iter().take(3);
        let siblings = parents.flat_map(|&(parent, _)| structure.wiring.neighbours(parent));
        let in_class = |node: usize| class.binary_search_by_key(&node, |each| each.switch).ok();
        let (at, _) = most_common(siblings.filter_map(in_class).filter(|&at| {
            let other = &class[at];
            usual.spread.as_ref() == Some(&other.spread) && other.foreign.is_empty()
        }))?;
        Some(&class[at])
    }

    fn fault(&self, structure: &Structure<'_>, class: &[Uplinks], usual: &Usual) -> Option<Fault> {
        let nodes = structure.wiring.topology.nodes();
        let end = End::node(&nodes[self.switch]);
        let total = self.total;
        let is_odd = |spread: &Vec<usize>| *spread != self.spread;
        let (mut evidence, next_step) = if total < usual.total && !self.is_built_smaller(usual) {
            let evidence = format!(
                "{end} has {total} uplinks, where {} of the {} switches like it have {}",
                usual.holders,
                class.len(),
                usual.total
            );
            (evidence, "Connect or reseat the missing uplinks")
        } else if total == usual.total && usual.spread.as_ref().is_some_and(is_odd) {
            let evidence =
                format!("{end} has its {total} uplinks spread unlike the switches like it");
            (
                evidence,
                "Move the uplinks so that they are spread as on the others",
            )
        } else if !self.foreign.is_empty() && usual.keeps_to_its_pod {
            let evidence = format!("{end} has an uplink into another pod");
            (evidence, "Move that uplink to a spine of its own pod")
        } else {
            return None;
        };

        let mut peer = None;
        if let Some(model) = self.model(structure, class, usual) {
            let both = self.parents.iter().chain(&model.parents);
            let mut differing = counts(both.map(|&(parent, _)| parent));
            differing.retain(|&(parent, _)| self.links_to(parent) != model.links_to(parent));
            let words = differing.iter().map(|&(parent, _)| {
                let own = self.links_to(parent);
                let theirs = model.links_to(parent);
                format!(
                    "{own} to {} in place of {theirs}",
                    End::node(&nodes[parent])
                )
            });
            evidence += &format!(": {}", first_few(words));
            if let [(parent, _)] = differing[..] {
                peer = Some(End::node(&nodes[parent]));
            }
        }
        Some(Fault {
            peer,
            ..Fault::new(Kind::UnevenUplinks, end, evidence, next_step.to_owned())
        })
    }
}

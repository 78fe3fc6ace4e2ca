//! Nodes that do not answer, and links that go down.

use std::collections::{HashMap, HashSet, VecDeque};

use jiff::SignedDuration;
use mad_codec::{Counter, Guid};

use super::finding::{Harm, counted, duration};
use super::{End, Finding, Kind, Layout, Moment, Spell};
use model::values::for_each_gain;
use model::{Image, PortKey, Status};

/// A link flaps if it goes down this often within [`FLAP_WINDOW`]. A host's reboot takes it down twice.
const FLAPS: i64 = 3;
const FLAP_WINDOW: SignedDuration = SignedDuration::from_hours(1);

/// A silent node that no other accounts for.
#[derive(Clone, Copy)]
struct Cause {
    /// Its port towards the part of the fabric that answers.
    row: usize,
    is_switch: bool,
    /// That port's link is down.
    is_down: bool,
    /// No node next to it answers, and so the fault is likely to be at the agent.
    is_adrift: bool,
    /// The silent nodes that only it leads to.
    behind: usize,
    is_wanted: bool,
}

struct Silence {
    link: (End, Option<End>),
    spell: Spell,
    cause: Cause,
    /// It began as a silent switch came back, whose hosts may just be slower to.
    is_aftermath: bool,
}

struct Drops {
    link: (End, Option<End>),
    spell: Spell,
    /// By the first end's counter, by its peer's, and as seen, since a counter may be stuck or reset.
    counts: [i64; 3],
}

impl Drops {
    fn count(&self) -> i64 {
        self.counts.into_iter().max().unwrap_or(0)
    }
}

#[derive(Default)]
pub(super) struct Outages {
    silent: HashMap<Guid, Silence>,
    /// The nodes that were behind a silent one in the last image.
    covered: HashSet<Guid>,
    /// By first end, as are the next two.
    drops: HashMap<PortKey, Drops>,
    /// The links that were down in the last image.
    down: HashSet<PortKey>,
    /// Those of them whose two nodes answered.
    broken: HashMap<PortKey, Spell>,
    /// As [`Layout::strangers`] of the last image.
    strangers: HashMap<PortKey, Spell>,
}

impl Outages {
    pub fn add(&mut self, image: &Image, layout: &Layout, now: Moment) {
        let status = &image.samples.status;
        let unread = |&row: &usize| matches!(status[row], Status::NoResponse | Status::Down);
        let unread: Vec<usize> = (0..status.len()).filter(unread).collect();
        let mut silent: Vec<usize> = unread.iter().map(|&row| layout.node(row)).collect();
        silent.sort_unstable();
        silent.dedup();
        silent.retain(|&node| is_silent(image, layout, node));
        self.note_silence(image, layout, &silent, now);

        let is_down = |&row: &usize| {
            status[row] == Status::Down
                && layout.peer(row).is_some()
                && layout.first_end(row) == row
                && layout.is_wanted(row)
        };
        let down: Vec<usize> = unread.into_iter().filter(is_down).collect();
        self.note_drops(image, layout, &down, now);
        let answers = |row: usize| silent.binary_search(&layout.node(row)).is_err();
        for &row in down
            .iter()
            .filter(|&&row| answers(row) && layout.peer(row).is_some_and(answers))
        {
            self.broken.entry(layout.key(row)).or_default().extend(now);
        }
        for &row in &layout.strangers {
            self.strangers
                .entry(layout.key(row))
                .or_default()
                .extend(now);
        }
        for spells in [&mut self.broken, &mut self.strangers] {
            spells.retain(|_, spell| spell.includes(now));
        }
    }

    fn note_silence(&mut self, image: &Image, layout: &Layout, silent: &[usize], now: Moment) {
        let guid = |node: usize| image.topology.nodes()[node].guid;
        let mut covered: HashSet<Guid> = silent.iter().map(|&node| guid(node)).collect();
        for cause in causes(image, layout, silent) {
            let guid = guid(layout.node(cause.row));
            covered.remove(&guid);
            if cause.is_wanted {
                let is_aftermath = self.covered.contains(&guid);
                let new = || Silence {
                    link: layout.link(cause.row),
                    spell: Spell::default(),
                    cause,
                    is_aftermath,
                };
                let silence = self.silent.entry(guid).or_insert_with(new);
                silence.cause = Cause {
                    behind: cause.behind.max(silence.cause.behind),
                    ..cause
                };
                silence.spell.extend(now);
            }
        }
        self.covered = covered;
        self.silent.retain(|_, silence| {
            silence.spell.includes(now) || silence.spell.has_lasted() && !silence.is_aftermath
        });
    }

    fn note_drops(&mut self, image: &Image, layout: &Layout, down: &[usize], now: Moment) {
        let mut note = |row: usize, witness: usize, count: i64| {
            let new = || Drops {
                link: layout.link(row),
                spell: Spell::default(),
                counts: [0; 3],
            };
            let drops = self.drops.entry(layout.key(row)).or_insert_with(new);
            drops.counts[witness] = drops.counts[witness].saturating_add(count);
            drops.spell.extend(now);
        };
        for_each_gain(image.samples.column(Counter::LinkDowned), |row, count| {
            if layout.is_wanted(row) {
                let first = layout.first_end(row);
                note(first, usize::from(first != row), count);
            }
        });
        let is_news = |&&row: &&usize| now.index > 1 && !self.down.contains(&layout.key(row));
        for &row in down.iter().filter(is_news) {
            note(row, 2, 1);
        }
        self.down = down.iter().map(|&row| layout.key(row)).collect();
        self.drops.retain(|_, drops| {
            drops.count() >= FLAPS || now.time.duration_since(drops.spell.since) < FLAP_WINDOW
        });
    }

    pub fn findings(&self, layout: &Layout) -> Vec<Finding> {
        let mut findings = self.flapping(layout);
        let flaps: HashSet<PortKey> = findings.iter().flat_map(Finding::keys).collect();
        // A host whose link flaps is out of reach for part of the time, which is no second fault.
        let is_own_fault = |of: &&Silence| of.cause.is_switch || !flaps.contains(&of.link.0.key);
        let silent = self
            .silent
            .values()
            .filter(|silence| silence.spell.has_lasted())
            .filter(is_own_fault);
        findings.extend(
            silent
                .map(Silence::finding)
                .chain(self.unknown_nodes(layout)),
        );

        let broken = self
            .broken
            .iter()
            .filter(|(key, spell)| spell.has_lasted() && !flaps.contains(key));
        findings.extend(broken.filter_map(|(&key, spell)| {
            Some(Finding {
                evidence: format!(
                    "It has been down for {}, while both nodes answer.",
                    duration(spell.seconds)
                ),
                next_step: "Check that the cable is in and both ports are enabled, then replace the cable.",
                size: 1.0,
                ..Finding::new(Kind::DownLink, Harm::LosesBandwidth, &layout.link(layout.row(key)?), spell)
            })
        }));
        findings
    }

    /// Nothing tells whether these links lead to one node or to many, so they are one finding.
    fn unknown_nodes(&self, layout: &Layout) -> Option<Finding> {
        let lasting = self
            .strangers
            .iter()
            .filter(|(_, spell)| spell.has_lasted());
        let (&key, spell) = lasting
            .clone()
            .min_by_key(|(key, spell)| (spell.since, **key))?;
        let mut evidence =
            "The node at this link's other end has never answered, so it has no name here."
                .to_owned();
        if let more @ 1.. = lasting.count() - 1 {
            evidence += &format!(" The same goes for {}.", counted(more, "more link"));
        }
        Some(Finding {
            evidence,
            next_step: "Check whether that node hangs, or needs an M_Key that the agent was not given.",
            ..Finding::new(
                Kind::SilentNode,
                Harm::LosesAHost,
                &layout.link(layout.row(key)?),
                spell,
            )
        })
    }

    /// Where most of a switch's links flap, the switch is at fault, and that is one finding.
    fn flapping(&self, layout: &Layout) -> Vec<Finding> {
        let mut flapping: Vec<&Drops> = self
            .drops
            .values()
            .filter(|drops| drops.count() >= FLAPS)
            .collect();
        flapping.sort_by_key(|drops| (-drops.count(), drops.link.0.key));
        let keys = |drops: &Drops| {
            [
                Some(drops.link.0.key),
                drops.link.1.as_ref().map(|end| end.key),
            ]
        };
        let mut of_node: HashMap<Guid, usize> = HashMap::new();
        for key in flapping.iter().flat_map(|drops| keys(drops)).flatten() {
            *of_node.entry(key.guid).or_default() += 1;
        }
        let is_unsteady = |key: &PortKey| {
            let ports = layout
                .row(*key)
                .map_or(0, |row| layout.rows_of(layout.node(row)).count());
            of_node[&key.guid] > (ports / 2).max(2)
        };
        let mut named: HashSet<Guid> = self
            .silent
            .iter()
            .filter(|(_, of)| of.spell.has_lasted())
            .map(|(guid, _)| *guid)
            .collect();
        let describe = |drops: &Drops| {
            let mut finding = Finding {
                evidence: format!("It went down {} times.", drops.count()),
                next_step: "Disable the port so that traffic avoids it, then reseat or replace the cable.",
                size: drops.count() as f64,
                ..Finding::new(
                    Kind::FlappingLink,
                    Harm::BreaksConnections,
                    &drops.link,
                    &drops.spell,
                )
            };
            let Some(switch) = keys(drops).into_iter().flatten().find(is_unsteady) else {
                return Some(finding);
            };
            if let Some(peer) = finding.peer.as_mut().filter(|peer| peer.key == switch) {
                std::mem::swap(peer, &mut finding.end);
            }
            finding.evidence += &format!(
                " In all, {} links of this switch flap.",
                of_node[&switch.guid]
            );
            finding.next_step =
                "Suspect the switch and not its cables: check its power, cooling and log.";
            named.insert(switch.guid).then_some(Finding {
                harm: Harm::LosesASwitch,
                ..finding
            })
        };
        flapping.into_iter().filter_map(describe).collect()
    }
}

/// A composite has the status of a port's worst sweep, so it goes by how much of it was read.
fn is_silent(image: &Image, layout: &Layout, node: usize) -> bool {
    let samples = &image.samples;
    let mut rows = layout.rows_of(node);
    let is = |row: usize, status: Status| samples.status[row] == status;
    let answered = |row: usize| {
        is(row, Status::Ok) || samples.interval_us.value(row) > image.info.period_us / 2
    };
    !rows.clone().any(answered)
        && (rows.clone().any(|row| is(row, Status::NoResponse))
            || rows.all(|row| is(row, Status::Down)))
}

/// The silent nodes next to one that answers, each with those that are cut off behind it. `silent` is sorted.
fn causes(image: &Image, layout: &Layout, silent: &[usize]) -> Vec<Cause> {
    let is_down = |row: usize| image.samples.status[row] == Status::Down;
    let neighbour = |row: usize| layout.peer(row).map(|peer| layout.node(peer));
    let cause = |row: usize, is_adrift: bool| Cause {
        row,
        is_switch: layout.is_switch(layout.node(row)),
        is_down: is_down(row),
        is_adrift,
        behind: 0,
        is_wanted: false,
    };
    let mut causes = Vec::new();
    let mut open = VecDeque::new();
    let mut unexplained: HashSet<usize> = silent.iter().copied().collect();
    for &node in silent {
        let leads_out =
            |&row: &usize| neighbour(row).is_some_and(|next| silent.binary_search(&next).is_err());
        let telling = |&row: &usize| (layout.switch_behind(row).is_none(), is_down(row));
        if let Some(row) = layout.rows_of(node).filter(leads_out).min_by_key(telling) {
            unexplained.remove(&node);
            open.push_back((node, causes.len()));
            causes.push(cause(row, false));
        }
    }
    // With no such node, the likeliest break is a link that is down.
    let linked = silent
        .iter()
        .flat_map(|&node| layout.rows_of(node))
        .filter(|&row| neighbour(row).is_some());
    let mut adrift = linked
        .clone()
        .filter(|&row| is_down(row) && layout.is_switch(layout.node(row)))
        .chain(linked);
    loop {
        while let Some((node, at)) = open.pop_front() {
            causes[at].is_wanted |= layout.rows_of(node).any(|row| layout.is_wanted(row));
            // Only a switch has anything behind it.
            let onward = layout
                .rows_of(node)
                .filter(|_| layout.is_switch(node))
                .filter_map(neighbour);
            for next in onward.filter(|next| unexplained.remove(next)) {
                causes[at].behind += 1;
                open.push_back((next, at));
            }
        }
        let Some(row) = adrift.find(|&row| unexplained.remove(&layout.node(row))) else {
            return causes;
        };
        open.push_back((layout.node(row), causes.len()));
        causes.push(cause(row, true));
    }
}

impl Silence {
    fn finding(&self) -> Finding {
        let Cause {
            is_switch,
            is_down,
            is_adrift,
            behind,
            ..
        } = self.cause;
        let state = match (is_down, is_switch) {
            (true, true) => "its links are down",
            (true, false) => "its link is down",
            (false, true) => "its links were last seen up",
            (false, false) => "its link was last seen up",
        };
        let mut evidence = format!(
            "It gave no counters for {}, and {state}.",
            duration(self.spell.seconds)
        );
        if behind > 0 {
            evidence += &format!(" {} behind it fell silent too.", counted(behind, "node"));
        }
        let next_step = match (is_down, is_switch) {
            _ if is_adrift => "Nothing around it answers either: check the agent's own link first.",
            (true, true) => "Check the switch's power.",
            (true, false) => "Check that the host is on, and then its cable.",
            (false, true) => {
                "Check the switch's console and the subnet manager's log. It may need a restart."
            }
            (false, false) => {
                "Check whether the host hangs, and then its adapter's driver and firmware."
            }
        };
        let harm = if is_switch {
            Harm::LosesASwitch
        } else {
            Harm::LosesAHost
        };
        let size = if is_switch {
            behind as f64
        } else {
            self.spell.seconds
        };
        Finding {
            evidence,
            next_step,
            size,
            ..Finding::new(Kind::SilentNode, harm, &self.link, &self.spell)
        }
    }
}

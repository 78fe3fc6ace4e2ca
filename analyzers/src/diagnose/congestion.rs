//! The roots of congestion that last.

use std::collections::HashMap;

use super::finding::{Harm, counted, duration};
use super::trace::{self, Root, Sign};
use super::{End, Finding, Kind, LASTING_SECONDS, Layout, Moment, Spell, Victims};
use model::{Image, PortKey};

/// A trail can end in nothing because the topology is not yet up to date, so that needs longer to count.
const IMAGES_FOR_A_GUESS: u64 = 10;
/// The victims that are remembered of a root.
const MOST_VICTIMS: usize = 256;

struct Jam {
    link: (End, Option<End>),
    is_between_switches: bool,
    spell: Spell,
    /// The seconds that its victims and the root itself have waited, added up.
    cost: f64,
    worst: Worst,
}

/// A jam in the image in which it cost most.
struct Worst {
    waiting: f32,
    root: Root,
    longest_wait: f32,
    victims: Victims,
}

#[derive(Default)]
pub(super) struct Congestion {
    jams: HashMap<PortKey, Jam>,
}

impl Congestion {
    pub fn add(&mut self, image: &Image, layout: &Layout, now: Moment) {
        for mut tree in trace::trees(image, layout) {
            tree.victims.retain(|&(row, _)| layout.is_wanted(row));
            tree.victims.sort_by(|a, b| b.1.total_cmp(&a.1));
            let victims = &tree.victims;
            // A root elsewhere matters to the hosts that it holds back.
            for &root in tree
                .roots
                .iter()
                .filter(|root| layout.is_wanted(root.row) || !victims.is_empty())
            {
                let waiting =
                    victims.iter().map(|victim| victim.1).sum::<f32>() + root.wait.max(0.0);
                let worst = || {
                    let worst = victims
                        .iter()
                        .take(MOST_VICTIMS)
                        .map(|&(row, _)| layout.end(row))
                        .collect();
                    let longest_wait = victims.first().map_or(0.0, |victim| victim.1);
                    Worst {
                        waiting,
                        root,
                        longest_wait,
                        victims: Victims {
                            count: victims.len(),
                            worst,
                        },
                    }
                };
                let new = || Jam {
                    link: layout.link(root.row),
                    is_between_switches: layout.switch_behind(root.row).is_some(),
                    spell: Spell::default(),
                    cost: 0.0,
                    worst: worst(),
                };
                let jam = self.jams.entry(layout.key(root.row)).or_insert_with(new);
                if waiting > jam.worst.waiting {
                    jam.worst = worst();
                }
                jam.cost += f64::from(waiting) * now.seconds;
                jam.spell.extend(now);
            }
        }
        self.jams.retain(|_, jam| !jam.spell.was_a_blip(now));
    }

    /// A slow link that is full is one fault and not two, so its finding gets the victims.
    pub fn add_findings(&self, findings: &mut Vec<Finding>) {
        let slow = findings
            .iter()
            .enumerate()
            .filter(|(_, finding)| finding.kind == Kind::SlowLink);
        let slow: HashMap<PortKey, usize> = slow
            .flat_map(|(at, of)| of.keys().map(move |key| (key, at)))
            .collect();
        let mut jams: Vec<&Jam> = self.jams.values().filter(|jam| jam.is_certain()).collect();
        jams.sort_by(|a, b| {
            b.cost
                .total_cmp(&a.cost)
                .then(a.link.0.key.cmp(&b.link.0.key))
        });
        for jam in jams {
            let finding = jam.finding();
            let is_cause = |link: &&mut Finding| {
                jam.worst.root.sign == Sign::Full
                    && link.since <= finding.until
                    && finding.since <= link.until
            };
            match slow
                .get(&finding.end.key)
                .map(|&at| &mut findings[at])
                .filter(is_cause)
            {
                Some(link) if link.victims.is_none() => {
                    link.evidence = format!("{} {}", link.evidence, finding.evidence);
                    (link.victims, link.harm, link.size) =
                        (finding.victims, finding.harm, finding.size);
                }
                Some(_) => {}
                None => findings.push(finding),
            }
        }
    }
}

impl Jam {
    fn is_certain(&self) -> bool {
        match self.worst.root.sign {
            Sign::TrailEnds => {
                self.spell.images >= IMAGES_FOR_A_GUESS || self.spell.seconds >= LASTING_SECONDS
            }
            _ => self.spell.has_lasted(),
        }
    }

    fn finding(&self) -> Finding {
        let Worst {
            root,
            longest_wait,
            victims,
            ..
        } = &self.worst;
        let percent = |share: f32| {
            if share.is_nan() {
                "an unknown share".to_owned()
            } else {
                format!("{:.0}%", 100.0 * share.min(1.0))
            }
        };
        let port = &self.link.0;
        let load = percent(root.load);
        let wait = percent(root.wait);
        let relieve = if self.is_between_switches {
            "Too many flows share this link: check the routing and the jobs' placement."
        } else {
            "Find the job whose hosts all send to this one, and spread or pace its traffic."
        };
        let (seen, next_step) = match root.sign {
            Sign::Full => (
                format!("{port} was full, at {load} of its line rate"),
                relieve,
            ),
            Sign::Bursts => (
                format!(
                    "{port} was its switch's busiest, at {load} of its line rate, and so likely full in bursts"
                ),
                relieve,
            ),
            Sign::SlowReceiver => (
                format!(
                    "{port} waited {wait} of the time for its receiver, and sent {load} of its line rate"
                ),
                "Check the receiving host: its adapter's PCIe width and speed, its memory and its load.",
            ),
            Sign::TrailEnds => (
                format!(
                    "{port} waited {wait} of the time for a switch whose counters show no cause"
                ),
                "The root is on or beyond that switch. Sweep faster, and clear any wait counters that are stuck.",
            ),
        };
        let mut evidence = format!("For {}, {seen}.", duration(self.spell.seconds));
        if victims.count > 0 {
            let ports = counted(victims.count, "port");
            let wait = percent(*longest_wait);
            evidence += &format!(" {ports} waited behind it, up to {wait} of the time.");
        }
        Finding {
            evidence,
            next_step,
            victims: Some(victims.clone()).filter(|victims| victims.count > 0),
            size: self.cost,
            ..Finding::new(
                Kind::Congestion,
                Harm::HoldsOthersBack,
                &self.link,
                &self.spell,
            )
        }
    }
}

//! The life of findings: how one opens, what closes it, and when its row is stored again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::spell::{LASTING_IMAGES, LASTING_SECONDS, Moment};
use super::{Closing, Finding, Kind, Outcome, Place, Report, Subject};

/// A row whose numbers alone have changed is stored again after a tenth of its finding's age, within these.
const SOONEST_REFRESH: SignedDuration = SignedDuration::from_secs(5);
const LATEST_REFRESH: SignedDuration = SignedDuration::from_mins(10);
/// A stored row may claim this much more evidence of repair than there is.
const MOST_STALE_CREDIT_SECONDS: f64 = 60.0;

struct Entry {
    finding: Arc<Finding>,
    /// The image that last showed it, by [`Moment::index`].
    seen_index: u64,
    /// The images in which it has been seen to work since then.
    sound_images: u64,
    /// Its last row, and the time of that.
    stored: Option<(Arc<Finding>, Timestamp)>,
}

#[derive(Default)]
pub(super) struct Register {
    now: Moment,
    open: BTreeMap<Subject, Entry>,
    /// Oldest first.
    pub closed: VecDeque<Arc<Finding>>,
    /// These are not reported until they have been seen to work again.
    pub retired: BTreeSet<Subject>,
    /// Those of them that this image has shown.
    retired_seen: BTreeSet<Subject>,
    /// For how long some of them have been seen to work.
    retired_sound_seconds: BTreeMap<Subject, f64>,
    /// The findings that opened or closed since this was last emptied, as they were then.
    pub events: Vec<Arc<Finding>>,
    /// The closed findings whose last rows are yet to be stored.
    unstored: Vec<Arc<Finding>>,
}

pub(super) fn id_of(facts: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    facts.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

impl Register {
    /// Goes on with stored findings. Two agents that both swept may each have opened one for a subject,
    /// and then the earlier stays.
    pub fn resume(mut findings: Vec<Arc<Finding>>) -> Register {
        let mut register = Register::default();
        findings.sort_by(|a, b| (a.since, &a.id).cmp(&(b.since, &b.id)));
        let (open, mut closed): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|finding| finding.is_open());
        closed.sort_by_key(|finding| Some(finding.closing.as_ref()?.time));
        register.closed = closed.into();
        for finding in open {
            if register.is_open(finding.subject) {
                let closing = Closing {
                    time: finding.until,
                    outcome: Outcome::Explained,
                    remark: Some("Two agents both opened this finding.".to_owned()),
                };
                register.file(finding, closing);
                continue;
            }
            let entry = Entry {
                finding: Arc::clone(&finding),
                seen_index: 0,
                sound_images: 0,
                stored: Some((Arc::clone(&finding), finding.until)),
            };
            register.open.insert(finding.subject, entry);
        }
        register
    }

    pub fn begin_image(&mut self, now: Moment) {
        self.now = now;
        self.retired_seen.clear();
        self.retired_sound_seconds
            .retain(|subject, _| self.retired.contains(subject));
    }

    pub fn end_image(&mut self) {
        for entry in self.open.values_mut() {
            if entry.finding.is_ongoing && entry.seen_index != self.now.index {
                Arc::make_mut(&mut entry.finding).is_ongoing = false;
            }
        }
    }

    pub fn is_open(&self, subject: Subject) -> bool {
        self.open.contains_key(&subject)
    }

    /// Whether it is open or retired, so that a rule need not wait before it reports it again.
    pub fn knows(&self, subject: Subject) -> bool {
        self.is_open(subject) || self.retired.contains(&subject)
    }

    pub fn get(&self, subject: Subject) -> Option<&Finding> {
        self.open.get(&subject).map(|entry| &*entry.finding)
    }

    pub fn findings(&self) -> impl Iterator<Item = &Arc<Finding>> {
        self.open.values().map(|entry| &entry.finding)
    }

    pub fn findings_mut(&mut self) -> impl Iterator<Item = &mut Arc<Finding>> {
        self.open.values_mut().map(|entry| &mut entry.finding)
    }

    /// The subjects of one kind that await evidence of repair: those that are open or retired, and that
    /// this image has not shown.
    pub fn unseen(&self, kind: Kind) -> Vec<Subject> {
        let open = self.open.range(kind.of_fabric()..);
        let open = open
            .take_while(|(subject, _)| subject.kind == kind)
            .filter(|(_, entry)| entry.seen_index != self.now.index)
            .map(|(subject, _)| subject);
        let retired = self.retired.range(kind.of_fabric()..);
        let retired = retired
            .take_while(|subject| subject.kind == kind)
            .filter(|subject| !self.retired_seen.contains(subject));
        open.chain(retired).copied().collect()
    }

    /// This image shows the fault. `since` counts only if that opens a finding.
    pub fn report(&mut self, subject: Subject, since: Timestamp, mut report: Report) {
        if self.retired.contains(&subject) {
            self.retired_seen.insert(subject);
            self.retired_sound_seconds.remove(&subject);
            return;
        }
        let now = self.now;
        let Some(entry) = self.open.get_mut(&subject) else {
            let finding = Arc::new(Finding {
                id: id_of((subject.kind.name(), subject.place, now.time)),
                subject,
                since,
                until: now.time,
                is_ongoing: true,
                sound_seconds: 0.0,
                closing: None,
                silenced: None,
                report,
            });
            self.events.push(Arc::clone(&finding));
            let entry = Entry {
                finding,
                seen_index: now.index,
                sound_images: 0,
                stored: None,
            };
            self.open.insert(subject, entry);
            return;
        };
        // An alert is known by its labels, so these change as little as they can.
        let earlier = &*entry.finding;
        report.severity = report.severity.min(earlier.report.severity);
        if matches!(subject.place, Place::Node(_)) {
            report.end.clone_from(&earlier.report.end);
            report.peer.clone_from(&earlier.report.peer);
        }
        entry.finding = Arc::new(Finding {
            id: earlier.id.clone(),
            subject,
            since: earlier.since,
            until: now.time,
            is_ongoing: true,
            sound_seconds: 0.0,
            closing: None,
            silenced: earlier.silenced.clone(),
            report,
        });
        entry.seen_index = now.index;
        entry.sound_images = 0;
    }

    /// This image shows the subject working. Its finding closes once that has lasted, and has added up to
    /// `needed`. Says whether it closed.
    pub fn credit(&mut self, subject: Subject, needed: SignedDuration) -> bool {
        self.credit_for(subject, self.now.seconds, needed)
    }

    /// As [`Self::credit`], for a reading that covers `seconds` and not the image's period.
    pub fn credit_for(&mut self, subject: Subject, seconds: f64, needed: SignedDuration) -> bool {
        let Some(entry) = self.open.get_mut(&subject) else {
            return self.credit_retired(subject, seconds, needed);
        };
        entry.sound_images += 1;
        let finding = Arc::make_mut(&mut entry.finding);
        finding.sound_seconds += seconds;
        let has_lasted =
            entry.sound_images >= LASTING_IMAGES || finding.sound_seconds >= LASTING_SECONDS;
        let closes = has_lasted && finding.sound_seconds >= needed.as_secs_f64();
        if closes {
            self.close(subject, Outcome::Recovered, None);
        }
        closes
    }

    /// A retired subject needs as much evidence of repair as an open one.
    fn credit_retired(&mut self, subject: Subject, seconds: f64, needed: SignedDuration) -> bool {
        if !self.retired.contains(&subject) {
            return false;
        }
        let sound_seconds = self.retired_sound_seconds.entry(subject).or_default();
        *sound_seconds += seconds;
        *sound_seconds >= needed.as_secs_f64() && self.retired.remove(&subject)
    }

    /// Closes `subject`, since the open finding of `cause` explains it.
    pub fn absorb(&mut self, subject: Subject, cause: Subject) {
        if self.is_open(subject)
            && let Some(cause) = self.get(cause)
        {
            let remark = format!("It is part of finding {}.", cause.id);
            self.close(subject, Outcome::Explained, Some(remark));
        }
    }

    pub fn close(&mut self, subject: Subject, outcome: Outcome, remark: Option<String>) {
        let Some(entry) = self.open.remove(&subject) else {
            return;
        };
        // A node that was replaced stays in the topology, and silent, for a day.
        let lingers = outcome == Outcome::Replaced && matches!(subject.place, Place::Node(_));
        if outcome == Outcome::Retired || lingers {
            self.retired.insert(subject);
        }
        let closing = Closing {
            time: self.now.time.max(entry.finding.until),
            outcome,
            remark,
        };
        self.file(entry.finding, closing);
    }

    fn file(&mut self, mut finding: Arc<Finding>, closing: Closing) {
        let closed = Arc::make_mut(&mut finding);
        closed.closing = Some(closing);
        closed.is_ongoing = false;
        self.events.push(Arc::clone(&finding));
        self.unstored.push(Arc::clone(&finding));
        self.closed.push_back(finding);
    }

    /// The findings whose rows are due. With `is_last`, that is all that have changed in any way.
    pub fn take_due(&mut self, is_last: bool) -> Vec<Arc<Finding>> {
        let now = self.now.time;
        let mut due = std::mem::take(&mut self.unstored);
        for entry in self.open.values_mut() {
            let is_due = entry.stored.as_ref().is_none_or(|(stored, stored_at)| {
                if is_last {
                    *stored != entry.finding
                } else {
                    is_outdated(stored, &entry.finding, now.duration_since(*stored_at).abs())
                }
            });
            if is_due {
                entry.stored = Some((Arc::clone(&entry.finding), now));
                due.push(Arc::clone(&entry.finding));
            }
        }
        due
    }
}

/// Whether `stored`, a row of this age, is to be written again. A reader works out `until` for a finding
/// that is ongoing, so a fault that only goes on costs no rows.
fn is_outdated(stored: &Finding, finding: &Finding, age: SignedDuration) -> bool {
    let (old, new) = (&stored.report, &finding.report);
    let is_urgent = (old.severity, &old.end, &old.peer) != (new.severity, &new.end, &new.peer)
        || (&old.cause, &old.faulty_hosts) != (&new.cause, &new.faulty_hosts)
        || stored.silenced != finding.silenced
        || stored.sound_seconds > finding.sound_seconds + MOST_STALE_CREDIT_SECONDS;
    let has_changed = old != new
        || stored.is_ongoing != finding.is_ongoing
        || stored.sound_seconds != finding.sound_seconds
        || !finding.is_ongoing && stored.until != finding.until;
    let life = finding.until.duration_since(finding.since)
        + SignedDuration::from_secs_f64(finding.sound_seconds);
    is_urgent || has_changed && age >= (life / 10).clamp(SOONEST_REFRESH, LATEST_REFRESH)
}

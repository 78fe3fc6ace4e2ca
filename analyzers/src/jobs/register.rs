//! Turns what a scheduler lists at each poll into the rows that the `jobs` table lacks.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::squeue::COMPLETING;
use super::{Job, RunKey};

#[derive(Default)]
pub struct Register {
    /// The last row of each run that the last poll listed.
    known: HashMap<RunKey, Job>,
}

impl Register {
    /// A job that ended longer ago than this when it is first listed is left out. Readers count on that to
    /// know how far beyond a span its jobs' rows can be.
    pub const LATEST_ROW: SignedDuration = SignedDuration::from_hours(24);

    /// `recorded` has the last row of each run that the table has, or at least of those that were running.
    pub fn resume(recorded: Vec<Job>) -> Register {
        Register {
            known: recorded.into_iter().map(|job| (job.key(), job)).collect(),
        }
    }

    /// The rows that are new or have changed. A running job that is no longer listed gets an estimated end.
    pub fn update(&mut self, listed: Vec<Job>, now: Timestamp) -> Vec<Job> {
        let mut earlier = std::mem::take(&mut self.known);
        let mut latest_starts: HashMap<String, Timestamp> = HashMap::new();
        for mut job in listed {
            let key = job.key();
            let before = earlier.get(&key);
            let is_old = (job.end).is_some_and(|end| now.duration_since(end) > Self::LATEST_ROW);
            if is_old && before.is_none() {
                continue;
            }
            if let Some(before) = before.filter(|_| job.state.as_deref() == Some(COMPLETING)) {
                job.hosts.clone_from(&before.hosts);
            }
            let latest = latest_starts.entry(job.id.clone()).or_insert(job.start);
            *latest = job.start.max(*latest);
            self.known.insert(key, job);
        }
        let mut rows = Vec::new();
        for (key, job) in &self.known {
            if earlier.remove(key).as_ref() != Some(job) {
                rows.push(job.clone());
            }
        }
        for job in earlier.into_values().filter(|job| job.end.is_none()) {
            let next_run = latest_starts
                .get(&job.id)
                .filter(|&&start| start > job.start);
            rows.push(Job {
                end: Some(next_run.map_or(now, |&start| start.min(now)).max(job.start)),
                end_is_estimate: true,
                state: None,
                ..job
            });
        }
        rows.sort_unstable_by(|a, b| (a.start, &a.id).cmp(&(b.start, &b.id)));
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::squeue;

    /// Each new row as id, start, end and hosts. An estimated end has a tilde.
    fn poll(register: &mut Register, now: i64, output: &str) -> Vec<String> {
        let listed = squeue::parse(output, "#").unwrap();
        let words = |job: Job| {
            let end = job
                .end
                .map_or(String::new(), |end| end.as_second().to_string());
            let tilde = if job.end_is_estimate { "~" } else { "" };
            format!(
                "{} {}-{tilde}{end} {}",
                job.id,
                job.start.as_second(),
                job.hosts
            )
        };
        let rows = register.update(listed, Timestamp::from_second(now).unwrap());
        rows.into_iter().map(words).collect()
    }

    #[test]
    fn a_job_gets_a_row_when_it_starts_and_when_it_ends_with_all_of_its_hosts() {
        let register = &mut Register::default();
        let running = "#1|1|RUNNING|10|999|cn[1-4]";
        assert_eq!(poll(register, 20, running), ["1 10- cn[1-4]"]);
        assert!(poll(register, 30, running).is_empty());
        assert_eq!(
            poll(register, 40, "#1|1|COMPLETING|10|35|cn3"),
            ["1 10-35 cn[1-4]"]
        );
        assert!(poll(register, 400, "").is_empty());
        assert!(poll(register, 100_000, "#2|2|FAILED|10|35|cn1").is_empty());
    }

    #[test]
    fn a_run_that_is_no_longer_listed_ends_by_then_or_by_its_next_run() {
        let register = &mut Register::default();
        poll(
            register,
            20,
            "#1|1|RUNNING|10|999|cn1\n#2|2|RUNNING|11|999|cn2",
        );
        assert_eq!(
            poll(
                register,
                50,
                "#1|1|RUNNING|45|999|cn7\n#2|2|PENDING|170|N/A|"
            ),
            ["1 10-~45 cn1", "2 11-~50 cn2", "1 45- cn7"]
        );
    }
}

//! What to ask of Slurm's `squeue`, and how to read its answer.

use jiff::Timestamp;

use super::{Job, label};
use crate::HostList;

/// The states in which a job has its hosts, and its end is only the expected one.
const ACTIVE: [&str; 5] = ["RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"];
/// The states in which its start is only the expected one, or that of a run which is over.
const WAITING: [&str; 7] = [
    "PENDING",
    "CONFIGURING",
    "REQUEUED",
    "REQUEUE_FED",
    "REQUEUE_HOLD",
    "RESV_DEL_HOLD",
    "SPECIAL_EXIT",
];
/// While a job is in this state, squeue lists only the hosts that it has yet to leave.
pub(super) const COMPLETING: &str = "COMPLETING";

/// The arguments. A job's name can hold anything, a line break included, so each job begins with `mark`,
/// which no user can know. Times are to be Unix times, by `SLURM_TIME_FORMAT=%s`.
pub fn arguments(mark: &str, with_names: bool) -> [String; 4] {
    let names = if with_names { "|%u|%j" } else { "" };
    [
        "--noheader".to_owned(),
        "--all".to_owned(),
        "--states=all".to_owned(),
        format!("--format={mark}%A|%i|%T|%S|%e|%N{names}"),
    ]
}

/// The jobs that have run or are running.
pub fn parse(output: &str, mark: &str) -> Result<Vec<Job>, String> {
    let mut records = output.split(mark);
    // A cluster of a federation is announced by a line of its own.
    let before = records.next().unwrap_or_default().trim();
    if !before.is_empty() && !before.starts_with("CLUSTER:") {
        return Err(unreadable(before));
    }
    let mut jobs = Vec::new();
    for record in records {
        let record = record.strip_suffix('\n').unwrap_or(record);
        jobs.extend(job(record)?);
    }
    Ok(jobs)
}

/// The rest of a record may be a name, which is not for the log.
fn unreadable(record: &str) -> String {
    let fields = Vec::from_iter(record.split('|').take(6)).join("|");
    let shown: String = fields.chars().take(120).collect();
    format!("it printed {shown:?}, which is not a job")
}

fn job(record: &str) -> Result<Option<Job>, String> {
    let fields = Vec::from_iter(record.splitn(8, '|'));
    let [raw_id, id, state, start, end, hosts, ref names @ ..] = fields[..] else {
        return Err(unreadable(record));
    };
    let time = |text: &str| match text {
        "N/A" | "NONE" | "None" | "Unknown" => Ok(None),
        _ => (text.parse().ok())
            .and_then(|seconds| Timestamp::from_second(seconds).ok())
            .map(Some)
            .ok_or_else(|| unreadable(record)),
    };
    if WAITING.contains(&state) || ["", "None assigned"].contains(&hosts) {
        return Ok(None);
    }
    let Some(start) = time(start)? else {
        return Ok(None);
    };
    let end = if ACTIVE.contains(&state) {
        None
    } else {
        match time(end)? {
            Some(end) if end >= start => Some(end),
            // A job that is being requeued has lost the times of its run.
            _ => return Ok(None),
        }
    };
    HostList::count(hosts)?;
    Ok(Some(Job {
        id: id.to_owned(),
        start,
        end,
        hosts: hosts.to_owned(),
        end_is_estimate: false,
        raw_id: (raw_id != id).then(|| raw_id.to_owned()),
        state: label(state),
        user: names.first().and_then(|user| label(user)),
        name: names.get(1).and_then(|name| label(name)),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_jobs_that_have_had_hosts_count_and_a_name_cannot_forge_one() {
        let output = "\
#7|7|RUNNING|100|900|cn[1-2]|ann|a|b\n9|9|RUNNING|1|2|cn9|eve|x
#12|10_2|COMPLETED|100|160|cn3|bob|
#10|10_[3-9]|PENDING|N/A|N/A||bob|waits
#13|13|PENDING|500|900||bob|expected
#14|14|CANCELLED|120|120||bob|never ran
#15|15|CONFIGURING|130|900|cn4|bob|booting
";
        let jobs = parse(output, "#").unwrap();
        let ends = jobs
            .iter()
            .map(|job| (&*job.id, job.end.map(Timestamp::as_second)));
        assert_eq!(Vec::from_iter(ends), [("7", None), ("10_2", Some(160))]);
        assert_eq!(
            jobs[0].name.as_deref(),
            Some("a|b\n9|9|RUNNING|1|2|cn9|eve|x")
        );
        assert_eq!(jobs[1].raw_id.as_deref(), Some("12"));
        assert_eq!(parse("", "#"), Ok(Vec::new()));
    }

    #[test]
    fn other_output_is_an_error_and_not_an_empty_queue() {
        for output in [
            "JOBID PARTITION\n",
            "#7|7|RUNNING\n",
            "#7|7|RUNNING|2026-03-01T00:00:00|N/A|cn1\n",
        ] {
            assert!(parse(output, "#").unwrap_err().contains("not a job"));
        }
    }
}

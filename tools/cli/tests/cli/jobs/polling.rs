//! An agent that records the jobs of a file or a command.

use std::path::Path;

use jiff::Timestamp;
use rig::wait_until;

use super::*;
use crate::common::{fails, succeeds};

const RUN: &str = "run --fabric sim:fat-tree:4 --interval 100ms --store store --jobs-interval 1s";

fn has_text(dir: &Path, text: &str) -> bool {
    std::fs::read_dir(dir).unwrap().any(|entry| {
        let path = entry.unwrap().path();
        if path.is_dir() {
            return has_text(&path, text);
        }
        String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(text)
    })
}

#[test]
fn a_files_jobs_are_recorded_as_it_changes_and_without_names() {
    let folder = Folder::new();
    let now = Timestamp::now().as_second();
    let list = |rows: &str| {
        let next = folder.write("next.csv", format!("job,start,end,hosts,user,name\n{rows}"));
        std::fs::rename(next, folder.path().join("jobs.csv")).unwrap();
    };
    let running = |id: u8| format!("{id},{now},,cn0000{id},secret-user,secret-name\n");
    list(&[1, 2, 3].map(running).concat());
    folder.write("madsweep.toml", "jobs = 'jobs.csv'\n");
    let (mut agent, address) = listening(folder.command(RUN).args(["--config", "madsweep.toml"]));
    let jobs = || rows_if_any(&mut folder.command(&format!("jobs --sort start --agent {address}")));
    wait_until("the jobs have sent", || {
        jobs()
            .first()
            .is_some_and(|job| job["xmit_bytes"].as_i64() > Some(0))
    });

    list("1,yesterday,,cn00001\n");
    agent.wait_for("jobs.csv, and will try again: line 2");
    assert_eq!(column(&jobs(), "end"), "- - -");

    let end = Timestamp::now();
    list(&format!("1,{now},{end:.0},cn00001\n{}", running(3)));
    wait_until("two have ended", || {
        column(&jobs(), "end").matches('Z').count() == 2
    });
    assert_eq!(column(&jobs(), "end_is_estimate"), "false true false");
    assert!(agent.terminate().success());
    assert_eq!(column(&of_store(&folder, "jobs"), "user"), "- - -");
    let store = folder.path().join("store");
    assert!(has_text(&store, "cn00003") && !has_text(&store, "secret"));

    // Nothing would ever end the last job if the next agent left it running.
    succeeds(folder.command(RUN).args(["--count", "2"]));
    let jobs = of_store(&folder, "jobs --sort start");
    assert_eq!(column(&jobs, "end_is_estimate"), "false true true");
}

#[test]
fn a_scheduler_that_hangs_or_fails_is_logged_and_sweeping_goes_on() {
    let folder = Folder::new();
    let script = "if [ ! -e hung ]; then sleep 600 & echo $! >hung; wait
                  elif [ ! -e failed ]; then touch failed; echo no controller >&2; exit 7
                  else echo 5,$START,,cn00001; fi";
    let mut run = folder.command(RUN);
    run.args(["--jobs-timeout", "2s", "--jobs-command", script])
        .env("START", Timestamp::now().as_second().to_string());
    let (mut agent, address) = listening(&mut run);
    agent.wait_for("it gave no answer within 2s");
    let image = rows(&mut folder.command(&format!("pa image --agent {address}")));
    assert!(image[0]["sweep"].as_i64() > Some(2));
    let sleeper = std::fs::read_to_string(folder.path().join("hung")).unwrap();
    wait_until("what the command started has been killed", || {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", sleeper.trim()));
        status.is_err() || status.is_ok_and(|status| status.contains(") Z"))
    });
    agent.wait_for("exit status: 7. no controller");
    agent.wait_for("the jobs can be read again");
    wait_until("the job is listed", || {
        rows_if_any(&mut folder.command(&format!("jobs --agent {address}"))).len() == 1
    });
    assert!(agent.terminate().success());
}

#[test]
fn a_file_that_never_opens_does_not_hold_up_the_agents_end() {
    let folder = Folder::new();
    succeeds(Command::new("mkfifo").arg(folder.path().join("jobs.csv")));
    let report = rows(
        folder
            .command(RUN)
            .args(["--jobs", "jobs.csv", "--count", "3"]),
    );
    assert_eq!(report[0]["sweeps"], 3);
    let error = fails(&mut folder.command("jobs --store store"), 1);
    assert!(error.contains("no jobs are recorded"), "{error}");
}

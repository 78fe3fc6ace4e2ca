//! Jobs of a real slurmctld, on a simulated fabric.

use rig::{Slurm, output_of, wait_until};
use serde_json::Value;

use super::*;
use crate::common::succeeds;

const HOSTILE_NAME: &str = "x|y\n99|99|RUNNING|1|2|cn00001|root|\x1b[2J";

/// Starts a job, and returns its id.
fn allocate(slurm: &Slurm, hosts: &str, name: &str) -> String {
    let mut salloc = slurm.command("salloc");
    let output = salloc
        .args(["--no-shell", "-w", hosts, "-J", name])
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    let mut granted = said
        .lines()
        .filter_map(|line| line.split_once("Granted job allocation "));
    granted.next().expect(&said).1.to_owned()
}

/// A madsweep command in the controller's namespace.
fn inside(slurm: &Slurm, folder: &Folder, words: &str) -> Command {
    let mut command = slurm.command(env!("CARGO_BIN_EXE_madsweep"));
    command
        .args(words.split_whitespace())
        .current_dir(folder.path());
    command
}

#[test]
#[ignore = "needs slurmctld, and root for a network namespace"]
fn an_array_is_its_tasks_and_a_requeued_task_ends_its_run() {
    let slurm = Slurm::start(&["cn00001", "cn00002"], None);
    slurm.make_idle("cn[00001-00002]");
    let folder = Folder::new();
    let run = "run --fabric sim:fat-tree:2 --interval 200ms --jobs slurm --jobs-interval 1s";
    let (mut agent, address) = listening(&mut inside(&slurm, &folder, run));
    let array = [
        "--parsable",
        "--array=1-2",
        "--output=/dev/null",
        "--wrap=sleep 600",
    ];
    let array = output_of(slurm.command("sbatch").args(array));
    let array = array.trim();
    let tasks = || {
        let jobs = format!("jobs --agent {address} --job {array} --sort start");
        rows_if_any(&mut inside(&slurm, &folder, &jobs))
    };
    wait_until("both tasks have started", || tasks().len() == 2);
    assert_eq!(column(&tasks(), "job"), format!("{array}_1 {array}_2"));
    assert_eq!(column(&tasks(), "user"), "- -");

    // Without a slurmd, the controller soon requeues the task by itself, and then refuses this.
    _ = slurm
        .command("scontrol")
        .args(["requeue", &format!("{array}_1")])
        .output();
    wait_until("the first task's run has ended", || {
        tasks()[0]["end_is_estimate"] == true
    });
    assert!(agent.terminate().success());
}

#[test]
#[ignore = "needs slurmctld, and root for a network namespace"]
fn the_victims_diagnosis_names_the_root_and_the_job_that_caused_it() {
    let hosts = Vec::from_iter((1..=128).map(|host| format!("cn{host:05}")));
    let slurm = Slurm::start(&hosts, None);
    slurm.make_idle("cn[00001-00128]");
    let culprit = allocate(&slurm, CULPRITS, HOSTILE_NAME);
    let victim = allocate(&slurm, VICTIMS, "victim");
    let bystander = allocate(&slurm, BYSTANDERS, "bystander");
    // Neither a job that waits nor an array's waiting tasks have run.
    let waiting = ["--hold", "--array=1-3", "--output=/dev/null", "--wrap=true"];
    output_of(slurm.command("sbatch").args(waiting));

    let folder = Folder::new();
    folder.write("fabric.toml", congested());
    let inside = |words: &str| inside(&slurm, &folder, words);
    let run = "run --fabric sim:fabric.toml --interval 200ms --store store --jobs slurm \
               --jobs-interval 1s --job-names";
    let (mut agent, address) = listening(inside(run).env("SQUEUE_USERS", "nobody"));
    let of_agent = |words: &str| rows_if_any(&mut inside(&format!("{words} --agent {address}")));
    wait_until("the victim's job has a finding", || {
        !of_agent(&format!("diagnose --job {victim}")).is_empty()
    });
    // Slurm's times are whole seconds, so a shorter job might have no sweep.
    wait_until("the victim's job has run for a while", || {
        let jobs = of_agent(&format!("jobs --job {victim}"));
        jobs.first()
            .is_some_and(|job| job["seconds"].as_f64() > Some(3.0))
    });
    output_of(slurm.command("scancel").arg(&victim));
    wait_until("the victim's job has ended", || {
        of_agent(&format!("jobs --job {victim}"))
            .first()
            .is_some_and(|job| !job["end"].is_null())
    });
    assert!(agent.terminate().success());
    assert!(
        !agent.output().contains("cannot read the jobs"),
        "{}",
        agent.output()
    );

    let findings = of_store(&folder, &format!("diagnose --job {victim}"));
    let found = ["kind", "peer_name", "source_jobs", "victim_jobs"].map(|of| column(&findings, of));
    assert_eq!(found, ["congestion", ROOT, &culprit, &victim]);
    let prose = succeeds(&mut folder.command(&format!("diagnose --store store --job {victim}")));
    assert!(
        prose.contains(&format!("which ran job {culprit}")),
        "{prose}"
    );
    assert_eq!(
        of_store(&folder, &format!("diagnose --job {bystander}")),
        [] as [Value; 0]
    );

    let jobs = of_store(&folder, "jobs --sort start");
    assert_eq!(
        column(&jobs, "job"),
        format!("{culprit} {victim} {bystander}")
    );
    assert_eq!(
        column(&jobs, "hosts"),
        format!("{CULPRITS} {VICTIMS} {BYSTANDERS}")
    );
    assert_eq!(column(&jobs, "user"), "root root root");
    assert_eq!(column(&jobs, "end_is_estimate"), "false false false");
    assert_eq!(jobs[0]["name"], HOSTILE_NAME);
    let waits = jobs
        .iter()
        .map(|job| job["wait_share"].as_f64().unwrap() > 0.1);
    assert_eq!(Vec::from_iter(waits), [true, true, false]);
    let table = succeeds(&mut folder.command("jobs --store store"));
    assert!(table.contains(r"root|\u{1b}[2J"), "{table}");
}

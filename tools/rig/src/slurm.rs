//! A real slurmctld, alone in a network namespace that has only loopback. It needs root.

use std::ffi::OsStr;
use std::fmt::Write;
use std::fs::{self, File};
use std::process::Command;

use tempfile::TempDir;

use crate::process::{Process, output_of, wait_until};

/// Without a second address, Slurm's commands cannot look up the first.
const START: &str = "ip link set lo up; ip address add 127.0.0.2/8 dev lo; exec slurmctld -D -i";
const SETTINGS: &str = "\
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdTimeout=0
ReturnToService=2
SelectType=select/cons_tres
";
/// Parts of the errors that every start logs: it finds no saved state, and Debian's build looks for PMIx.
const USUAL_ERRORS: [&str; 3] = ["state file", "be lost", "pmix"];

/// A controller whose nodes have no slurmd. It is killed when dropped.
pub struct Slurm {
    controller: Process,
    dir: TempDir,
}

impl Slurm {
    /// `hosts` are the names of its nodes. `topology` is the text of a `topology.conf`.
    pub fn start(hosts: &[impl AsRef<str>], topology: Option<&str>) -> Slurm {
        let dir = TempDir::new().unwrap();
        let path = dir.path();
        let mut conf = format!(
            "{SETTINGS}StateSaveLocation={0}\nSlurmctldPidFile={0}/pid\n",
            path.display()
        );
        if let Some(topology) = topology {
            fs::write(path.join("topology.conf"), topology).unwrap();
            conf += "TopologyPlugin=topology/tree\n";
        }
        for (host, port) in hosts.iter().zip(17001..) {
            let host = host.as_ref();
            let address = "NodeHostname=localhost NodeAddr=127.0.0.1";
            writeln!(conf, "NodeName={host} {address} Port={port} CPUs=1").unwrap();
        }
        conf += "PartitionName=p Nodes=ALL Default=YES\n";
        fs::write(path.join("slurm.conf"), conf).unwrap();

        let log = File::create(path.join("log")).unwrap();
        let controller = Process::spawn(
            Command::new("unshare")
                .args(["--net", "sh", "-ec", START])
                .env("SLURM_CONF", path.join("slurm.conf"))
                .stdout(log.try_clone().unwrap())
                .stderr(log),
        );
        let mut slurm = Slurm { controller, dir };
        wait_until("slurmctld runs", || {
            assert!(!slurm.controller.has_ended(), "{}", slurm.log());
            slurm.log().contains("Running as primary controller")
        });
        wait_until("slurmctld answers", || {
            let ping = slurm.command("scontrol").arg("ping").output().unwrap();
            String::from_utf8_lossy(&ping.stdout).contains("is UP")
        });
        slurm
    }

    /// A program that runs in the controller's namespace, where Slurm's commands reach it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command
            .args(["--net", "--target", &self.controller.0.id().to_string()])
            .arg(program)
            .env("SLURM_CONF", self.dir.path().join("slurm.conf"));
        command
    }

    /// What `scontrol` prints for these words.
    #[track_caller]
    pub fn scontrol(&self, words: &str) -> String {
        output_of(self.command("scontrol").args(words.split_whitespace()))
    }

    /// Makes the nodes of a host list idle, so that `salloc --no-shell` can start jobs on them.
    pub fn make_idle(&self, hosts: &str) {
        self.scontrol(&format!("update nodename={hosts} state=down reason=test"));
        self.scontrol(&format!("update nodename={hosts} state=idle"));
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    /// The log's errors and warnings, but for those of every start.
    pub fn errors(&self) -> Vec<String> {
        let is_unusual = |line: &&str| {
            let line = line.to_lowercase();
            let has = |words: &[&str]| words.iter().any(|word| line.contains(word));
            has(&["error", "fatal", "warning"]) && !has(&USUAL_ERRORS)
        };
        let log = self.log();
        log.lines().filter(is_unusual).map(String::from).collect()
    }
}

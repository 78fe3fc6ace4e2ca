//! Real agents on a served fabric: restarts, failovers, silences, `health` and the drain script.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rig::{Ibsim, Preload, wait_until};
use serde_json::Value;
use tempfile::TempDir;

use super::{case, summary};
use crate::common::{Running, fails, madsweep, rows, succeeds};

/// `cn00005`'s link is slow, and one of `leaf-02-00`'s uplinks is bad.
const TWO_FAULTS: &str = r#"
topology = "fat-tree:4"
fault = [
    { kind = "retrain", node = "cn00005 mlx5_0", rate = "1xHDR" },
    { kind = "counter-rate", node = "leaf-02-00", port = 3, counter = "rcv_errors", per_second = 500 },
]"#;

struct Site {
    dir: TempDir,
    preload: Preload,
    _simulator: Running,
}

struct Agent {
    running: Running,
    address: String,
}

impl Site {
    fn new(scenario: &str) -> Site {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("fabric.toml"), scenario).unwrap();
        let preload = Preload::default();
        let mut serve = madsweep(["sim", "serve", "fabric.toml", "--sockname"]);
        let mut simulator = Running::start(serve.arg(preload.sockname()).current_dir(&dir));
        simulator.wait_for("ready");
        Site {
            dir,
            preload,
            _simulator: simulator,
        }
    }

    fn command(&self, words: &str) -> Command {
        let mut command = madsweep(words.split_whitespace());
        command.current_dir(&self.dir).env_remove("MADSWEEP_TOKEN");
        command.env("STATE_DIRECTORY", self.dir.path());
        command
    }

    fn agent(&self, flags: &str) -> Agent {
        let sockname = self.preload.sockname();
        let words = format!(
            "run --fabric ibsim:{sockname} --listen 127.0.0.1:0 --read-token-file read-token {flags}"
        );
        let mut running = Running::start(&mut self.command(&words));
        let line = running.wait_for("listening on");
        Agent {
            running,
            address: line.rsplit('/').next().unwrap().to_owned(),
        }
    }

    fn ask(&self, agent: &Agent, words: &str) -> Command {
        self.command(&format!("{words} --agent {}", agent.address))
    }

    /// The agent's findings, once it has `count`.
    fn findings(&self, agent: &Agent, count: usize) -> Vec<Value> {
        let mut findings = Vec::new();
        wait_until(&format!("there are {count} findings"), || {
            let output = self.ask(agent, "diagnose --format json").output().unwrap();
            findings = serde_json::from_slice(&output.stdout).unwrap_or_default();
            findings.len() >= count
        });
        findings
    }
}

impl Agent {
    fn get(&self, path: &str) -> String {
        let request = ureq::get(format!("http://{}{path}", self.address));
        let mut response = request.config().proxy(None).build().call().unwrap();
        response.body_mut().read_to_string().unwrap()
    }

    fn finding_series(&self) -> Vec<String> {
        let text = self.get("/metrics");
        let lines = text
            .lines()
            .filter(|line| line.starts_with("madsweep_finding{"));
        lines.map(str::to_owned).collect()
    }
}

fn identities(findings: &[Value]) -> Vec<[&Value; 4]> {
    let identity = |of| ["id", "since", "state", "silenced"].map(|column| &(of as &Value)[column]);
    findings.iter().map(identity).collect()
}

#[test]
fn findings_are_still_open_after_a_restart() {
    // The faults wait until the first agent has surely seen the fabric whole.
    let site = Site::new(&case("restart").replace("at = \"2s\"", "at = \"8s\""));
    let mut first = site.agent("--store s --interval 500ms");
    let before = site.findings(&first, 2);
    assert_eq!(
        summary(&before),
        ["silent-node open spine-06-01", "down-link open leaf-00-02"]
    );
    assert_eq!(before[0]["title"], "Dead switch");
    assert!(first.running.terminate().success());
    for finding in &before {
        let line = format!("finding {} opened: ", finding["id"].as_str().unwrap());
        assert_eq!(first.running.output().matches(&line).count(), 1);
    }

    let mut second = site.agent("--store s --interval 500ms --count 8");
    assert!(second.running.wait().success());
    assert!(!second.running.output().contains(" opened: "));
    let after = rows(&mut site.command("diagnose --store s --since -3"));
    assert_eq!(identities(&after), identities(&before));
    assert!(after.iter().all(|finding| finding["ongoing"] == true));
}

#[test]
fn a_standby_that_never_saw_the_dead_hardware_still_sees_its_faults() {
    let site = Site::new(&case("restart").replace("at = \"2s\"", "at = \"8s\""));
    let primary = site.agent("--store a --interval 1s");
    let before = site.findings(&primary, 2);
    let flags = format!(
        "--store b --interval 1s --count 6 --standby-of {}",
        primary.address
    );
    let mut standby = site.agent(&flags);
    standby.running.wait_for("following");
    site.findings(&standby, 2);
    drop(primary);
    assert!(standby.running.wait().success());
    let after = rows(&mut site.command("diagnose --store b --since -2"));
    assert_eq!(identities(&after), identities(&before));
    assert!(after.iter().all(|finding| finding["ongoing"] == true));
}

#[test]
fn findings_and_silences_survive_a_failover() {
    let site = Site::new(TWO_FAULTS);
    let primary = site.agent("--store a --interval 1s");
    site.findings(&primary, 2);
    let silence = "silence add --hosts cn00005 --reason T-1 --for 1h";
    succeeds(&mut site.ask(&primary, silence));
    let before = site.findings(&primary, 2);
    let flags = format!("--store b --interval 1s --standby-of {}", primary.address);
    let mut standby = site.agent(&flags);
    wait_until("the standby has the primary's findings", || {
        identities(&site.findings(&standby, 2)) == identities(&before)
    });
    assert!(fails(&mut site.ask(&standby, silence), 1).contains("ask its primary"));

    drop(primary);
    standby.running.wait_for("going on with 2 open finding(s)");
    wait_until("it exports them", || standby.finding_series().len() == 2);
    assert_eq!(identities(&site.findings(&standby, 2)), identities(&before));
    assert_eq!(rows(&mut site.ask(&standby, "silence list")).len(), 1);
}

#[test]
fn a_silence_needs_the_token_shows_everywhere_and_ends() {
    let site = Site::new(TWO_FAULTS);
    let mut agent = site.agent("--store s --interval 200ms");
    site.findings(&agent, 2);
    let silenced = |agent: &Agent| -> Vec<bool> {
        let findings = site.findings(agent, 2);
        findings.iter().map(|of| of["silenced"] == true).collect()
    };
    let add =
        |agent: &Agent, flags: &str| site.ask(agent, &format!("silence add --reason T-7 {flags}"));

    let refused = fails(
        &mut add(&agent, "--kind slow-link --for 1h --token-file read-token"),
        1,
    );
    assert!(refused.contains("only reads"), "{refused}");
    for (flags, status, expected) in [
        ("--kind slow --for 1h", 2, "not a kind of finding"),
        ("--kind slow-link --for soon", 2, "as in 90s"),
        ("--switch leaf-9 --for 1h", 1, "no node has the name"),
        ("--link leaf-02-00/9 --for 1h", 2, "its ports are 1 to 4"),
        ("--link leaf-02-00 --for 1h", 2, "NODE/PORT"),
    ] {
        let told = fails(&mut add(&agent, flags), status);
        assert!(told.contains(expected), "{flags}: {told}");
    }
    for (flags, expected) in [
        ("--kind slow-link", [false, true]),
        ("--switch LEAF-02-00", [true, false]),
        ("--link spine-02-00/1", [true, false]),
        ("--link leaf-02-00/4", [false, false]),
        (
            "--hosts cn00005.example.org --kind bad-cable",
            [false, false],
        ),
        ("--hosts cn000[01-09]", [false, true]),
    ] {
        let added = rows(&mut add(&agent, &format!("{flags} --for 7d")));
        assert_eq!(silenced(&agent), expected, "{flags}");
        let id = added[0]["id"].as_str().unwrap();
        succeeds(&mut site.ask(&agent, &format!("silence remove {id}")));
        assert_eq!(silenced(&agent), [false, false]);
    }

    succeeds(&mut add(&agent, "--hosts cn00005 --for 1h"));
    succeeds(&mut add(&agent, "--kind bad-cable --for 1s"));
    wait_until("one expires", || silenced(&agent) == [false, true]);
    assert!(agent.running.terminate().success());
    let listed = rows(&mut site.command("silence list --store s"));
    assert_eq!((listed.len(), &listed[0]["findings"]), (1, &1.into()));
    let prose = succeeds(&mut site.command("diagnose --store s"));
    assert!(prose.contains("Slow link (silenced)") && prose.contains("Silenced  T-7"));

    let agent = site.agent("--store s --interval 200ms");
    wait_until("it exports them", || agent.finding_series().len() == 2);
    let series = agent.finding_series();
    for label in [
        r#"madsweep_fabric="default""#,
        r#"madsweep_finding_kind="slow-link",madsweep_finding_severity="warning""#,
        r#"madsweep_finding_silenced="true""#,
        r#"madsweep_peer_name="cn00005 mlx5_0""#,
    ] {
        assert!(series[1].contains(label), "{series:?}");
    }
    assert!(
        agent
            .get("/api/v1/health?hosts=cn00005")
            .contains("(silenced: T-7)")
    );
}

#[test]
fn a_user_closes_a_finding_and_a_fault_that_goes_on_is_named_anew() {
    let site = Site::new(TWO_FAULTS);
    let mut agent = site.agent("--interval 200ms");
    let findings = site.findings(&agent, 2);
    let [cable, slow] = [0, 1].map(|at| findings[at]["id"].as_str().unwrap());
    let told = fails(
        &mut site.ask(&agent, &format!("close {cable} 12 --as retired")),
        1,
    );
    assert!(told.contains("so none was closed"), "{told}");
    succeeds(&mut site.ask(&agent, &format!("close {slow} --as retired --reason T-2")));
    agent
        .running
        .wait_for(&format!("finding {slow} closed as retired"));
    succeeds(&mut site.ask(&agent, &format!("close {cable} --as repaired")));
    assert_eq!(
        summary(&site.findings(&agent, 3)),
        [
            "bad-cable open leaf-02-00",
            "bad-cable closed leaf-02-00",
            "slow-link closed leaf-01-00"
        ]
    );
}

#[test]
fn the_script_drains_an_unhealthy_node_and_no_other() {
    let site = Site::new(TWO_FAULTS);
    let mut agent = site.agent("--store s --interval 200ms");
    site.findings(&agent, 2);
    for (hosts, status) in [("cn00009", 0), ("cn00009,cn9", 1), ("cn9,cn00005", 3)] {
        wait_until(&format!("health of {hosts} ends with {status}"), || {
            let mut health = site.ask(&agent, &format!("health --hosts {hosts}"));
            health.output().unwrap().status.code() == Some(status)
        });
    }
    let all: Value = serde_json::from_str(&agent.get("/api/v1/health")).unwrap();
    assert_eq!(all.as_array().unwrap().len(), 16);

    let bin = site.dir.path().join("bin");
    fs::create_dir(&bin).unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_madsweep"), bin.join("madsweep")).unwrap();
    let recorder = "#!/bin/sh\nprintf '%s\\n' \"$@\" >>drained\n";
    fs::write(bin.join("scontrol"), recorder).unwrap();
    fs::set_permissions(bin.join("scontrol"), fs::Permissions::from_mode(0o755)).unwrap();
    let address = agent.address.clone();
    let prolog = |node: &str| {
        let script = "/../../packaging/slurm/madsweep-drain";
        let mut command = Command::new(format!("{}{script}", env!("CARGO_MANIFEST_DIR")));
        command.current_dir(&site.dir).env_clear().env("PATH", &bin);
        command.env("MADSWEEP_AGENT", &address);
        command.env("MADSWEEP_TOKEN_FILE", "read-token");
        let output = command.env("SLURMD_NODENAME", node).output().unwrap();
        output.status.code().unwrap()
    };
    assert_eq!(["cn00009", "cn9", "cn00005"].map(prolog), [0, 0, 1]);
    assert!(agent.running.terminate().success());
    assert_eq!(prolog("cn00005"), 0);
    let drained = fs::read_to_string(site.dir.path().join("drained")).unwrap();
    let words: Vec<&str> = drained.lines().collect();
    assert_eq!(words[..3], ["update", "NodeName=cn00005", "State=DRAIN"]);
    assert!(words[3].ends_with("Slow link: leaf-01-00 port 1 <-> cn00005 mlx5_0 port 1"));
    assert_eq!(words.len(), 4);
}

#[test]
fn stale_data_gives_no_verdict() {
    let dir = TempDir::new().unwrap();
    let mut bench = rig::virtual_time::Bench::new(TWO_FAULTS);
    let mut writer = store::Writer::open(dir.path(), "default").unwrap();
    for _ in 0..5 {
        writer.append(&bench.sweep()).unwrap();
    }
    writer.close().unwrap();
    let health = |flags: &str| {
        let words = format!("health --hosts cn00005,cn00006 {flags} --store");
        let mut command = madsweep(words.split_whitespace());
        let output = command.arg(dir.path()).output().unwrap();
        (
            output.status.code(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    let (status, table) = health("");
    assert_eq!(status, Some(1));
    assert_eq!(table.matches("the data is stale").count(), 2, "{table}");
    assert_eq!(health("--at 5").0, Some(3));
}

/// More than the API's pools hold, and all connect before any asks.
#[test]
fn every_one_of_many_calls_at_once_is_answered() {
    let site = Site::new(TWO_FAULTS);
    let agent = site.agent("--interval 200ms");
    site.findings(&agent, 2);
    let connect = |_| TcpStream::connect(&agent.address).unwrap();
    let mut clients: Vec<TcpStream> = (0..600).map(connect).collect();
    for client in &mut clients {
        let request = "GET /api/v1/health?hosts=cn00005 HTTP/1.1\r\nHost: localhost\r\n\r\n";
        client.write_all(request.as_bytes()).unwrap();
    }
    for mut client in clients {
        let mut answer = String::new();
        client.read_to_string(&mut answer).unwrap();
        assert!(answer.contains(r#""verdict":"unhealthy""#), "{answer}");
    }
}

#[test]
fn a_mass_failure_has_bounded_series_and_the_worst_is_among_them() {
    let mut scenario = "topology = 'fat-tree:18'\n".to_owned();
    let mut reboot = |node: String| {
        scenario +=
            &format!("[[fault]]\nkind = 'reboot'\nnode = '{node}'\nat = '3s'\ndown = '1h'\n");
    };
    for host in 100..1300 {
        reboot(format!("cn{host:05} mlx5_0"));
    }
    reboot("core-03-03".to_owned());
    let mut bench = rig::virtual_time::Bench::new(&scenario);
    let metrics = metrics::Metrics::new("east", metrics::PortSeries::None);
    let watcher = server::Watcher::default();
    for _ in 0..15 {
        metrics.findings(watcher.observe(&bench.sweep(), Default::default()));
    }
    let mut text = Vec::new();
    metrics.prometheus(&mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    assert_eq!(text.matches("\nmadsweep_finding{").count(), 1000);
    for line in [
        r#"madsweep_finding_title="Dead switch""#,
        r#"madsweep_findings{madsweep_fabric="east",madsweep_finding_severity="warning"} 1200"#,
        r#"madsweep_omitted_findings{madsweep_fabric="east",madsweep_finding_severity="warning"} 201"#,
    ] {
        assert!(text.contains(line), "{line}");
    }
}

#[test]
#[ignore = "needs ibsim, OpenSM and infiniband-diags"]
fn the_printed_command_disables_the_port_under_ibsim() {
    let dir = TempDir::new().unwrap();
    let dump = dir.path().join("fabric.topo");
    fs::write(
        &dump,
        succeeds(&mut madsweep(["discover", "--fabric", "sim:fat-tree:4"])),
    )
    .unwrap();
    let ibsim = Ibsim::start(&dump);
    let fabric = format!("ibsim:{}", ibsim.sockname());
    let mut run = madsweep([
        "run",
        "--interval",
        "200ms",
        "--store",
        "s",
        "--fabric",
        &fabric,
    ]);
    let mut agent = Running::start(run.current_dir(&dir));
    agent.wait_for("sweeping");
    let ports = rows(&mut madsweep(["discover", "--fabric", &fabric]));
    let leaf = ports
        .iter()
        .find(|port| port["name"] == "leaf-02-00")
        .unwrap();
    let id = format!("S-{}", &leaf["guid"].as_str().unwrap()[2..]);
    ibsim.console(&format!(
        "PerformanceSet \"{id}\"[1] PortCounters.PortRcvErrors=900"
    ));
    agent.wait_for("leaf-02-00 port 1");
    assert!(agent.terminate().success());

    let findings = rows(madsweep(["diagnose", "--store", "s"]).current_dir(&dir));
    let command = findings[0]["command"].as_str().unwrap();
    let (program, arguments) = command.split_once(' ').unwrap();
    let output = succeeds(ibsim.tool(program).args(arguments.split(' ')));
    let after = output.split("After PortInfo set").nth(1).unwrap();
    assert!(
        after.contains(&format!("Lid {} port 1", findings[0]["lid"])),
        "{output}"
    );
    assert!(after.contains("Disabled"), "{output}");
}

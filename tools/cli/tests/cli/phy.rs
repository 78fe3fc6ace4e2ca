//! `phy`, `inventory` and `doctor --phy`, from a store and from an agent.

use crate::common;

use std::path::Path;
use std::process::Command;

use common::{Running, fails, madsweep, rows, succeeds};
use rig::wait_until;
use serde_json::{Value, json};
use tempfile::TempDir;

const SCENARIO: &str = r#"
topology = "fat-tree:4"
devices = [{ nodes = ["cn00016 mlx5_0"], generation = "basic", registers = false, psid = "=1+\u001b[2J" }]
fault = [
    { kind = "ber", node = "leaf-00-00", port = 3, raw = 2e-5, effective = 1e-8, symbol = 1e-9, lane = 2 },
    { kind = "optics", node = "core-00-00", port = 2, rx_power = -13, lane = 1 },
    { kind = "fan", node = "leaf-01-00", fan = 3 },
    { kind = "temperature", node = "leaf-01-00", temperature = 108 },
]
"#;

struct Site(TempDir);

impl Site {
    fn new(scenario: &str) -> Site {
        let site = Site(TempDir::new().unwrap());
        std::fs::write(site.0.path().join("fabric.toml"), scenario).unwrap();
        site
    }

    fn command(&self, line: &str) -> Command {
        let mut command = madsweep(line.split_whitespace());
        command.current_dir(&self.0);
        command
    }

    fn rows(&self, line: &str) -> Vec<Value> {
        rows(&mut self.command(line))
    }

    /// Runs an agent with a store until `ports` ports have a raw BER, and returns it with its URL.
    fn agent(&self, fabric: &str, flags: &str, ports: usize) -> (Running, String) {
        let mut agent = Running::start(&mut self.command(&format!(
            "run --fabric sim:{fabric} --interval 100ms --phy-interval 300ms --timeout 5s --store store \
             --listen 127.0.0.1:0 --token-file token {flags}"
        )));
        let url = agent
            .wait_for("listening on")
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned();
        agent.wait_for("will grow");
        wait_until("every device has been read", || {
            let ask = |what: &str| -> Vec<Value> {
                let output = self
                    .command(&format!("{what} --agent {url} --format json"))
                    .output();
                serde_json::from_slice(&output.unwrap().stdout).unwrap_or_default()
            };
            let devices = ask("inventory devices");
            !devices.is_empty()
                && devices.iter().all(|row| !row["read_at"].is_null())
                && ask("phy")
                    .iter()
                    .filter(|row| row["status"] == "ok")
                    .count()
                    == ports
        });
        (agent, url)
    }
}

fn metrics(url: &str) -> String {
    let mut response = ureq::get(format!("{url}/metrics")).call().unwrap();
    response.body_mut().read_to_string().unwrap()
}

fn named<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    rows.iter().find(|row| row["name"] == name).unwrap()
}

#[track_caller]
fn assert_near(found: &Value, planted: f64) {
    assert!(
        (found.as_f64().unwrap() / planted - 1.0).abs() < 0.1,
        "{found} for {planted}"
    );
}

#[test]
fn an_agent_its_metrics_and_its_store_show_what_was_planted() {
    let site = Site::new(SCENARIO);
    let (mut agent, url) = site.agent("fabric.toml", "--phy all", 95);
    let check = |source: &str| {
        let links = site.rows(&format!("phy {source}"));
        assert_eq!(
            (&links[0]["name"], &links[0]["port"]),
            (&json!("leaf-00-00"), &json!(3))
        );
        assert_near(&links[0]["raw_ber"], 2e-5);
        assert_near(&links[0]["effective_ber"], 1e-8);
        assert_near(&links[0]["symbol_ber"], 1e-9);
        assert_eq!(
            (&links[0]["fec"], &links[0]["worst_lane"]),
            (&json!("rs-544"), &json!(2))
        );
        assert_eq!(
            (&links[95]["status"], &links[95]["raw_ber"]),
            (&json!("unsupported"), &Value::Null)
        );
        let table = succeeds(&mut site.command(&format!("phy {source} --limit 2")));
        assert!(
            table.contains(" 2.0e-5 ") && table.contains("link quality of 1 port(s) is unknown"),
            "{table}"
        );

        let devices = site.rows(&format!("inventory devices {source}"));
        let adapter = named(&devices, "cn00001 mlx5_0");
        assert_eq!(
            (&adapter["model"], &adapter["firmware"]),
            (&json!("ConnectX-7"), &json!("28.40.1000"))
        );
        let switch = named(&devices, "leaf-01-00");
        assert_eq!(
            (&switch["temperature_c"], &switch["faulty_fans"]),
            (&json!(108.0), &json!(1))
        );
        let csv = succeeds(&mut site.command(&format!("inventory devices {source} --format csv")));
        assert!(csv.contains(r"'=1+\u{1b}[2J"), "{csv}");

        let cables = site.rows(&format!("inventory cables {source} --hosts cn00002"));
        assert_eq!(
            (cables.len(), &cables[0]["serial"]),
            (2, &cables[1]["serial"])
        );
        assert_eq!(
            (&cables[0]["kind"], &cables[0]["rx_power_dbm"]),
            (&json!("copper"), &Value::Null)
        );
        let core = named(&devices, "core-00-00")["guid"].as_str().unwrap();
        let optics = site.rows(&format!("inventory cables {source} --guid {core} --port 2"));
        assert_near(&optics[0]["rx_power_dbm"], -13.0);
    };
    check(&format!("--agent {url}"));

    let metrics = metrics(&url);
    let count = |name: &str, label: &str| {
        let is_it = |line: &&str| line.starts_with(&format!("{name}{{")) && line.contains(label);
        metrics.lines().filter(is_it).count()
    };
    assert_eq!(count("madsweep_link_ber_ratio", "stage=\"raw\""), 10);
    assert_eq!(count("madsweep_link_ber_ratio", "stage=\"effective\""), 1);
    assert_eq!(count("madsweep_port_ber_ratio", "stage=\"symbol\""), 95);
    assert_eq!(count("madsweep_switch_temperature_celsius", ""), 20);
    assert_eq!(count("madsweep_switch_faulty_fans", "} 1"), 1);
    assert_eq!(count("madsweep_module_rx_power_dbm", ""), 64);
    assert_eq!(count("madsweep_phy_unread_ports", "} 1"), 1);

    assert!(agent.terminate().success());
    check("--store store");
    check("--store store --since 1");
    assert!(fails(&mut site.command("phy --store store --hosts nobody"), 1).contains("host"));
    assert!(fails(&mut site.command("phy --store store --port 3"), 2).contains("--guid"));
    succeeds(&mut site.command("store verify --store store"));
}

#[test]
fn the_findings_are_the_same_in_the_agent_its_metrics_its_store_and_its_successor() {
    let hidden = r#"{ kind = "ber", node = "cn00005 mlx5_0", effective = 1e-7 },"#;
    let site = Site::new(&SCENARIO.replace("fault = [", &format!("fault = [{hidden}")));
    let found = |source: &str| -> Vec<Value> {
        let columns = ["kind", "name", "state", "id", "serial", "lane"];
        let rows = site.rows(&format!("diagnose {source}"));
        let facts = |row: &Value| json!(columns.map(|column| &row[column]));
        rows.iter().map(facts).collect()
    };
    let (mut agent, url) = site.agent("fabric.toml", "--phy all", 95);
    let source = format!("--agent {url}");
    let expected = [
        ("switch-health", "leaf-01-00"),
        ("bad-cable", "leaf-00-00"),
        ("degrading-cable", "cn00005 mlx5_0"),
        ("optics", "core-00-00"),
    ];
    let is_expected = |findings: &[Value]| {
        let places = findings.iter().map(|row| json!([row[0], row[1]]));
        places.eq(expected.map(|place| json!(place)))
    };
    wait_until("all are named", || is_expected(&found(&source)));
    let live = found(&source);
    assert!(live[1..].iter().all(|row| row[4].is_string()), "{live:?}");
    let prose = succeeds(&mut site.command(&format!("diagnose {source}")));
    assert!(prose.contains("Cable     part "), "{prose}");
    assert!(prose.contains("link quality of 1 port "), "{prose}");
    let mut health = site.command(&format!("health {source} --hosts cn00005"));
    assert_eq!(health.output().unwrap().status.code(), Some(3));
    let metrics = metrics(&url);
    for (kind, _) in expected {
        assert!(metrics.contains(&format!("madsweep_finding_kind=\"{kind}\"")));
    }
    let typo = succeeds(&mut site.command(&format!("phy {source} --hosts cn00005,cn5")));
    assert!(typo.contains("no node's name begins with cn5"), "{typo}");

    assert!(agent.terminate().success());
    assert_eq!(found("--store store"), live);
    let (_successor, url) = site.agent("fabric.toml", "--phy all", 95);
    assert_eq!(found(&format!("--agent {url}")), live);
}

#[test]
fn by_default_no_register_is_read_and_the_answers_say_so() {
    let site = Site::new(SCENARIO);
    let (_agent, url) = site.agent("fabric.toml", "--otlp-ports none", 95);
    let links = succeeds(&mut site.command(&format!("phy --agent {url}")));
    assert!(
        links.contains("95 port(s) are lower bounds") && !links.contains("symbol_ber"),
        "{links}"
    );
    let cables = succeeds(&mut site.command(&format!("inventory cables --agent {url}")));
    assert!(
        cables.contains("96 port(s) are unknown: cables are read only by"),
        "{cables}"
    );
    let metrics = metrics(&url);
    assert!(metrics.contains("madsweep_link_ber_ratio{") && !metrics.contains("madsweep_port_ber"));

    succeeds(
        &mut site
            .command("run --fabric sim:fabric.toml --phy off --count 2 --interval 0 --store off"),
    );
    let nothing = succeeds(&mut site.command("phy --store off --limit 2"));
    assert!(nothing.contains("no device has been read"), "{nothing}");
}

fn replayed(file: &Path) -> (Vec<Value>, Vec<Value>) {
    let site = Site::new("");
    std::fs::copy(file, site.0.path().join("db_csv")).unwrap();
    let (_agent, url) = site.agent("db_csv", "--phy all", 0);
    let ask = |what: &str| site.rows(&format!("{what} --agent {url}"));
    (ask("inventory devices"), ask("phy"))
}

#[test]
fn a_snapshot_gives_its_firmware_fec_modes_and_temperatures_and_nothing_made_up() {
    let with_guid =
        |rows: &[Value], guid: &str| rows.iter().find(|row| row["guid"] == guid).unwrap().clone();
    let (devices, links) = replayed(&rig::small_db_csv());
    let switch = with_guid(&devices, "0x0002c90300e00020");
    assert_eq!(
        (&switch["temperature_c"], &switch["firmware"]),
        (&json!(58.0), &Value::Null)
    );
    assert!(links.iter().all(|row| row["raw_ber"].is_null()));

    let Some(file) = rig::ndr_db_csv() else {
        return;
    };
    let (devices, links) = replayed(&file);
    let facts = |guid: &str| {
        let row = with_guid(&devices, guid);
        json!([row["firmware"], row["psid"], row["temperature_c"]])
    };
    assert_eq!(
        facts("0x0002c90300d00020"),
        json!(["31.2012.1024", "MT_0000000579", 61.0])
    );
    assert_eq!(
        facts("0x0002c90300d00030"),
        json!(["28.40.1000", "MT_0000001120", 54.0])
    );
    assert_eq!(
        links.iter().filter(|row| row["fec"] == "rs-544").count(),
        10
    );
    assert!(links.iter().all(|row| row["raw_ber"].is_null()));
}

#[test]
fn doctor_tries_one_device_of_each_model_and_notices_a_counter_that_falls() {
    let doctor = "doctor --fabric sim:fabric.toml --timeout 5s --phy all";
    let checks = Site::new("topology = 'fat-tree:4'").rows(doctor);
    let found: Vec<_> = checks.iter().filter(|row| row["check"] == "phy").collect();
    assert_eq!(found.len(), 4);
    let is_fine = |row: &&Value| {
        row["status"] == "ok"
            && row["found"]
                .as_str()
                .unwrap()
                .contains("gave the registers")
    };
    assert!(found.iter().all(is_fine), "{found:?}");

    let clearing = Site::new(
        "topology = 'fat-tree:4'\ndevices = [{ model = 'quantum-2', nodes = ['core-00-00'], clears_on_read = true }]",
    );
    let output = clearing.command(doctor).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1), "{text}");
    assert!(
        text.contains("a counter of Quantum-2 31.2012.1024 (core-00-00) fell"),
        "{text}"
    );
}

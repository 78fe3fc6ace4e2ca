//! M_Keys, the SA's key and PM_Key, as a user gives and meets them.

use crate::common;

use std::fs;
use std::process::Command;

use common::{Running, fails, madsweep, rows, succeeds};
use rig::{Ibsim, IbsimOptions, wait_until};
use rustix::process::Signal;
use sim::{Fabric, Scenario};
use tempfile::TempDir;

/// A fabric with a key for each port, and OpenSM's cache for it in `cache`.
struct Site {
    dir: TempDir,
    fabric: Fabric,
}

impl Site {
    fn new() -> Site {
        let scenario = "topology = 'fat-tree:4'\n[subnet]\nm_key_per_port = true\n";
        let fabric = Fabric::new(&Scenario::from_toml(scenario).unwrap());
        let site = Site {
            dir: TempDir::new().unwrap(),
            fabric,
        };
        fs::create_dir(site.dir.path().join("cache")).unwrap();
        site.write("locked.toml", scenario);
        site.write("cache/guid2mkey", &site.fabric.guid2mkey());
        site.write("cache/neighbors", &site.fabric.neighbors());
        site.write("cache/guid2lid", "0x0002c90300000110 0x0011 0x0011\n");
        site
    }

    /// Replaces a file at once, as OpenSM does.
    fn write(&self, name: &str, text: &str) {
        fs::write(self.dir.path().join("new"), text).unwrap();
        fs::rename(self.dir.path().join("new"), self.dir.path().join(name)).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = madsweep(line.split(' '));
        command
            .args(["--fabric", "sim:locked.toml"])
            .current_dir(&self.dir);
        command
    }
}

#[test]
fn each_command_takes_opensms_cache() {
    let site = Site::new();
    for flag in ["--opensm-cache cache", "--guid2mkey cache/guid2mkey"] {
        assert_eq!(
            rows(&mut site.command(&format!("discover {flag}"))).len(),
            96
        );
    }
    succeeds(&mut site.command("doctor --opensm-cache cache"));
    for address in ["-D 0,1", "17"] {
        let text =
            succeeds(&mut site.command(&format!("smp nodedesc {address} --opensm-cache cache")));
        assert!(text.contains("leaf-00-00"), "{text}");
    }
    assert!(
        fails(&mut site.command("smp nodedesc 18 --opensm-cache cache"), 1)
            .contains("it was not asked")
    );
    fs::remove_file(site.dir.path().join("cache/neighbors")).unwrap();
    assert!(
        fails(&mut site.command("discover --opensm-cache cache"), 1).contains("cache/neighbors")
    );
}

#[test]
fn a_running_agent_reads_the_keys_again_when_they_change_and_on_reload() {
    let site = Site::new();
    let keys = site.fabric.guid2mkey();
    let without = |names: &[&str]| {
        let guids: Vec<String> = names
            .iter()
            .map(|name| site.fabric.guid_of(name).unwrap().to_string())
            .collect();
        let kept = keys
            .lines()
            .filter(|line| !guids.iter().any(|guid| line.starts_with(guid)));
        kept.collect::<Vec<_>>().join("\n")
    };
    site.write("cache/guid2mkey", &without(&["leaf-01-00", "leaf-02-00"]));
    site.write("all-keys", &keys);
    site.write("site.toml", "opensm-cache = 'cache'\n");
    let flags = "run --config site.toml --interval 100ms --listen 127.0.0.1:0 --token-file token";
    let mut agent = Running::start(&mut site.command(flags));
    let url = agent
        .wait_for("listening on")
        .rsplit(' ')
        .next()
        .unwrap()
        .to_owned();
    agent.wait_for("OpenSM's cache lacks their M_Keys");
    agent.wait_for("found 30 nodes");
    let finds = |switches: u64| {
        wait_until("the new switch is swept", || {
            let output = madsweep(["pa", "image", "--format", "json", "--agent", &url])
                .output()
                .unwrap();
            let image: serde_json::Value =
                serde_json::from_slice(&output.stdout).unwrap_or_default();
            image[0]["switches"] == switches
        })
    };
    site.write("cache/guid2mkey", &without(&["leaf-02-00"]));
    finds(19);
    site.write(
        "site.toml",
        "opensm-cache = 'cache'\nguid2mkey = 'all-keys'\n",
    );
    agent.signal(Signal::HUP);
    finds(20);
    let log = agent.output();
    assert!(
        keys.split_whitespace()
            .skip(1)
            .step_by(2)
            .all(|key| !log.contains(&key[2..])),
        "{log}"
    );
}

#[test]
fn no_error_shows_a_key() {
    let site = Site::new();
    site.write("site.toml", "sa-key = '0x5ec2e7z'\n");
    site.write("bad-keys", "0x0002c90300000110,0x5ec2e7\n");
    let cases = [
        ("discover --m-key 0x5ec2e7z", 2),
        ("discover --sa-key 0x5ec2e7z", 2),
        ("run --config site.toml", 1),
        ("discover --guid2mkey bad-keys", 1),
        ("smp nodeinfo 17 -y 0x5ec2e7z", 2),
        ("sa --smkey 0x5ec2e7z", 2),
    ];
    for (line, status) in cases {
        let error = fails(&mut site.command(line), status);
        assert!(
            error.to_lowercase().contains("key") && !error.contains("5ec2e7"),
            "{error}"
        );
    }
}

#[test]
fn doctor_and_the_log_name_pm_key() {
    let site = Site::new();
    site.write(
        "locked.toml",
        "topology = 'fat-tree:4'\n[[devices]]\ntype = 'switch'\npm_key = true\n",
    );
    let output = site.command("doctor --timeout 100ms").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        text.lines()
            .any(|line| line.starts_with("failed") && line.contains("PM_Key")),
        "{text}"
    );
    let log = site
        .command("run --count 2 --interval 0 --timeout 100ms")
        .output()
        .unwrap()
        .stderr;
    assert_eq!(
        String::from_utf8_lossy(&log)
            .matches("advertises PM_Key")
            .count(),
        1
    );
}

fn on(ibsim: &Ibsim, line: &str) -> Command {
    let mut command = madsweep(line.split(' '));
    command.args(["--fabric", &format!("ibsim:{}", ibsim.sockname())]);
    command
}

#[test]
#[ignore = "needs ibsim and opensm"]
fn opensm_takes_the_sa_key_and_its_cache_leads_to_every_port() {
    let ibsim = Ibsim::start_with(
        &rig::quirks(),
        IbsimOptions {
            without_sm: true,
            ..Default::default()
        },
    );
    let opensm = ibsim.preload().opensm("sa_key 0x5ec2e7\nm_key 0x1234");
    let links = rows(&mut on(&ibsim, "discover")).len();
    assert_eq!(
        rows(&mut on(&ibsim, "discover --discover sa --sa-key 0x5ec2e7")).len(),
        links
    );
    assert!(!opensm.log().contains("SA MAD ignored"));
    let _wrong = Running::start(&mut on(&ibsim, "discover --discover sa --sa-key 0xbad"));
    wait_until("OpenSM refuses the wrong key", || {
        opensm.log().contains("SM_Key: 0xbad !=")
    });
    assert_eq!(rows(&mut on(&ibsim, "sa NR 1 --sa-key 0x5ec2e7")).len(), 1);
    assert!(
        fails(&mut on(&ibsim, "sa NR 1 -t 200 --sa-key 0xbad"), 1).contains("the right --sa-key")
    );

    // ibsim checks no M_Key. With a different one for each port, a port is asked only if the cache names it.
    let cache = TempDir::new().unwrap();
    let files = ["neighbors", "guid2mkey", "guid2lid"];
    wait_until("OpenSM writes its cache", || {
        files.iter().all(|name| opensm.cache().join(name).exists())
    });
    for name in files {
        fs::copy(opensm.cache().join(name), cache.path().join(name)).unwrap();
    }
    let keys = fs::read_to_string(cache.path().join("guid2mkey")).unwrap();
    let guids = keys
        .lines()
        .filter_map(|line| line.split(' ').next())
        .filter(|guid| !guid.is_empty());
    let distinct: String = guids.map(|guid| format!("{guid} {guid}\n")).collect();
    fs::write(cache.path().join("guid2mkey"), distinct).unwrap();
    // Before any SMP, ibsim tells a client only its node's GUID. On a switch that is the port's too.
    assert_eq!(
        rows(
            on(&ibsim, "discover")
                .env("SIM_HOST", "S-0002c90300b00100")
                .arg("--opensm-cache")
                .arg(cache.path())
        )
        .len(),
        links
    );
    succeeds(
        on(&ibsim, "smp nodeinfo 1")
            .arg("--opensm-cache")
            .arg(cache.path()),
    );
}

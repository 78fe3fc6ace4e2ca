//! `run --plan`.

use rig::wait_until;
use rustix::process::Signal;

use super::{Folder, Site, cells, distinct};
use crate::common::{Running, fails, rows, succeeds};

#[test]
fn a_miswiring_is_a_finding_until_a_later_run_sees_it_repaired() {
    let planned = Site::load("rail-tree:2x2x4");
    let mut site = planned.clone();
    site.exchange(("gpu0006 mlx5_0", 1), ("gpu0006 mlx5_1", 1));
    site.unplug("leaf-00-1", 36);
    let folder = Folder::new();
    folder.write("plan.ndt", planned.ndt());
    let run = |site: &Site| {
        let words = "run --count 5 --interval 0 --store store --plan plan.ndt";
        succeeds(&mut site.command(&folder, words));
        rows(&mut folder.command("diagnose --store store"))
    };
    let opened = run(&site);
    assert_eq!(
        cells(&opened, "kind state severity"),
        ["miswired", "miswired", "missing-link"].map(|kind| format!("{kind} open warning"))
    );
    let health = |host: &str| folder.command(&format!("health --store store --hosts {host}"));
    fails(&mut health("gpu0006"), 3);
    succeeds(&mut health("gpu0005"));

    assert_eq!(cells(&run(&site), "id state"), cells(&opened, "id state"));
    let closed = run(&planned);
    assert_eq!(cells(&closed, "id"), cells(&opened, "id"));
    assert_eq!(distinct(cells(&closed, "outcome")), ["recovered"]);
    succeeds(&mut health("gpu0006"));
}

#[test]
fn the_configs_plans_are_reloaded_and_their_faults_are_metrics() {
    let site = Site::load("rail-tree:2x2x4");
    let mut other = site.clone();
    other.exchange(("leaf-00-0", 2), ("leaf-00-0", 20));
    let folder = Folder::new();
    folder.write("config.toml", "plan = ['accepted']\ninterval = '100ms'\n");
    let words = "run --config config.toml --listen 127.0.0.1:0 --token-file token";
    let message = fails(&mut site.command(&folder, words), 1);
    assert!(message.contains("cannot read the plan"), "{message}");

    folder.write("accepted", other.dump());
    let mut agent = Running::start(&mut site.command(&folder, words));
    let line = agent.wait_for("listening on");
    let address = line.rsplit('/').next().unwrap();
    let is_exported = || {
        let request = ureq::get(format!("http://{address}/metrics"));
        let mut response = request.config().proxy(None).build().call().unwrap();
        let text = response.body_mut().read_to_string().unwrap();
        let mut series = text
            .lines()
            .filter(|line| line.starts_with("madsweep_finding{"));
        series.any(|line| {
            line.contains(r#"madsweep_finding_kind="miswired""#)
                && line.contains(r#"madsweep_finding_severity="warning""#)
        })
    };
    agent.wait_for("opened: warning miswired");
    wait_until("the finding is a series", is_exported);

    // A technician's names for the switch and the port reach the finding, and silence it.
    let ask =
        |words: &str| folder.command(&format!("{words} --agent {address} --token-file token"));
    let prose = succeeds(&mut ask("diagnose"));
    assert!(prose.contains("port 20 (1/10/2), LID"), "{prose}");
    let silence = |link: &str| ask(&format!("silence add --for 1h --reason x --link {link}"));
    assert_eq!(
        cells(&rows(&mut silence("LEAF-00-0/1/10/2")), "port findings"),
        ["20 1"]
    );
    let by_guid = format!("{:#x}/1/1/1", site.guid("oss01 mlx5_0"));
    assert!(fails(&mut silence(&by_guid), 2).contains("panel labels"));

    folder.write("accepted", "half written");
    agent.signal(Signal::HUP);
    agent.wait_for("keeping the old config");
    assert!(is_exported());

    folder.write("accepted", site.dump());
    agent.signal(Signal::HUP);
    agent.wait_for("closed as");
    wait_until("the series has ended", || !is_exported());
    assert!(agent.terminate().success());
}

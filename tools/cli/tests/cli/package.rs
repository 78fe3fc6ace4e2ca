//! The Debian package, unpacked and run as its unit would run it.

use crate::common;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use common::{Running, madsweep, rows, succeeds};
use rustix::process::Signal;

const UNIT: &str = include_str!("../../../../packaging/madsweep.service");
const NOBODY: u32 = 65534;

fn settings(key: &str) -> impl Iterator<Item = &'static str> {
    UNIT.lines()
        .filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
}

/// The system calls that systemd means by `name`.
fn calls(name: &str) -> BTreeSet<String> {
    if !name.starts_with('@') {
        return [name.to_owned()].into();
    }
    let listing = succeeds(Command::new("systemd-analyze").args(["syscall-filter", name]));
    let members = listing
        .lines()
        .skip(1)
        .map(str::trim)
        .filter(|line| !line.starts_with('#'));
    members.flat_map(calls).collect()
}

fn unpack(root: &Path) {
    let mut build = Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../packaging/deb/build"
    ));
    build
        .arg(env!("CARGO_BIN_EXE_madsweep"))
        .arg(root)
        .env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    let package = succeeds(&mut build);
    succeeds(
        Command::new("dpkg-deb")
            .args(["--raw-extract", package.trim()])
            .arg(root),
    );
}

fn check_contents(root: &Path) {
    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap();
    succeeds(
        Command::new("md5sum")
            .args(["--check", "DEBIAN/md5sums"])
            .current_dir(root),
    );
    assert!(
        read("DEBIAN/control").contains("\nDepends: libc6 (>= ")
            && !read("DEBIAN/control").contains('$')
    );
    assert_eq!(
        read("DEBIAN/conffiles"),
        "/etc/madsweep/madsweep.toml\n/etc/modules-load.d/madsweep.conf\n"
    );
    assert!(
        read("usr/lib/systemd/system/madsweep@.service")
            .contains("--config /etc/madsweep/%i.toml\n")
    );

    let rules = read("usr/lib/udev/rules.d/90-madsweep.rules");
    let advice = agent::transport::OpenError::Permission("umad0".into()).to_string();
    assert!(advice.ends_with(rules.lines().last().unwrap()), "{advice}");

    succeeds(Command::new("systemd-sysusers").arg("--root").arg(root));
    assert!(
        read("etc/passwd").starts_with("madsweep:") && read("etc/group").starts_with("madsweep:")
    );

    // It wants to find the program and the man page, and only warns of a directive that it does not know.
    let unit = root.join("madsweep.service");
    fs::write(
        &unit,
        UNIT.replace("=/usr/bin", &format!("={}/usr/bin", root.display())),
    )
    .unwrap();
    let verdict = Command::new("systemd-analyze")
        .args(["verify", "--man=no"])
        .arg(unit)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&verdict.stderr);
    assert!(
        verdict.status.success() && !said.contains("madsweep"),
        "{said}"
    );
}

#[test]
#[ignore = "needs dpkg-dev, systemd and strace"]
fn the_package_does_the_main_job_within_the_limits_of_its_unit() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path();
    let state = scratch.path().join("state");
    unpack(root);
    check_contents(root);

    fs::create_dir(&state).unwrap();
    let systemd = UnixDatagram::bind(state.join("notify")).unwrap();
    systemd
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    for path in [root, &state, &state.join("notify")] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    }
    let told = || {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length])
            .trim()
            .to_owned()
    };

    // With -D the agent stays our child, and gets our signals.
    let mut command = Command::new("strace");
    command
        .args(["-D", "-f", "-o", "state/trace"])
        .current_dir(root);
    command.args(
        settings("ExecStart")
            .flat_map(str::split_whitespace)
            .map(|word| word.replacen("/usr", "usr", 1).replacen("/etc", "etc", 1)),
    );
    command.args(
        "--fabric sim:fat-tree:4 --interval 100ms --store state/store --listen 127.0.0.1:0"
            .split(' '),
    );
    command
        .env("NOTIFY_SOCKET", state.join("notify"))
        .env("STATE_DIRECTORY", &state);
    if rustix::process::getuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let mut agent = Running::start(&mut command);
    let url = agent
        .wait_for("listening on")
        .rsplit(' ')
        .next()
        .unwrap()
        .to_owned();
    assert_eq!([told(), told()], ["READY=1", "WATCHDOG=1"]);
    let ask = || {
        madsweep(["pa", "image", "--agent", &url])
            .output()
            .unwrap()
            .status
            .success()
    };
    rig::wait_until("a sweep is served", ask);
    agent.signal(Signal::HUP);
    agent.wait_for("reloaded");
    agent.signal(Signal::TERM);
    rig::wait_until("it says that it stops", || told() == "STOPPING=1");
    assert!(agent.wait().success(), "{}", agent.output());
    assert_eq!(
        rows(madsweep(["pa", "links", "--store"]).arg(state.join("store"))).len(),
        48
    );

    let allowed = settings("SystemCallFilter").fold(BTreeSet::new(), |allowed, set| {
        match set.strip_prefix('~') {
            Some(denied) => &allowed - &calls(denied),
            None => &allowed | &calls(set),
        }
    });
    let trace = fs::read_to_string(state.join("trace")).unwrap();
    let made = trace.lines().filter_map(|line| {
        Some(
            line.split_whitespace()
                .nth(1)?
                .split_once('(')?
                .0
                .to_owned(),
        )
    });
    let made: BTreeSet<String> = made.collect();
    assert!(
        made.contains("io_uring_setup") && made.contains("sched_setaffinity"),
        "{made:?}"
    );
    assert_eq!(&made - &allowed, BTreeSet::new());
}

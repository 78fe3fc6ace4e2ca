use std::os::unix::fs::PermissionsExt;

use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tempfile::TempDir;

use super::*;
use crate::SECOND;
use crate::transport::umad;

/// A device, its port, and how its files differ from those of an active InfiniBand port.
pub(crate) type Port<'a> = (&'a str, u8, &'a [(&'a str, &'a str)]);

const ROCE: (&str, &str) = ("link_layer", "Ethernet");
const DOWN: (&str, &str) = ("state", "1: DOWN");
const NO_GUID: (&str, &str) = ("gids/0", "fe80:0000:0000:0000:0000:0000:0000:0000");

pub(crate) fn tree(ports: &[Port<'_>]) -> (TempDir, Host) {
    let root = tempfile::tempdir().unwrap();
    let write = |path: String, text: &str| {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    };
    for (index, (device, number, changes)) in ports.iter().enumerate() {
        write(
            format!("sys/class/infiniband_mad/umad{index}/ibdev"),
            device,
        );
        write(
            format!("sys/class/infiniband_mad/umad{index}/port"),
            &number.to_string(),
        );
        write(format!("dev/infiniband/umad{index}"), "");
        let gid = format!("fe80:0000:0000:0007:0002:c903:0000:{:04x}", index + 1);
        let usual = [
            ("link_layer", "InfiniBand"),
            ("state", "4: ACTIVE"),
            ("gids/0", &gid),
            ("lid", "0x1a"),
            ("sm_lid", "0x2"),
            ("sm_sl", "11"),
            ("cap_mask", "0x2651e848"),
            ("pkeys/0", "0xffff"),
        ];
        for (name, text) in usual.iter().chain(*changes) {
            write(
                format!("sys/class/infiniband/{device}/ports/{number}/{name}"),
                text,
            );
        }
    }
    let host = Host::at(root.path());
    (root, host)
}

/// The general and the SMP device, or why there is none.
fn choice(ports: &[Port<'_>], device: Option<&str>) -> String {
    match tree(ports).1.choose(device, None) {
        Ok(chosen) => format!("{}, {}", chosen.general, chosen.smp),
        Err(error) => error.to_string(),
    }
}

#[test]
fn roce_ports_and_ports_without_a_guid_are_never_chosen() {
    let ports: [Port<'_>; 3] = [
        ("mlx5_0", 1, &[ROCE]),
        ("mlx5_1", 1, &[NO_GUID]),
        ("mlx5_2", 1, &[DOWN]),
    ];
    assert_eq!(choice(&ports, None), "mlx5_2 port 1, mlx5_2 port 1");
    assert!(choice(&ports, Some("mlx5_0")).starts_with("mlx5_0 port 1 is an Ethernet port;"));
    assert!(choice(&ports[..2], None).contains("Ethernet port, and mlx5_1 port 1 has no GUID;"));
    assert!(choice(&ports, Some("mlx4_0")).contains("no such port; choose among mlx5_0 port 1"));
    assert!(choice(&[], None).contains("no InfiniBand adapter"));
}

#[test]
fn an_active_port_comes_before_one_with_a_link_and_that_before_the_rest() {
    let ports: [Port<'_>; 3] = [
        ("a", 1, &[DOWN]),
        ("a", 2, &[("state", "2: INIT")]),
        ("b", 1, &[]),
    ];
    assert_eq!(choice(&ports, None), "b port 1, b port 1");
    assert_eq!(choice(&ports, Some("a")), "a port 2, a port 2");
}

#[test]
fn a_multi_plane_adapter_sends_smps_by_its_other_device() {
    let gid = ("gids/0", "fe80:0000:0000:0000:0002:c903:0000:00aa");
    let ports: [Port<'_>; 4] = [
        ("mlx5_0", 1, &[gid, ("cap_mask", "0x2651ec48")]),
        ("mlx5_1", 1, &[]),
        ("smi0", 1, &[gid, DOWN]),
        ("smi0", 2, &[gid]),
    ];
    assert_eq!(tree(&ports).1.candidates(None, None).len(), 2);
    for device in [None, Some("mlx5_0"), Some("smi0")] {
        assert_eq!(choice(&ports, device), "mlx5_0 port 1, smi0 port 2");
    }
}

#[test]
fn the_management_key_is_found_wherever_it_is() {
    let port = |keys: &[(&str, &str)]| tree(&[("a", 1, keys)]).1.ports()[0].local_port();
    let keys = [
        ("pkeys/0", "0x8001"),
        ("pkeys/1", "0x7fff"),
        ("pkeys/2", "0xffff"),
    ];
    assert_eq!(port(&keys).management_pkey, 2);
    assert_eq!(port(&keys[..2]).management_pkey, 1);
    let standing = Standing {
        number: 1,
        lid: Lid(26),
        subnet_prefix: 0xfe80 << 48 | 7,
        sm_lid: Lid(2),
        sm_sl: 11,
    };
    assert_eq!(port(&[]).standing, Some(standing));
}

#[test]
fn a_forbidden_device_is_named_with_the_udev_rule() {
    let (_root, host) = tree(&[("a", 1, &[])]);
    let chosen = host.choose(None, None).unwrap();
    fs::set_permissions(&chosen.smp.node, fs::Permissions::from_mode(0o000)).unwrap();
    let open = move || {
        // Root would open it regardless. Capabilities belong to a thread, so no other test is touched.
        let mut sets = capabilities(None).unwrap();
        sets.effective = CapabilitySet::empty();
        set_capabilities(None, sets).unwrap();
        umad::open(&chosen, 3, SECOND).err().unwrap().to_string()
    };
    let message = std::thread::spawn(open).join().unwrap();
    assert!(
        message.contains("dev/infiniband/umad0; run as root") && message.contains("udev rule"),
        "{message}"
    );
}

#[test]
fn an_omni_path_port_opens_only_with_the_management_key() {
    let files = [
        ("sl2sc/0", "0"),
        ("lid", "0xab0001"),
        ("pkeys/0", "0x8001"),
        ("pkeys/1", "0x7fff"),
    ];
    let (_root, host) = tree(&[("opap1s0", 1, &files)]);
    let chosen = host.choose(None, None).unwrap();
    assert_eq!(
        (chosen.general.technology.name(), chosen.general.lid),
        ("Omni-Path", Some(Lid(0xab_0001)))
    );
    let message = umad::open(&chosen, 3, SECOND).err().unwrap().to_string();
    assert!(
        message.starts_with("opap1s0 port 1 lacks Omni-Path's management key"),
        "{message}"
    );
}

#[test]
fn the_port_in_use_is_named_when_others_are_active() {
    let note = |ports: &[Port<'_>]| {
        let ports = tree(ports).1.candidates(None, None);
        choice_note(&ports[0], &ports)
    };
    assert_eq!(
        note(&[("a", 1, &[DOWN]), ("b", 1, &[]), ("c", 1, &[ROCE])]),
        None
    );
    let several = note(&[("a", 1, &[DOWN]), ("b", 1, &[]), ("c", 1, &[])]).unwrap();
    assert!(
        several.starts_with("using b port 1, and not c port 1,"),
        "{several}"
    );
}

#[test]
fn a_watch_sees_the_management_key_move_and_the_link_go_down() {
    let (root, host) = tree(&[("a", 1, &[("pkeys/0", "0x7fff"), ("pkeys/1", "0x0000")])]);
    let set = |name: &str, text: &str| {
        fs::write(
            root.path()
                .join("sys/class/infiniband/a/ports/1")
                .join(name),
            text,
        )
        .unwrap()
    };
    let port = host.ports().remove(0);
    let mut watch = Watch::new(host, port, 0);
    let mut at = |second: u64| match watch.look(second * SECOND, SECOND) {
        None => "same".to_owned(),
        Some(Change::Down) => "down".to_owned(),
        Some(Change::Reconfigured(port)) => format!("index {}", port.local_port().management_pkey),
    };
    assert_eq!(at(10), "same");
    set("pkeys/1", "0xffff");
    assert_eq!([at(15), at(16)], ["index 1", "same"]);
    set("pkeys/0", "0xffff");
    set("pkeys/1", "0x8001");
    assert_eq!(at(17), "index 0");
    set("state", "1: DOWN");
    assert_eq!(at(18), "down");
}

//! The flags and the config that choose the series.

use std::collections::BTreeSet;

use crate::common::{Folder, fails, succeeds};
use crate::otlp_collector::{Collector, Point, Reply};

fn exported(folder: &Folder, flags: &str) -> Vec<Point> {
    let collector = Collector::start(|_| Reply::Status(200));
    let words = format!(
        "run --timeout 5s --otlp-interval 1h --otlp {} {flags}",
        collector.url()
    );
    succeeds(&mut folder.command(&words));
    collector.points(0)
}

#[test]
fn ports_have_only_the_chosen_counters_and_the_chosen_labels() {
    let folder = Folder::new();
    folder.write("site.toml", "otlp-labels = ['Host', 'rail']\n");
    let flags = "--fabric sim:rail-tree:2x2x4 --count 2 --interval 100ms --config site.toml \
                 --otlp-counters XMIT_BYTES,symbol-errors";
    let points = exported(&folder, flags);
    let values = |name: &str, key: &str| -> BTreeSet<&str> {
        let of_series = points.iter().filter(|point| point.is(name, &[]));
        of_series
            .filter_map(|point| Some(&**point.attributes.get(key)?))
            .collect()
    };
    assert_eq!(
        values("hw.network.io", "network.io.direction"),
        ["transmit"].into()
    );
    assert_eq!(values("hw.errors", "error.type"), ["symbol_errors"].into());
    assert!(values("hw.network.packets", "hw.id").is_empty());
    assert!(values("madsweep.group.errors", "error.type").len() > 10);

    let place = [
        ("hw.name", "gpu0002 mlx5_1"),
        ("madsweep.host", "gpu0002"),
        ("madsweep.rail", "1"),
    ];
    for name in ["hw.network.io", "hw.network.up"] {
        assert!(points.iter().any(|point| point.is(name, &place)), "{name}");
        assert!(values(name, "madsweep.tier").is_empty());
    }
    let points = exported(&folder, &format!("{flags} --otlp-labels tier"));
    let leaf = [
        ("hw.name", "MF0;leaf-00-0:MQM9700/U1"),
        ("madsweep.tier", "1"),
    ];
    assert!(points.iter().any(|point| point.is("hw.network.up", &leaf)));

    for (flag, advice) in [
        ("counters", "is not a counter; use xmit_bytes"),
        ("labels", "use host, tier or rail"),
    ] {
        let said = fails(&mut folder.command(&format!("run --otlp-{flag} pod")), 2);
        assert!(said.contains(advice), "{said}");
    }
}

#[test]
fn a_virtual_fabric_has_a_groups_series_apart_from_a_group_of_its_name() {
    let folder = Folder::new();
    folder.write(
        "site.toml",
        "[[group]]\nname = 'main'\nhosts = 'cn00001'\n[[vf]]\nname = 'main'\npkey = 0x7fff\n",
    );
    let flags =
        "--fabric sim:fat-tree:4 --count 12 --interval 250ms --smp-rate 5000 --config site.toml";
    let points = exported(&folder, flags);
    let value = |name: &str, key: &str, group: &str, scope: &str| {
        let attributes = [(key, group), ("madsweep.scope", scope)];
        points
            .iter()
            .find(|point| point.is(name, &attributes))
            .map(|point| point.value)
    };
    assert_eq!(
        value("madsweep.group.ports", "madsweep.group", "main", "send"),
        Some(1.0)
    );
    assert_eq!(
        value("madsweep.group.ports", "madsweep.vf", "main", "internal"),
        Some(96.0)
    );
    assert_eq!(
        value(
            "madsweep.group.unread.ports",
            "madsweep.vf",
            "main",
            "internal"
        ),
        Some(0.0)
    );
    assert_eq!(
        value(
            "madsweep.group.throughput",
            "madsweep.vf",
            "main",
            "internal"
        )
        .unwrap(),
        value(
            "madsweep.group.throughput",
            "madsweep.group",
            "All",
            "internal"
        )
        .unwrap()
    );
    let is_total = |point: &Point| point.is("madsweep.group.io", &[("madsweep.vf", "main")]);
    assert!(
        points
            .iter()
            .any(|point| is_total(point) && point.value > 0.0)
    );
}

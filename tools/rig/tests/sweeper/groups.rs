//! The user's groups cost the sweep's thread nothing.

use agent::discovery::Labels;
use sim::Fault;

use crate::common::{HOST, LARGE, guid, warm};

#[test]
fn groups_are_resolved_by_a_consumer_and_only_after_a_change() {
    let config: String = (0..10_000)
        .map(|group| {
            format!(
                "[[group]]\nname = 'g{group}'\nhosts = 'cn{:05}'\n",
                1 + group % 1000
            )
        })
        .collect();
    let mut bench = warm(LARGE);
    bench.sweeper.relabel(Labels {
        definitions: toml::from_str(&config).unwrap(),
        ..Labels::default()
    });

    let first = bench.finish_sweep();
    assert!(!first.groups.is_resolved());
    // With the three standard groups, and those of the four tiers.
    assert_eq!(first.image().groups.list().len(), 10_007);
    assert!(bench.finish_sweep().groups.is_resolved());

    let node = guid(&bench, HOST);
    bench.apply(Fault::LinkDown {
        node,
        port: 1,
        counted: true,
    });
    let later: Vec<_> = (0..3).map(|_| bench.finish_sweep()).collect();
    assert_ne!(later[2].raw.topology, first.raw.topology);
    assert!(!later[2].groups.is_resolved());
}

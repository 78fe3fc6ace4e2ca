//! What is promised to other programs and to later releases.

use super::*;

const MANUAL: &str = include_str!("../../../../docs/store.md");

#[test]
fn the_manual_has_each_counters_bit() {
    for counter in Counter::ALL {
        let cells = format!("| {} | `{}` |", counter.index(), counter.name());
        assert!(MANUAL.contains(&cells), "docs/store.md lacks {cells}");
    }
}

#[test]
fn the_manual_has_each_column() {
    let own = [Table::Lanes(Some(60)), Table::Readings]
        .map(grid::columns)
        .concat();
    let image = World::new(0).sweep();
    let topology = model::forms::topology::TopologyRows::new(&image.topology, &image.groups)
        .batch(&image.info, &[0], false)
        .schema();
    let names = own
        .iter()
        .map(|column| column.name)
        .chain(sweeps::Anchors::COLUMNS);
    for name in names.chain(
        topology
            .fields()
            .iter()
            .map(|field| field.name().trim_start_matches("peer_")),
    ) {
        assert!(
            MANUAL.contains(&format!("`{name}`")),
            "docs/store.md lacks {name}"
        );
    }
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let (dir, mut writer) = new_store();
    record(&mut writer, &mut World::new(1), 2, 2);
    writer.close().unwrap();
    let path = files(&dir, Table::Sweeps).remove(0);
    let mut bytes = fs::read(&path).unwrap();
    // In Thrift, the key is followed by the value's field header and length.
    let key = b"madsweep.format\x18\x011";
    let at = bytes
        .windows(key.len())
        .position(|window| window == key)
        .unwrap();
    bytes[at + key.len() - 1] = b'2';
    fs::write(&path, &bytes).unwrap();
    let opened = file::Source::open(&path);
    assert!(matches!(opened, Err(StoreError::Damaged { .. })));
    let footer = footer_start(&bytes);
    file::seal(&mut bytes[footer..]);
    fs::write(&path, bytes).unwrap();
    assert!(matches!(
        Writer::open(dir.path(), FABRIC),
        Err(StoreError::NewerFormat { found: 2, .. })
    ));
    assert!(matches!(
        image_at(&dir, At::NEWEST),
        Err(StoreError::NewerFormat { .. })
    ));
    assert!(matches!(
        run_upkeep(&dir, &Policy::default(), Timestamp::MAX),
        Err(StoreError::NewerFormat { .. })
    ));
}

/// The fixture is never rewritten. The figures are DuckDB's, from the same files.
#[test]
fn a_store_of_format_1_opens_whole_and_can_be_continued() {
    let dir = copy_of(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1"));
    assert_eq!(problems(&dir), []);
    let images = stored(&dir);
    assert_eq!(
        ids(&images),
        [1, 7].into_iter().chain(13..=28).collect::<Vec<_>>()
    );
    let (composites, sweeps) = images.split_at(2);
    let newest = &sweeps[15];
    let switch = composites[0].topology.keys()[0];
    assert_eq!(
        sums(composites, Counter::XmitBytes)[&switch],
        24_199_049_748
    );
    assert_eq!(
        sums(sweeps, Counter::XmitBytes).values().sum::<i64>(),
        437_827_130_596
    );
    assert_eq!(
        sums(sweeps, Counter::SymbolErrors).values().sum::<i64>(),
        89_701
    );
    let lanes = sweeps.iter().flat_map(|image| &image.samples.vls);
    assert_eq!(
        lanes
            .flat_map(|lane| lane.1.column(Counter::XmitBytes))
            .flatten()
            .sum::<i64>(),
        395_167_689_416
    );
    assert_eq!(
        reader(&dir)
            .readings(newest)
            .unwrap()
            .get(0, Counter::XmitBytes),
        Some(17_007_882_872)
    );
    let topology = &newest.topology;
    assert_eq!(
        (
            topology.len(),
            &*newest.groups.list()[3].name,
            newest.groups.vfs()[0].pkey
        ),
        (11, "rack, 1", 0x7fff)
    );

    run_upkeep(&dir, &policy(None, &["1m", "1h"]), Timestamp::MAX).unwrap();
    assert_same(&stored(&dir), &images);
    let resume = Writer::open(dir.path(), FABRIC).unwrap().resume();
    assert_eq!((resume.next_sweep, resume.epoch), (29, 2));
    assert!(
        resume
            .ledger
            .baselines()
            .any(|baseline| baseline.values[0] == 17_007_882_872)
    );
}

//! The PA queries on a full subnet's image, beside DuckDB on the same data.

use analyzers::query::{Query, Request, Select};
use jiff::Timestamp;
use model::table::json;
use model::{At, Category};
use rig::output_of;
use serde_json::Value;
use store::Reader;

use crate::measure::{Runs, madsweep, scratch, wall_ms};
use crate::{duckdb, load};

/// Some ports have errors or wait, so that no column can be skipped as all zeros.
fn scenario() -> String {
    let mut text = load::scenario(56);
    let counters = [
        "symbol_errors",
        "rcv_errors",
        "xmit_wait",
        "xmit_discards",
        "rcv_constraint_errors",
        "rcv_switch_relay_errors",
    ];
    for (at, counter) in (0..1500).zip(counters.iter().cycle()) {
        let rate = if *counter == "xmit_wait" {
            1_000_000 * at
        } else {
            at
        };
        text += &format!(
            "[[fault]]\nkind = 'counter-rate'\nnode = 'leaf-{:02}-{:02}'\nport = {}\ncounter = '{counter}'\nper_second = {rate}\n",
            at % 56,
            at / 56,
            1 + at % 53
        );
    }
    text
}

pub fn run() {
    let dir = scratch();
    std::fs::write(dir.path().join("fabric.toml"), scenario()).unwrap();
    output_of(
        madsweep("run --fabric sim:fabric.toml --count 3 --interval 1s --store store")
            .current_dir(&dir),
    );
    let store = dir.path().join("store");
    let image = Reader::open(&store, None)
        .unwrap()
        .image(At::NEWEST, Timestamp::now())
        .unwrap();
    let theirs = duckdb::ask(&store, &[]);

    let queries = [
        ("traffic", Query::Traffic),
        ("errors", Query::Errors),
        (
            "focus integrity",
            Query::Focus(Select::Category(Category::Integrity)),
        ),
        ("focus utilization", Query::Focus(Select::Utilization)),
    ];
    for (name, query) in queries {
        let mut request = Request::new(query);
        request.page.limit = Some(20);
        let ours: Vec<Value> =
            serde_json::from_str(&json(&request.answer(&image).unwrap())).unwrap();
        let their_ms = duckdb::agreeing(&theirs[name], &ours);
        let our_ms = Runs::of(21, || wall_ms(|| request.answer(&image)));
        println!(
            "{name}: DuckDB {their_ms} ms, madsweep {our_ms} ms: {:.1}× as fast",
            their_ms.over(&our_ms)
        );
    }
}

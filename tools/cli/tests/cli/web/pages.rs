//! What the pages and the report say, without a browser.

use std::fs;

use serde_json::Value;

use super::*;
use crate::common::fails;

fn links(html: &str) -> Vec<String> {
    let targets = html.split(" href=\"").skip(1);
    let target = |rest: &str| rest.split('"').next().unwrap().replace("&amp;", "&");
    targets.map(target).collect()
}

/// The page at a relative URL, after any redirect.
#[track_caller]
fn page(server: &str, url: &str) -> String {
    let answer = get(&format!("{server}/{}", url.trim_start_matches("./")), &[]);
    if answer.status == 303 {
        return page(server, answer.header("location"));
    }
    assert_eq!(answer.status, 200, "{url}: {}", answer.body);
    assert!(
        answer
            .header("content-security-policy")
            .starts_with("default-src 'none'")
    );
    assert_is_sound(&answer.body, url);
    answer.body
}

#[track_caller]
fn assert_is_sound(html: &str, url: &str) {
    for wrong in ["<img", "<script>", "\u{202e}", "class=\"problem\"", "NaN"] {
        assert!(!html.contains(wrong), "{url} has {wrong}: {html}");
    }
}

#[track_caller]
fn assert_has(html: &str, expected: &str) {
    assert!(html.contains(expected), "{expected:?} is not in {html}");
}

fn escaped(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('"', "&quot;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

fn encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

#[test]
fn every_page_shows_the_apis_rows_as_text_both_live_and_stored() {
    let mut fabric = Fabric::start();
    let live = fabric.url.clone();
    assert_eq!(crawl(&["until"], |url| links(&page(&live, url))), PATHS);

    let overview = page(&live, "");
    assert_has(&overview, "faults to look into");
    assert_has(&overview, &escaped(LEAF));
    assert_has(&overview, "cabling</span>");
    let congestion = fabric.finding("congestion");
    let tree = page(&live, &format!("finding?id={}", text(&congestion["id"])));
    assert_has(&tree, &format!("<title>{} mlx5_0</title>", escaped(HOST)));
    assert_has(&tree, "class=\"edge root\"");

    let matrix = page(&live, "map?pod=0&shade=errors");
    let cells = |class: &str| matrix.matches(&format!("class=\"cell {class}")).count();
    assert_eq!(
        (
            cells("hole"),
            cells("down"),
            cells("s3 named") + cells("s4 named")
        ),
        (1, 1, 1),
        "{matrix}"
    );

    search_leads_to_the_page(&fabric);
    let sent = fabric.rows("timeline?every=1ms");
    assert!(fabric.agent.terminate().success());

    let (_web, stored) = serve(&mut fabric.folder.command("web --store store"));
    assert_eq!(crawl(&["last"], |url| links(&page(&stored, url))), PATHS);
    fabric.url = stored;
    assert_eq!(
        fabric.rows("timeline?every=1ms")[..sent.len() - 1],
        sent[..sent.len() - 1]
    );
    assert_eq!(sent[0]["bytes_per_second"], Value::Null);
    // Twelve hosts share one link of 25 GB/s.
    let rate = sent.last().unwrap()["bytes_per_second"].as_f64().unwrap();
    assert!((12e9..50e9).contains(&rate), "{rate}");
    the_report_stands_alone(&fabric);
}

fn search_leads_to_the_page(fabric: &Fabric) {
    let cable = fabric.finding("bad-cable");
    let adapter = &fabric.rows("pa/ports?node=cn00100%20mlx5_0")[0];
    let cables = fabric.rows("inventory/cables?hosts=cn00100");
    let serial = cables.iter().find(|row| row["serial"].is_string()).unwrap();
    let cases = [
        (LEAF.to_owned(), escaped(LEAF)),
        (" CN00100 ".to_owned(), "cn00100".to_owned()),
        ("cn[00005-00007]".to_owned(), "cn[00005-00007]".to_owned()),
        (text(&adapter["guid"]), "cn00100".to_owned()),
        (format!("lid {}", adapter["lid"]), "cn00100".to_owned()),
        ("4711".to_owned(), "Job 4711".to_owned()),
        (JOB.to_owned(), format!("Job {}", escaped(JOB))),
        (text(&cable["id"]), "Bad cable".to_owned()),
    ];
    let search = |wanted: &str| page(&fabric.url, &format!("search?q={}", encoded(wanted)));
    for (wanted, title) in cases {
        assert_has(&search(&wanted), &format!("<h1>{title}</h1>"));
    }
    let link = search(&text(&serial["serial"]).to_lowercase());
    assert_has(&link, "Both ends over time");
    assert_has(&link, "cn00100 mlx5_0 port 1");
    assert_has(&search(&format!("{HOST} mlx5_0")), "Congestion");
    assert_eq!(search("core-00").matches("./switch?").count(), 4);
    assert_has(&search("<b>nowhere"), "Nothing matches");
}

fn the_report_stands_alone(fabric: &Fabric) {
    succeeds(
        &mut fabric
            .folder
            .command("report --store store --since 7d --output week.html"),
    );
    let report = fs::read_to_string(fabric.folder.path().join("week.html")).unwrap();
    assert_is_sound(&report, "the report");
    assert_eq!(links(&report), ["data:,"]);
    for expected in [
        "Ports up</dt><dd>99.",
        "bad-cable",
        "Repeat offenders",
        "2 (spines)",
        &escaped(JOB),
    ] {
        assert_has(&report, expected);
    }
    let remote = succeeds(
        &mut fabric
            .folder
            .command(&format!("report --agent {} -o -", fabric.url)),
    );
    assert_has(&remote, "bad-cable");

    let mut early = fabric
        .folder
        .command("report --store store --until 2020-01-01 --output early.html");
    assert_has(&fails(&mut early, 1), "no sweep began");
    assert!(!fabric.folder.path().join("early.html").exists());
    let mut unwritable = fabric
        .folder
        .command("report --store store --output absent/week.html");
    assert_has(&fails(&mut unwritable, 1), "cannot write absent/week.html");
}

#[test]
fn a_fabric_without_tiers_has_tiles_and_mistakes_say_what_to_do() {
    let folder = Folder::new();
    succeeds(
        &mut folder.command(
            "run --fabric sim:torus:3x3 --count 3 --interval 100ms --phy off --store store",
        ),
    );
    let (_web, url) = serve(&mut folder.command("web --store store"));
    assert_eq!(page(&url, "map").matches("class=\"tile ").count(), 9);
    assert_has(&page(&url, "map?shade=ber"), "class=\"tile unread");
    assert_has(&page(&url, "jobs"), "--jobs slurm");
    assert_has(
        &page(&url, "host?name=cn00001&last=7d"),
        "class=\"line line0\"",
    );

    let soon = jiff::Timestamp::now().as_second() + 600;
    let later = page(&url, &format!("?until=@{soon}"));
    assert_has(&later, "id=\"stale\"");
    assert_has(&later, "Unknown: the data is stale");
    assert!(!later.contains("data-refresh"));
    assert_has(&page(&url, ""), "data-refresh=\"5\"");

    let mistakes = [
        ("?since=soon", 400, "give a sweep id"),
        ("?until=2020-01-01", 404, "it has sweeps 1 to 3"),
        ("map?shade=pink", 400, "use utilization, congestion"),
        ("switch", 400, "lacks its guid"),
        ("switch?guid=0x1", 404, "has no node"),
        (
            "finding?id=%3Cb%3E",
            404,
            "No finding has the id &quot;&lt;b&gt;",
        ),
    ];
    for (path, status, words) in mistakes {
        let answer = get(&format!("{url}/{path}"), &[]);
        assert_has(&answer.body, words);
        assert_eq!(answer.status, status, "{path}");
    }
    assert_has(
        &fails(&mut folder.command("web --store absent"), 1),
        "absent",
    );
}

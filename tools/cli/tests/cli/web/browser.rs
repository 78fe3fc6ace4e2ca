//! The pages in a real browser.

use super::chromium::Chromium;
use super::*;

const LINKS: &str =
    "[...document.querySelectorAll('a[href]')].map(link => link.getAttribute('href'))";
/// Elements that only a name that was taken for markup could have made, and parts that failed.
const STRAYS: &str = "document.querySelectorAll('img, body script, .problem').length";
const OVERFLOWS: &str =
    "document.documentElement.scrollWidth > document.documentElement.clientWidth";

#[track_caller]
fn open(browser: &mut Chromium, url: &str) {
    browser.open(url);
    assert_eq!(browser.evaluate(STRAYS), 0, "{url}");
    assert_eq!(browser.evaluate(OVERFLOWS), false, "{url}");
    assert_eq!(browser.complaints, [""; 0], "{url}");
}

fn resize(browser: &mut Chromium, width: u32) {
    let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
    browser.call("Emulation.setDeviceMetricsOverride", screen);
}

#[test]
#[ignore = "needs chromium"]
fn no_page_makes_chromium_complain() {
    let mut fabric = Fabric::start();
    let url = fabric.url.clone();
    let browser = &mut Chromium::start();
    resize(browser, 1280);
    let paths = crawl(&[], |page| {
        open(browser, &format!("{url}/{page}"));
        serde_json::from_value(browser.evaluate(LINKS)).unwrap()
    });
    assert_eq!(paths, PATHS);

    resize(browser, 360);
    open(browser, &url);
    for kind in ["congestion", "bad-cable"] {
        let id = fabric.finding(kind)["id"].take();
        open(
            browser,
            &format!("{url}/finding?id={}", id.as_str().unwrap()),
        );
    }
    resize(browser, 1280);

    keys_reach_the_search_and_the_matrix(browser, &url);
    succeeds(&mut fabric.folder.command(&format!(
        "report --agent {url} --token-file token -o week.html"
    )));
    open(
        browser,
        &format!("file://{}/week.html", fabric.folder.path().display()),
    );
    assert_eq!(
        browser.evaluate("getComputedStyle(document.body).margin"),
        "0px"
    );

    // The refusal is the one complaint, and shows that complaints are heard.
    browser.open(&format!(
        "{}/map",
        url.replace("127.0.0.1", "fabric.example")
    ));
    browser.wait_for("document.activeElement.name == 'token'");
    assert!(browser.complaints.pop().unwrap().contains("401"));
    let token = std::fs::read_to_string(fabric.folder.path().join("token")).unwrap();
    browser.submit(token.trim());
    browser.wait_for("document.querySelector('.tile')");
    assert_eq!(browser.evaluate("location.search + document.cookie"), "");

    browser
        .evaluate("document.querySelector('.tile').focus(); document.activeElement.isOld = true");
    browser.wait_for("!document.querySelector('.tile').isOld");
    assert_eq!(
        browser.evaluate("document.activeElement.matches('.tile')"),
        true
    );
    assert_eq!(browser.complaints, [""; 0]);
    fabric.agent.terminate();
    browser.wait_for("document.getElementById('trouble').innerText.includes('does not answer')");
}

fn keys_reach_the_search_and_the_matrix(browser: &mut Chromium, url: &str) {
    open(browser, &format!("{url}/map?pod=0"));
    browser.evaluate("document.querySelector('.matrix tbody tr:nth-child(2) th a').focus()");
    browser.press("ArrowRight");
    browser.press("ArrowRight");
    browser.press("ArrowDown");
    let place = "[document.activeElement.closest('tr').sectionRowIndex, document.activeElement.parentNode.cellIndex]";
    assert_eq!(browser.evaluate(place), json!([2, 2]));

    browser.press("/");
    browser.submit(SPINE);
    browser.wait_for("location.pathname == '/switch'");
    assert_eq!(
        browser.evaluate("document.querySelector('h1').textContent"),
        SPINE
    );
    assert_eq!(browser.evaluate(STRAYS), 0);
}

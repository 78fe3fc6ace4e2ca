//! How long each web page takes on a full subnet, and how large it is.

use crate::measure::{Runs, madsweep, start, wall_ms};
use crate::running::Agent;

/// More than a page reads by default, and more than one commit.
const SWEEPS: u64 = 90;

fn get(url: &str) -> String {
    let mut response = ureq::get(url)
        .call()
        .unwrap_or_else(|error| panic!("{url}: {error}"));
    response.body_mut().read_to_string().unwrap()
}

fn measure(server: &str, pages: &[String]) {
    for page in pages {
        let url = format!("{server}/{page}");
        let mut html = String::new();
        let first = wall_ms(|| html = get(&url));
        assert!(!html.contains("class=\"problem\""), "{url}: {html}");
        let later = Runs::of(5, || wall_ms(|| get(&url)));
        println!(
            "/{page}: {first:.0} ms at first, then {later} ms; {} kB",
            html.len() / 1000
        );
    }
}

pub fn run() {
    let agent = Agent::start(&crate::load::spec(56), "--interval 1s");
    agent.reach(SWEEPS);
    let leaf = agent.get("nodes?node=leaf-00-00").unwrap();
    let guid = leaf["guid"].as_str().unwrap();
    let pages = [
        "",
        "findings",
        "map",
        "map?shade=ber",
        "map?by=switch",
        "map?pod=0",
        &format!("switch?guid={guid}"),
        &format!("link?guid={guid}&port=30"),
        "host?name=cn00001",
        "jobs",
        "inventory",
        "inventory?list=cables",
        "cabling",
        "groups",
        "group?name=All",
        "search?q=cn0",
        "search?q=no-such-serial",
    ]
    .map(str::to_owned);
    println!("From an agent that sweeps once a second");
    measure(&agent.url, &pages);

    drop(agent.process);
    let mut web = madsweep("web --store store --listen 127.0.0.1:0 --token-file token");
    let (_web, line) = start(web.current_dir(&agent.dir), "listening on");
    println!("From its store");
    measure(line.rsplit(' ').next().unwrap(), &pages);
}

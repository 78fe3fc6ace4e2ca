//! The web pages and the report, on a fabric whose names are hostile.

mod access;
mod browser;
mod chromium;
mod pages;

use std::collections::{HashSet, VecDeque};
use std::process::Command;

use rig::wait_until;
use serde_json::{Value, json};

use crate::common::{Folder, Running, succeeds};

const LEAF: &str = "<img src=x onerror=alert(1)>";
const SPINE: &str = "\"><script>alert(2)</script>";
const HOST: &str = "</title><img/src='x'>&amp;?q=#";
/// Its mark would turn the rest of a line around.
const REVERSED: &str = "cn\u{202e}evil";
const JOB: &str = "7\"><img src=x>&id=1";
const GROUP: &str = "</h1><img src=x>";
/// The paths of the pages that links lead to.
const PATHS: [&str; 13] = [
    "",
    "cabling",
    "finding",
    "findings",
    "group",
    "groups",
    "host",
    "inventory",
    "job",
    "jobs",
    "link",
    "map",
    "switch",
];

/// An agent on `fat-tree:8`. Twelve hosts congest the port of `HOST`. The first leaf is `LEAF`: it has a bad
/// cable to `SPINE`, one that goes down, and one that was never there.
struct Fabric {
    agent: Running,
    url: String,
    folder: Folder,
}

impl Fabric {
    fn start() -> Fabric {
        let folder = Folder::new();
        let dump = succeeds(&mut folder.command("discover --fabric sim:fat-tree:8"))
            .replace("leaf-00-00", LEAF)
            .replace("spine-00-00", SPINE)
            .replace("cn00042", HOST)
            .replace("cn00001", REVERSED);
        folder.write("topology", dump);
        let leaf = json!(LEAF);
        let mut scenario = format!(
            "topology = 'topology'\nfault = [\n\
             {{ kind = 'counter-rate', node = {leaf}, port = 5, counter = 'symbol_errors', per_second = 900 }},\n\
             {{ kind = 'link-down', node = {leaf}, port = 6, at = '4s' }},\n\
             {{ kind = 'link-down', node = {leaf}, port = 7 }},\n]\n"
        );
        for sender in 5..=16 {
            let target = json!(format!("{HOST} mlx5_0"));
            scenario +=
                &format!("[[flow]]\nfrom = 'cn{sender:05} mlx5_0'\nto = {target}\nlevel = 0.6\n");
        }
        folder.write("scenario.toml", scenario);
        let id = JOB.replace('"', "\"\"");
        folder.write(
            "jobs.csv",
            format!(
                "job,start,end,hosts\n\"{id}\",{0},,cn[00005-00016]\n4711,{0},,cn00100\n",
                jiff::Timestamp::now().as_second()
            ),
        );
        folder.write(
            "config.toml",
            format!(
                "[[group]]\nname = {}\nhosts = 'cn[00005-00008]'\n",
                json!(GROUP)
            ),
        );
        let (agent, url) = serve(&mut folder.command(
            "run --fabric sim:scenario.toml --config config.toml --interval 500ms --store store \
             --jobs jobs.csv --phy all --phy-interval 2s",
        ));
        let fabric = Fabric { agent, url, folder };
        wait_until("the faults are found, and the cables read", || {
            let findings = fabric.rows("diagnose");
            let is_found = |kind: &&str| findings.iter().any(|row| row["kind"] == *kind);
            ["congestion", "bad-cable", "down-link"]
                .iter()
                .all(is_found)
                && (fabric.rows("inventory/cables?hosts=cn00100").iter())
                    .any(|row| row["serial"].is_string())
        });
        fabric
    }

    /// An answer of the API, and no rows if it fails.
    fn rows(&self, route: &str) -> Vec<Value> {
        serde_json::from_str(&get(&format!("{}/api/v1/{route}", self.url), &[]).body)
            .unwrap_or_default()
    }

    fn finding(&self, kind: &str) -> Value {
        let mut findings = self.rows("diagnose").into_iter();
        findings.find(|row| row["kind"] == kind).expect(kind)
    }
}

/// Starts a command that listens on loopback, and returns its URL.
fn serve(command: &mut Command) -> (Running, String) {
    let mut server =
        Running::start(command.args(["--listen", "127.0.0.1:0", "--token-file", "token"]));
    let line = server.wait_for("listening on ");
    (server, line.rsplit(' ').next().unwrap().to_owned())
}

struct Answer {
    status: u16,
    headers: ureq::http::HeaderMap,
    body: String,
}

impl Answer {
    fn of(response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Answer {
        let (head, mut body) = response.unwrap().into_parts();
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.read_to_string().unwrap(),
        }
    }

    fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }
}

/// It follows no redirect.
fn client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
    config.http_status_as_error(false).build().into()
}

fn get(url: &str, headers: &[(&str, &str)]) -> Answer {
    let mut request = client().get(url);
    for &(name, value) in headers {
        request = request.header(name, value);
    }
    Answer::of(request.call())
}

/// Follows links from the first page, and returns the paths that it reached. `visit` takes a URL such as
/// `./map?pod=0`, and gives its links. Of the URLs that differ only in what they are about, it gets the
/// first. It also gets each path once with each of `ranges`, which are `last` or `until`.
fn crawl(ranges: &[&str], mut visit: impl FnMut(&str) -> Vec<String>) -> Vec<String> {
    let range_of = |url: &str| {
        let mut keys = ["last", "until"].into_iter();
        keys.find(|key| url.contains(&format!("{key}=")))
    };
    let sort = |url: &str| {
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let (key, value) = query.split_once('=').unwrap_or_default();
        let variant = match (range_of(url), key) {
            (Some(range), _) => range,
            (None, "list" | "by") => value.split('&').next().unwrap(),
            (None, key) => key,
        };
        (path[2..].to_owned(), variant.to_owned())
    };
    let mut seen = HashSet::from([sort("./")]);
    let mut queue = VecDeque::from(["./".to_owned()]);
    while let Some(url) = queue.pop_front() {
        let links = visit(&url);
        if range_of(&url).is_none() {
            queue.extend(links.into_iter().filter(|link| {
                let is_wanted = range_of(link).is_none_or(|range| ranges.contains(&range));
                link.starts_with("./") && is_wanted && seen.insert(sort(link))
            }));
        }
    }
    let mut paths = Vec::from_iter(seen.into_iter().map(|(path, _)| path));
    paths.retain(|path| path != "node");
    paths.sort();
    paths.dedup();
    paths
}

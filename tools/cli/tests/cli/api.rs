//! The API as any HTTP client sees it.

use crate::common;
use crate::pa_agent;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use agent::standby::replica::Replica;
use common::{fails, madsweep, rows, succeeds};
use pa_agent::Agent;
use serde_json::Value;
use server::{Live, LiveSettings, Server, Settings, WriteMetrics};

struct Answer {
    status: u16,
    head: String,
    body: Vec<u8>,
}

impl Answer {
    /// The status, and the error's code if there is one.
    fn outcome(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        format!("{} {}", self.status, body["error"].as_str().unwrap_or(""))
            .trim()
            .to_owned()
    }
}

/// `line` is a method and a path. The headers each end with CRLF.
fn send(address: &str, line: &str, headers: &str) -> Answer {
    let mut stream = TcpStream::connect(address).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    let host = if headers.contains("Host:") {
        String::new()
    } else {
        format!("Host: {address}\r\n")
    };
    stream
        .write_all(
            format!("{line} HTTP/1.1\r\nConnection: close\r\n{host}{headers}\r\n").as_bytes(),
        )
        .unwrap();
    // A refused request may end in a reset, after its answer.
    let mut bytes = Vec::new();
    _ = stream.read_to_end(&mut bytes);
    let end = bytes
        .windows(4)
        .position(|four| four == b"\r\n\r\n")
        .expect("an answer");
    let head = String::from_utf8_lossy(&bytes[..end]).into_owned();
    Answer {
        status: head[9..12].parse().unwrap(),
        head,
        body: bytes[end + 4..].to_vec(),
    }
}

#[test]
fn answers_are_the_commands_json_or_an_arrow_stream() {
    let agent = Agent::start();
    let get = |path: &str, headers: &str| send(&agent.address, &format!("GET {path}"), headers);
    let id = agent.row("freeze")["frozen"].as_str().unwrap().to_owned();
    let printed = succeeds(&mut agent.live(&format!(
        "filter integrity>=0 routing<1 --limit 4 --frozen {id} --format json"
    )));
    let path =
        format!("/api/v1/pa/filter?test=integrity%3E%3D0&test=routing%3C1&limit=4&frozen={id}");

    let json = get(&path, "");
    assert!(json.head.contains("content-type: application/json"));
    assert_eq!(String::from_utf8(json.body).unwrap(), printed);
    for arrow in [
        get(&format!("{path}&format=arrow"), ""),
        get(&path, "Accept: application/vnd.apache.arrow.stream\r\n"),
    ] {
        let mut batches = arrow::ipc::reader::StreamReader::try_new(&arrow.body[..], None).unwrap();
        assert_eq!(
            model::table::json(&batches.next().unwrap().unwrap()),
            printed
        );
    }
    assert!(!json.head.contains("madsweep-note"));
    for route in ["pa/image?at", "heat?at", "diagnose?since=1h&until"] {
        let noted = get(&format!("/api/v1/{route}=2099-01-01T00:00Z"), "");
        assert!(
            noted
                .head
                .contains("madsweep-note: the last sweep before 2099"),
            "{route}: {}",
            noted.head
        );
        assert!(
            serde_json::from_slice::<Value>(&noted.body)
                .unwrap()
                .is_array()
        );
    }
    assert_eq!(
        get("/api/v1/pa/image?at=+1", "").outcome(),
        "400 invalid_parameter"
    );
    assert_eq!(get("/healthz", "").body, b"ok\n");
    assert!(
        String::from_utf8(get("/metrics", "").body)
            .unwrap()
            .contains("# TYPE ")
    );

    let mistakes = [
        ("GET /api/v1/pa/traffic?group=nope", "404 unknown_group"),
        ("GET /api/v1/pa/traffic?vf=nope", "404 unknown_vf"),
        ("GET /api/v1/pa/counters?lid=40000", "404 unknown_port"),
        ("GET /api/v1/pa/image?at=999999999", "404 unknown_image"),
        ("GET /api/v1/pa/image?at=%ff", "400 invalid_parameter"),
        ("GET /api/v1/pa/image?format=xml", "400 invalid_parameter"),
        (
            "GET /api/v1/pa/focus?select=integrity&limt=3",
            "400 invalid_parameter",
        ),
        ("GET /api/v1/pa/nope", "404 unknown_route"),
        ("GET /nowhere", "404 unknown_route"),
        ("GET /api/v1/pa/clear?all", "405 wrong_method"),
    ];
    for (line, outcome) in mistakes {
        assert_eq!(send(&agent.address, line, "").outcome(), outcome, "{line}");
    }
}

#[test]
fn parameters_too_long_for_a_url_go_in_the_body_of_a_read() {
    let agent = Agent::start();
    agent.await_sweeps(4);
    let hosts: Vec<String> = (1..5000).map(|number| format!("cn{number:05}")).collect();
    let mut diagnose = madsweep(["diagnose", "--agent", &agent.address]);
    let findings = rows(diagnose.args(["--hosts", &hosts.join(",")]));
    assert!(findings.iter().any(|row| row["kind"] == "bad-cable"));

    let query = |route: &str, length: usize, body: &str| {
        // `send` adds the two bytes that end the body.
        let rest = format!("Content-Length: {length}\r\n\r\n{body}");
        send(&agent.address, &format!("QUERY /api/v1/{route}"), &rest).outcome()
    };
    assert_eq!(query("pa/image", 4, "[]"), "200");
    assert_eq!(query("pa/image", 4, "{}"), "400 invalid_parameter");
    assert_eq!(query("pa/clear?all", 4, "[]"), "405 wrong_method");
    assert_eq!(query("pa/image", 1 << 30, "[]"), "413 too_large");
}

#[test]
fn a_change_needs_the_full_token() {
    let agent = Agent::start();
    let token = |file: &str| {
        std::fs::read_to_string(agent.path(file))
            .unwrap()
            .trim()
            .to_owned()
    };
    let bearer = |token: &str| format!("Authorization: Bearer {token}\r\n");
    let full = bearer(&token("token"));
    let read_only = bearer(&token("read-token"));
    let cases = [
        ("POST /api/v1/pa/clear?all", "", "401 unauthorized"),
        (
            "POST /api/v1/pa/freeze",
            &bearer("0123456789abcdef"),
            "401 unauthorized",
        ),
        ("POST /api/v1/pa/freeze", &read_only, "403 forbidden"),
        ("POST /api/v1/pa/clear?all", &full, "200"),
        (
            "GET /api/v1/pa/image",
            "Host: site.example\r\n",
            "403 forbidden",
        ),
        (
            "GET /metrics",
            "Host: localhost.site.example\r\n",
            "403 forbidden",
        ),
        (
            "GET /api/v1/pa/image",
            &format!("Host: site.example\r\n{read_only}"),
            "200",
        ),
        ("GET /api/v1/pa/image", "Host: LOCALHOST:80\r\n", "200"),
        ("GET /api/v1/pa/image", "Host: [::1]:80\r\n", "200"),
        (
            "POST /api/v1/pa/freeze",
            &format!("Content-Length: 9999999999\r\n{full}"),
            "413 too_large",
        ),
    ];
    for (line, headers, outcome) in cases {
        assert_eq!(
            send(&agent.address, line, headers).outcome(),
            outcome,
            "{line}\n{headers}"
        );
    }
    assert!(
        !agent.running.output().contains(&token("token")),
        "the log has the token"
    );

    let clear = || agent.pa(&format!("clear --all --agent {}", agent.address));
    assert_eq!(
        rows(clear().env("MADSWEEP_TOKEN", token("token")))[0]["counters"],
        mad_codec::Counter::COUNT
    );
    succeeds(clear().env("STATE_DIRECTORY", agent.path("")));

    assert_eq!(
        agent.path("token").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    std::fs::set_permissions(agent.path("token"), PermissionsExt::from_mode(0o644)).unwrap();
    let mut second = madsweep(
        "run --fabric sim:fat-tree:4 --count 1 --listen 127.0.0.1:0 --token-file".split(' '),
    );
    assert!(fails(second.arg(agent.path("token")), 1).contains("chmod 600"));
}

#[test]
fn requests_connections_and_idle_time_are_bounded() {
    let folder = tempfile::tempdir().unwrap();
    let idle = Duration::from_secs(2);
    let token_file = Some(folder.path().join("token"));
    let settings = Settings {
        token_file,
        connections: 2,
        idle,
        ..Settings::new("127.0.0.1:0".parse().unwrap())
    };
    let live = Arc::new(Live::new(LiveSettings::default()).unwrap());
    let server = Server::spawn(settings, live, replica().hooks(mebibytes(0))).unwrap();
    let address = server.address().to_string();
    assert_eq!(
        send(&address, "GET /api/v1/pa/image", "").outcome(),
        "503 not_ready"
    );
    assert_eq!(
        send(
            &address,
            "GET /healthz",
            &format!("Padding: {}\r\n", "x".repeat(40_000))
        )
        .status,
        431
    );

    let mut silent = TcpStream::connect(&address).unwrap();
    silent
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    assert_eq!(
        silent.read(&mut [0]).unwrap(),
        0,
        "it is closed once it has been idle"
    );
}

#[test]
fn silent_clients_and_slow_readers_lock_nobody_out() {
    let folder = tempfile::tempdir().unwrap();
    let settings = Settings {
        token_file: Some(folder.path().join("token")),
        connections: 4,
        // No connection ends by itself during the test.
        idle: Duration::from_secs(3600),
        ..Settings::new("127.0.0.1:0".parse().unwrap())
    };
    let live = Arc::new(Live::new(LiveSettings::default()).unwrap());
    let server = Server::spawn(settings, live, replica().hooks(mebibytes(80))).unwrap();
    let address = server.address().to_string();
    let token = std::fs::read_to_string(folder.path().join("token")).unwrap();
    let mut with_token = TcpStream::connect(&address).unwrap();
    write!(
        with_token,
        "GET /metrics HTTP/1.1\r\nConnection: close\r\nAuthorization: Bearer {}\r\n\r\n",
        token.trim()
    )
    .unwrap();
    with_token.peek(&mut [0]).unwrap();

    let mut stalled = Vec::new();
    for sent in [
        "",
        "GET /healthz HT",
        "GET /healthz HTTP/1.1\r\n\r\n",
        "GET /metrics HTTP/1.1\r\n\r\n",
    ] {
        for _ in 0..20 {
            let mut client = TcpStream::connect(&address).unwrap();
            client.write_all(sent.as_bytes()).unwrap();
            if sent.ends_with('\n') {
                client.peek(&mut [0]).unwrap();
            }
            stalled.push(client);
        }
        assert_eq!(
            send(&address, "GET /healthz", "").outcome(),
            "503 not_ready",
            "{sent:?}"
        );
        assert_eq!(
            send(&address, "GET /api/v1/replica/state", "").status,
            200,
            "{sent:?}"
        );
        assert_eq!(
            send(&address, "GET /api/v1/replica/next", "").status,
            204,
            "{sent:?}"
        );
        let text = send(&address, "GET /metrics", "").body;
        assert!(
            text.len() > 80 << 20 && text.ends_with(LAST_CHUNK),
            "{sent:?}"
        );
    }
    assert!(std::io::copy(&mut with_token, &mut std::io::sink()).unwrap() > 80 << 20);
}

const LAST_CHUNK: &[u8] = b"\r\n0\r\n\r\n";

fn mebibytes(count: usize) -> WriteMetrics {
    let piece = vec![b'x'; 1 << 20];
    Arc::new(move |out: &mut dyn Write| (0..count).try_for_each(|_| out.write_all(&piece)))
}

fn serve_metrics(folder: &Path, metrics: WriteMetrics) -> Server {
    let settings = Settings {
        token_file: Some(folder.join("token")),
        ..Settings::new("127.0.0.1:0".parse().unwrap())
    };
    let live = Arc::new(Live::new(LiveSettings::default()).unwrap());
    Server::spawn(settings, live, replica().hooks(metrics)).unwrap()
}

#[test]
fn metrics_are_gzipped_on_request() {
    let folder = tempfile::tempdir().unwrap();
    let server = serve_metrics(folder.path(), mebibytes(3));
    let request = ureq::get(format!("{}/metrics", server.url()))
        .config()
        .proxy(None)
        .build();
    let mut answer = request.header("Accept-Encoding", "gzip").call().unwrap();
    assert_eq!(answer.headers()["content-encoding"], "gzip");
    let packed = answer.body_mut().read_to_vec().unwrap();
    let mut text = Vec::new();
    flate2::read::GzDecoder::new(&packed[..])
        .read_to_end(&mut text)
        .unwrap();
    assert!(packed.len() < 100_000 && text == vec![b'x'; 3 << 20]);
}

#[test]
fn metrics_are_sent_as_they_are_made_and_a_text_that_breaks_off_has_no_end() {
    let folder = tempfile::tempdir().unwrap();
    let received = Arc::new(Barrier::new(2));
    let theirs = Arc::clone(&received);
    let breaking_off = move |out: &mut dyn Write| {
        mebibytes(1)(out)?;
        theirs.wait();
        Err(std::io::Error::other("broken"))
    };
    let server = serve_metrics(folder.path(), Arc::new(breaking_off));
    let mut client = TcpStream::connect(server.address()).unwrap();
    client
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    client.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    client.read_exact(&mut vec![0; 1 << 19]).unwrap();
    received.wait();
    let mut rest = Vec::new();
    _ = client.read_to_end(&mut rest);
    assert!(!rest.ends_with(LAST_CHUNK));
}

fn replica() -> Arc<Replica> {
    Arc::new(Replica::new(&LiveSettings::default()))
}

//! `acm` on Debian's ibacm, and on a mock for what that cannot be made to do.

use crate::common;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::process::Command;

use agent::query::acm::{Client, Server};
use common::{fails, madsweep, rows};
use rig::{Process, output_of, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Each row's value in `column`.
fn column(rows: &[Value], column: &str) -> Value {
    rows.iter().map(|row| row[column].clone()).collect()
}

/// ibacm with a /run and a network of its own.
struct Ibacm {
    process: Process,
    _directory: TempDir,
}

impl Ibacm {
    fn start(mode: &str) -> Ibacm {
        let directory = tempfile::tempdir().unwrap();
        let stub = directory.path().join("stub.so");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/acm_stub.c");
        output_of(
            Command::new("cc")
                .args(["-shared", "-fPIC", source, "-o"])
                .arg(&stub),
        );
        let options = format!(
            "log_file /run/ibacm.log\nlock_file /run/ibacm.pid\nserver_mode {mode}\nsupport_ips_in_addr_cfg 1\n\
             provider_lib_path {}\n",
            directory.path().display()
        );
        fs::write(directory.path().join("options"), options).unwrap();
        let addresses =
            "host test0 1 default\n192.0.2.1 test0 1 8001\n2001:db8::1 test1 1 default\n";
        fs::write(directory.path().join("addresses"), addresses).unwrap();
        let script = "mount -t tmpfs none /run && LD_PRELOAD=$PWD/stub.so exec ibacm -P -O options -A addresses";
        let mut command = Command::new("unshare");
        command
            .args(["--map-root-user", "--mount", "--net", "sh", "-c", script])
            .current_dir(&directory);
        let mut ibacm = Ibacm {
            process: Process::spawn(&mut command),
            _directory: directory,
        };
        wait_until("ibacm answers", || {
            assert!(!ibacm.process.has_ended(), "ibacm has ended");
            let name = fs::read_to_string(format!("/proc/{}/comm", ibacm.process.0.id()));
            name.is_ok_and(|name| name == "ibacm\n")
                && ibacm.acm("counters").output().unwrap().status.success()
        });
        ibacm
    }

    fn beside(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args([
            "--user",
            "--mount",
            "--net",
            "--preserve-credentials",
            "--target",
        ]);
        command
            .arg(self.process.0.id().to_string())
            .arg(program)
            .args(line.split(' '));
        command
    }

    fn acm(&self, line: &str) -> Command {
        self.beside(env!("CARGO_BIN_EXE_madsweep"), &format!("acm {line}"))
    }
}

#[test]
#[ignore = "needs ibacm, libibverbs-dev, libibumad-dev and user namespaces"]
fn every_endpoint_of_the_real_ibacm_is_read_despite_its_index_fault() {
    let ibacm = Ibacm::start("unix");
    let acme = |line: &str| {
        String::from_utf8(ibacm.beside("ib_acme", line).output().unwrap().stdout).unwrap()
    };
    // ib_acme's lines of data start with the socket's name.
    let table = |line: &str| {
        let text = acme(&format!("-S /run/ibacm-unix.sock {line}"));
        Vec::from_iter(
            text.lines()
                .filter_map(|line| Some(line.strip_prefix("/run/ibacm-unix.sock,")?.to_owned())),
        )
    };
    assert_eq!(
        table("-P all").len(),
        1,
        "by index only the first answers: {:?}",
        table("-P all")
    );

    let endpoints = rows(&mut ibacm.acm("endpoints"));
    let line = |row: &Value| {
        let cells = ["guid", "port", "pkey", "endpoint", "provider", "addresses"]
            .map(|name| row[name].to_string());
        cells.join(",").replace('"', "").replace(' ', ",")
    };
    assert_eq!(Vec::from_iter(endpoints.iter().map(line)), table("-e"));
    assert_eq!(endpoints.len(), 3);

    let number = |cell: &Value| u64::from_str_radix(&cell.as_str().unwrap()[2..], 16).unwrap();
    let expected = |row: &Value| [number(&row["guid"]), number(&row["pkey"])];
    let all = rows(&mut ibacm.acm("counters --endpoint all"));
    assert_eq!(
        column(&all, "value"),
        Value::from_iter(endpoints.iter().flat_map(expected))
    );
    assert_eq!(column(&all, "endpoint"), json!([1, 1, 2, 2, 3, 3]));
    assert_eq!(rows(&mut ibacm.acm("counters --endpoint 3")), all[4..]);
    assert_eq!(
        column(
            &rows(&mut ibacm.acm("counters --source 192.0.2.1")),
            "value"
        ),
        json!([0xa0, 0x8001])
    );
    assert_eq!(
        column(
            &rows(&mut ibacm.acm("counters --source 2001:DB8:0::1")),
            "value"
        ),
        json!([0xa1, 0xffff])
    );
    assert!(fails(&mut ibacm.acm("counters --endpoint 4"), 1).contains("no endpoint 4"));
    assert!(fails(&mut ibacm.acm("counters --source nobody"), 1).contains("\"nobody\""));

    let labels = acme("-S /run/ibacm-unix.sock -P")
        .lines()
        .next()
        .unwrap()
        .to_lowercase()
        .replace(' ', "_");
    let totals = rows(&mut ibacm.acm("counters"));
    assert_eq!(
        column(&totals, "counter"),
        Value::from_iter(labels.split(',').skip(1))
    );
    assert!(totals.iter().all(|row| row["endpoint"].is_null()));
}

#[test]
#[ignore = "needs ibacm, libibverbs-dev, libibumad-dev and user namespaces"]
fn the_real_ibacm_is_found_on_its_loopback_port() {
    let ibacm = Ibacm::start("loop");
    assert_eq!(rows(&mut ibacm.acm("endpoints")).len(), 3);
    assert_eq!(rows(&mut ibacm.acm("endpoints --port 6125")).len(), 3);
}

/// The mock's endpoints, as a port and a name. The third has only a name that the first has too.
const ENDPOINTS: [(u8, &str); 4] = [(1, "a"), (2, "b"), (1, "A"), (2, "c\x1b[2J")];

/// Speaks as ibacm does, index fault included, a byte at a time. Its one counter is 10 times the index.
fn mock(mut stream: impl Read + Write) {
    let mut request = [0; 88];
    while let Ok(length @ 16..) = stream.read(&mut request) {
        let mut reply = request[..16].to_vec();
        let mut numbered = (1u64..).zip(ENDPOINTS);
        let text = |text: &str| format!("{text:\0<64}").into_bytes();
        let counter = |index: u64| (index * 10).to_be_bytes().to_vec();
        let body = match (request[1], request[4], length) {
            (3, ..) => ENDPOINTS
                .get(usize::from(request[3]) - 1)
                .map(|&(port, name)| {
                    [
                        &[0, 0, 0, 0, 0, 0, 0, 9, port, 2, 0, 0, 0xff, 0xff, 0, 1][..],
                        &text("mock"),
                        &text(name),
                    ]
                    .concat()
                }),
            (_, 0, 16) => Some(counter(100)),
            (_, 0, _) => numbered
                .find(|(_, (_, name))| text(name).eq_ignore_ascii_case(&request[24..]))
                .map(|found| counter(found.0)),
            (_, index, _) => numbered
                .filter(|(_, (port, _))| *port == index)
                .nth(usize::from(index) - 1)
                .map(|found| counter(found.0)),
        };
        reply[2] = if body.is_some() {
            0
        } else if request[1] == 3 {
            2
        } else {
            7
        };
        reply.extend(body.unwrap_or_default());
        (reply[1], reply[3], reply[7]) = (request[1] | 0x80, 1, reply.len() as u8);
        for byte in reply.chunks(1) {
            stream.write_all(byte).unwrap();
        }
    }
}

#[test]
fn no_endpoint_gets_the_counters_of_another() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || listener.incoming().for_each(|stream| mock(stream.unwrap())));
    let acm = |line: &str| {
        madsweep(
            ["acm", "--socket", socket.to_str().unwrap()]
                .into_iter()
                .chain(line.split(' ')),
        )
    };

    let all = rows(&mut acm("counters --endpoint all"));
    assert_eq!(
        [column(&all, "endpoint"), column(&all, "value")],
        [json!([1, 2, 4]), json!([10, 20, 40])]
    );
    assert!(
        fails(&mut acm("counters --endpoint all"), 0)
            .contains("endpoint 3, which has no address of its own")
    );
    assert_eq!(
        rows(&mut acm("counters --endpoint 2")),
        [json!({"endpoint": 2, "counter": "error_count", "value": 20})]
    );
    assert_eq!(rows(&mut acm("counters --source B"))[0]["endpoint"], 2);
    assert!(fails(&mut acm("counters --endpoint 0"), 2).contains("an index from 1"));
    assert!(output_of(&mut acm("endpoints")).contains("c\\u{1b}[2J"));

    let readings = Client::connect(&Server::Socket(socket.clone()))
        .unwrap()
        .all_counters()
        .unwrap();
    let values = Vec::from_iter(
        readings
            .into_iter()
            .map(|(endpoint, _, value)| (endpoint, value)),
    );
    assert_eq!(
        values,
        [(None, 1000), (Some(1), 10), (Some(2), 20), (Some(4), 40)]
    );
}

#[test]
fn a_missing_or_foreign_server_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let message = fails(
        madsweep(["acm", "counters", "--socket"]).arg(directory.path().join("absent")),
        1,
    );
    assert!(
        message.contains("cannot reach ibacm at") && message.contains("absent"),
        "{message}"
    );

    for (reply, words) in [
        ("HTTP/1.1 400 Bad Request\r\n", "not in ibacm's format"),
        ("", "closed the connection"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        std::thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            stream
                .read_exact(&mut [0; 16])
                .and_then(|()| stream.write_all(reply.as_bytes()))
        });
        let message = fails(&mut madsweep(["acm", "counters", "--port", &port]), 1);
        assert!(message.contains(words), "{message}");
    }
}

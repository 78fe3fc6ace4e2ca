//! Tokens and TLS.

use std::fs;

use super::*;
use crate::common::{fails, rows};

fn store() -> Folder {
    let folder = Folder::new();
    succeeds(
        &mut folder.command("run --fabric sim:fat-tree:4 --count 2 --interval 100ms --store store"),
    );
    folder
}

#[test]
fn a_token_buys_a_cookie_that_opens_only_the_pages() {
    let folder = store();
    let (_web, url) = serve(&mut folder.command("web --store store --read-token-file read-token"));
    let token = |file: &str| {
        fs::read_to_string(folder.path().join(file))
            .unwrap()
            .trim()
            .to_owned()
    };
    // Under any name but a local one, a reader needs a token.
    let foreign = ("Host", "fabric.example");
    let map = format!("{url}/map?shade=errors");
    let refused = get(&map, &[foreign]);
    assert_eq!(refused.status, 401);
    assert!(refused.body.contains("name=\"token\"") && !refused.body.contains("leaf-"));
    assert_eq!(get(&format!("{url}/style.css"), &[foreign]).status, 200);
    assert_eq!(
        get(&format!("{map}&token={}", token("token")), &[foreign]).status,
        401
    );

    let sign_in = |token: &str| Answer::of(client().post(&map).send_form([("token", token)]));
    for wrong in ["", "0123456789abcdef", &"x".repeat(5000)] {
        let answer = sign_in(wrong);
        assert_eq!((answer.status, answer.header("set-cookie")), (401, ""));
    }
    for file in ["token", "read-token"] {
        let answer = sign_in(&format!(" {}\r\n", token(file)));
        assert_eq!(
            (answer.status, answer.header("location")),
            (303, "./map?shade=errors")
        );
        let (cookie, attributes) = answer.header("set-cookie").split_once("; ").unwrap();
        assert_eq!(attributes, "HttpOnly; SameSite=Lax");
        assert!(!cookie.contains(&token(file)));

        let cookies = format!("other=1; {cookie}");
        assert_eq!(get(&map, &[foreign, ("Cookie", &cookies)]).status, 200);
        assert_eq!(
            get(&map, &[foreign, ("Cookie", &format!("{cookie}0"))]).status,
            401
        );
        let api = format!("{url}/api/v1/pa/image");
        assert_eq!(get(&api, &[foreign, ("Cookie", cookie)]).status, 403);
        let as_token = format!("Bearer {}", cookie.split_once('=').unwrap().1);
        assert_eq!(
            get(&api, &[foreign, ("Authorization", &as_token)]).status,
            403
        );
    }

    let full = format!("Bearer {}", token("token"));
    assert_eq!(get(&map, &[foreign, ("Authorization", &full)]).status, 200);
    let change = client().post(format!(
        "{url}/api/v1/silence/add?hosts=cn00001&reason=x&for=1h"
    ));
    let change = Answer::of(change.header("Authorization", &full).send_empty());
    assert!(
        change.status == 403 && change.body.contains("only reads"),
        "{}",
        change.body
    );
    assert_eq!(get(&format!("{url}/metrics"), &[]).status, 404);
    assert_eq!(get(&format!("{url}/healthz"), &[]).status, 200);
}

#[test]
#[ignore = "needs openssl"]
fn tls_serves_the_pages_and_the_api() {
    let folder = store();
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, kind, signer) in [("ca", "ed25519", ""), ("server", "rsa:2048", leaf)] {
        let line = format!(
            "req -x509 -nodes -newkey {kind} -subj /CN={name} -keyout {name}.key -out {name}.pem {signer}"
        );
        succeeds(
            Command::new("openssl")
                .args(line.split_whitespace())
                .current_dir(folder.path()),
        );
    }
    folder.write(
        "config.toml",
        "tls-cert = 'server.pem'\ntls-key = 'server.key'\n",
    );
    let (_agent, url) = serve(
        &mut folder.command("run --fabric sim:fat-tree:4 --interval 100ms --config config.toml"),
    );
    let address = url
        .strip_prefix("https://")
        .expect("the log has the scheme");
    let mut ask = folder.command(&format!("pa image --agent {url} --token-file token"));
    ask.env("SSL_CERT_FILE", "ca.pem")
        .env_remove("SSL_CERT_DIR");
    wait_until("a sweep has ended", || {
        ask.output().unwrap().status.success()
    });
    assert_eq!(rows(&mut ask)[0]["switches"], 20);
    assert!(client().get(format!("http://{address}/")).call().is_err());

    let form = format!(
        "token={}",
        fs::read_to_string(folder.path().join("token")).unwrap()
    );
    let request = format!(
        "POST / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{form}",
        form.len()
    );
    let answer = succeeds(
        Command::new("openssl")
            .args("s_client -quiet -verify_return_error -CAfile ca.pem -connect".split(' '))
            .arg(address)
            .stdin(fs::File::open(folder.write("request", request)).unwrap())
            .current_dir(folder.path()),
    );
    assert!(answer.contains("SameSite=Lax; Secure"), "{answer}");

    let mistakes = [
        ("--tls-cert server.pem", 2, "give both"),
        (
            "--tls-cert absent --tls-key server.key",
            1,
            "cannot read a certificate from absent",
        ),
        (
            "--tls-cert server.key --tls-key server.key",
            1,
            "cannot read a certificate",
        ),
        (
            "--tls-cert server.pem --tls-key server.pem",
            1,
            "cannot read a private key",
        ),
        (
            "--tls-cert server.pem --tls-key ca.key",
            1,
            "belong together",
        ),
    ];
    for (flags, status, words) in mistakes {
        let line = format!("web --store store --listen 127.0.0.1:0 --token-file token {flags}");
        let said = fails(&mut folder.command(&line), status);
        assert!(said.contains(words), "{flags}: {said}");
    }
}

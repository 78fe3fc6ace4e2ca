use super::*;

#[test]
fn the_demo_loads() {
    assert_eq!(
        Fabric::new(&Scenario::demo()).ports().len(),
        6144 - 2,
        "one link is down"
    );
}

#[test]
fn a_mistake_names_its_line() {
    let fault = "[[fault]]\nnode = 'leaf-00-00'\n";
    let flow = "[[flow]]\nlevel = 0.5\n";
    for (text, expected) in [
        ("sede = 1".into(), "line 2: unknown field `sede`"),
        ("[traffic]\nlevel = 30".into(), "line 3: 30 is out of range"),
        (
            "[timing]\nservice_time = 70".into(),
            "line 3: this is not a time",
        ),
        (
            "[agent]\nnode = 'cn1'".into(),
            "line 3: no node is called \"cn1\"",
        ),
        (
            "[subnet]\nm_key_protection = 1".into(),
            "line 2: `m_key_protection` protects nothing",
        ),
        (
            format!("{fault}kind = 'explode'"),
            "line 4: unknown variant `explode`",
        ),
        (
            format!("{fault}kind = 'link-down'"),
            "line 2: this kind of fault needs `port`",
        ),
        (
            format!("{fault}kind = 'link-down'\nport = 9"),
            "line 5: \"leaf-00-00\" has ports 1 to 4",
        ),
        (
            format!("{fault}kind = 'silent'\nrate = '1xSDR'"),
            "line 5: `rate` does not apply",
        ),
        (
            format!("{fault}kind = 'silent'\nat = '2s'\nuntil = '1s'"),
            "line 6: `until` counts from",
        ),
        (
            format!("{fault}kind = 'clear'\nport = 1\ncounter = 'x'"),
            "line 6: no counter is called \"x\"",
        ),
        (
            format!("{fault}kind = 'slow-receiver'"),
            "line 2: only flows feel",
        ),
        (
            flow.into(),
            "line 2: a flow without a `pattern` takes two hosts",
        ),
        (
            format!("{flow}from = 'leaf-00-00'"),
            "line 4: \"leaf-00-00\" is a switch",
        ),
        (
            format!("{flow}pattern = 'uniform'\ncount = 17"),
            "line 5: only 16 hosts",
        ),
        (
            format!("{flow}pattern = 'uniform'\ncount = 1"),
            "line 2: there are too few hosts",
        ),
        (
            format!("{flow}pattern = 'uniform'\n[traffic]\nlevel = 1"),
            "line 5: flows decide all traffic",
        ),
    ] {
        let error = Scenario::from_toml(&format!("topology = 'fat-tree:4'\n{text}"))
            .err()
            .unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_dump_is_found_beside_its_scenario_and_named_in_its_mistakes() {
    let directory = tempfile::tempdir().unwrap();
    let load = |dump: &str| {
        let path = directory.path().join("site.TOML");
        std::fs::write(&path, "\u{feff}topology = 'dump'\r\n").unwrap();
        std::fs::write(directory.path().join("dump"), dump).unwrap();
        Scenario::load(path.to_str().unwrap()).map(|scenario| Fabric::new(&scenario).ports().len())
    };
    assert_eq!(load("Switch 2 \"S-10\"\n[1] \"H-a0\"[1]\n").unwrap(), 2);
    let error = load("Switch 2 \"S-10\"\n[3] \"H-a0\"[1]\n").unwrap_err();
    assert!(error.to_string().contains("dump, line 2: "), "{error}");
}

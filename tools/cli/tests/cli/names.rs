//! Names as sites have them: maps with bad lines, and white space that nobody sees.

use crate::common;

use std::fs;

use common::{fails, madsweep, rows};

const TOPOLOGY: &str = r#"switchguid=0x2c90300b00000(2c90300b00000)
Switch 8 "S-0002c90300b00000" # "leaf1" enhanced port 0 lid 1 lmc 0
[1] "H-0002c90300a00010"[1](2c90300a00011) # "admin mlx5_0" lid 2 4xNDR
[2] "H-0002c90300a00020"[1](2c90300a00021) # "io01 mlx5_1 " lid 3 4xNDR

caguid=0x2c90300a00010
Ca 1 "H-0002c90300a00010" # "admin mlx5_0"
[1](2c90300a00011) "S-0002c90300b00000"[1] # lid 2 lmc 0 "leaf1" lid 1 4xNDR

caguid=0x2c90300a00020
Ca 1 "H-0002c90300a00020" # "io01 mlx5_1 "
[1](2c90300a00021) "S-0002c90300b00000"[2] # lid 3 lmc 0 "leaf1" lid 1 4xNDR
"#;

#[test]
fn a_bad_line_of_a_name_map_is_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("topo"), TOPOLOGY).unwrap();
    let discover = || {
        let mut command = madsweep("discover --fabric sim:topo --node-name-map map".split(' '));
        command.current_dir(&dir);
        command
    };
    for bad in ["\t# spare, not racked yet", " \"\"", " \"unclosed"] {
        let map = format!(
            "0x0002c90300b00000 \"row 4 leaf\"\n0x0002c90300a00010{bad}\n0x0002c90300a00020 \"cn01\"\n"
        );
        fs::write(dir.path().join("map"), map).unwrap();
        let names: Vec<_> = rows(&mut discover())
            .iter()
            .map(|row| row["name"].clone())
            .collect();
        assert_eq!(
            names,
            ["row 4 leaf", "row 4 leaf", "admin mlx5_0", "cn01"],
            "{bad}"
        );
        assert!(fails(&mut discover(), 0).contains("map, line 2: "), "{bad}");
    }
    fs::write(dir.path().join("map"), "").unwrap();
    assert!(fails(&mut discover(), 0).contains("map names no node"));
}

#[test]
fn white_space_at_the_ends_of_a_name_stops_no_match() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("topo"), TOPOLOGY).unwrap();
    let config =
        "group = [{ name = 'io', names = 'io* mlx5_1' }, { name = 'host', hosts = ' io01 ' }]";
    fs::write(dir.path().join("config"), config).unwrap();
    let run = |words: &str, last: &[&str]| {
        rows(
            madsweep(words.split(' '))
                .args(last)
                .args(["--store", "store"])
                .current_dir(&dir),
        )
    };
    run("run --fabric sim:topo --config config --count 1", &[]);
    for place in [
        ["--group", "io"],
        ["--group", "host"],
        ["--node", "io01 mlx5_1"],
        ["--node", " io01 mlx5_1\t"],
    ] {
        let ports = run("pa ports", &place);
        assert!(
            ports.len() == 1 && ports[0]["lid"] == 3,
            "{place:?}: {ports:?}"
        );
    }
    // A list that matches no adapter is an error.
    run("diagnose --hosts", &[" io01 "]);
}

use super::*;

const DUMP: &str = r#"# Initiated from node 00000000000000b0 port 00000000000000b2

vendid=0x2c9
devid=0xc738
switchguid=0x10(11)
Switch	8 "S-0000000000000010"		# "leaf #1 "east"" enhanced port 0 lid 2 lmc 0
[1]	"H-00000000000000a0"[1](a1) 		# "a" lid 4 2xHDR
[2]	"H-00000000000000b0"[2](b2) 		# "b" lid 8 4x???
[3]	"R-00000000000000c0"[1](c1) 		# "gateway" lid 3 4xEDR

caguid=0xb0
Ca	2 "H-00000000000000b0"		# "b"
[2](b2) 	"S-0000000000000010"[2]		# lid 8 lmc 2 "leaf #1 "east"" lid 2 4xFDR10
"#;

/// Each cabled port as `name[port] lid/lmc rate`.
fn summary(topology: &Topology) -> Vec<String> {
    let describe = |id| {
        let port = topology.ports[id];
        let end = topology.ports[topology.end_port(id)];
        format!(
            "{}[{}] {}/{} {}",
            topology.node_of(id).name,
            port.number,
            end.lid,
            end.lmc,
            port.rate
        )
    };
    topology
        .port_ids()
        .filter(|&id| topology.ports[id].peer.is_some())
        .map(describe)
        .collect()
}

fn load(bytes: &[u8]) -> Result<Topology, Error> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("dump"), bytes).unwrap();
    crate::Scenario::open("dump", directory.path()).map(|scenario| scenario.topology)
}

#[test]
fn a_dump_is_completed_from_either_end_of_its_links() {
    let topology = load(DUMP.as_bytes()).unwrap();
    let expected = [
        r#"leaf #1 "east"[1] 2/0 2xHDR"#,
        r#"leaf #1 "east"[2] 2/0 4xFDR10"#,
        r#"leaf #1 "east"[3] 2/0 4xEDR"#,
        "b[2] 8/2 4xFDR10",
        "a[1] 4/0 2xHDR",
        "gateway[1] 3/0 4xEDR",
    ];
    assert_eq!(summary(&topology), expected);
    assert!(topology.nodes[0].enhanced_port0);
    assert_eq!(
        (topology.nodes[0].device_id, topology.ports[0].guid),
        (0xc738, Guid(0x11))
    );
    assert_eq!(topology.nodes[3].node_type, NodeType::Router);
    assert_eq!(topology.ports[topology.default_agent()].guid, Guid(0xb2));
}

#[test]
fn the_way_a_dump_was_saved_does_not_matter() {
    let windows = DUMP.replace('\n', "\r\n");
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{windows}")
            .encode_utf16()
            .flat_map(order)
            .collect()
    };
    let banner =
        "[root@mgmt ~]# ibnetdiscover\nSwitch maintenance tonight\nibwarn: [812] mad_rpc: failed\n";
    let variants: [Vec<u8>; 10] = [
        DUMP.replace('\n', "\r").into(),
        format!("\u{feff}{windows}").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("{banner}{DUMP}[root@mgmt ~]# ").into(),
        DUMP.replace('\t', "    ").into(),
        DUMP.replace('\t', "").into(),
        DUMP.replace('\t', "")
            .replace(" \"S-", "\"S-")
            .replace("\ncaguid", "\n-W- a warning\ncaguid")
            .into(),
        // ibdiagnet puts each port's panel label after its number.
        DUMP.replace("[1]\t", "[1](1/1/1)\t")
            .replace("[3]\t", "[3](3)\t")
            .replace("[2](b2)", "[2](B9D0F0/0/0/2)(b2)")
            .replace("\"[2]\t", "\"[2](1/1/2)\t")
            .into(),
        DUMP.replace("Switch", "SWITCH")
            .replace("lid", "LID")
            .replace("xHDR", "Xhdr")
            .replace("H-", "h-")
            .into(),
    ];
    for variant in variants {
        assert_eq!(load(&variant).unwrap(), load(DUMP.as_bytes()).unwrap());
    }
}

#[test]
fn a_malformed_dump_names_its_line() {
    let cases = [
        (
            "[3]\t",
            "[9]\t",
            "line 9: 0x0000000000000010 has 8 ports and no port 9",
        ),
        ("[3]\t", "[1]\t", "line 9: line 7 links port 1"),
        ("2xHDR", "2xZDR", "line 7: \"2xZDR\" is not a link rate"),
        ("lid 4", "lid four", "line 7: \"four\" is not a LID"),
        (
            "\"gateway\" lid 3 4xEDR",
            "\"gate",
            "line 9: the name lacks its closing quote",
        ),
        ("Ca\t2", "Ca\t1", "line 12: 0x00000000000000b0 has 1 ports"),
        ("caguid=0xb0", "what is this", "line 11: this is neither"),
        ("R-00000000000000c0", "router", "line 9: the node's id"),
    ];
    for (from, to, expected) in cases {
        let message = load(DUMP.replace(from, to).as_bytes())
            .unwrap_err()
            .to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert!(
        load(b"hello\n")
            .unwrap_err()
            .to_string()
            .contains("no nodes found")
    );
}

#[test]
fn no_prefix_of_a_dump_panics() {
    let parsed = (0..DUMP.len())
        .filter(|&end| Topology::parse(&DUMP[..end]).is_ok())
        .count();
    assert!(parsed > 0 && parsed < DUMP.len());
}

#[test]
fn a_port_list_keeps_dead_ports_unlinked() {
    let text = "ibwarn: something\n\
        SW     2  8 0x0000000000000010 4x ???                                    'Bob's leaf'\n\
        SW     2  1 0x0000000000000010 4x FDR10 - CA     4  2 0x00000000000000a2 ( 'Bob's leaf' - 'a - b' )\n";
    let topology = load(text.as_bytes()).unwrap();
    assert_eq!(
        summary(&topology),
        ["Bob's leaf[1] 2/0 4xFDR10", "a - b[2] 4/0 4xFDR10"]
    );
    assert_eq!(topology.nodes[0].port_count, 8);
    let message = load(format!("{text}SW 2 3 0x10 4x HDR - CA 5\n").as_bytes())
        .unwrap_err()
        .to_string();
    assert!(message.contains("line 4: columns are missing"), "{message}");
}

#[test]
fn a_dump_without_lids_gets_them() {
    let text = "Switch 2 \"S-10\"\n[1] \"H-a0\"[1]\n[2] \"H-b0\"[1]\n";
    assert_eq!(
        summary(&load(text.as_bytes()).unwrap()),
        [
            "[1] 1/0 4xSDR",
            "[2] 1/0 4xSDR",
            "[1] 2/0 4xSDR",
            "[1] 3/0 4xSDR"
        ]
    );
}

#[test]
fn only_an_omni_path_dump_has_long_lids() {
    let text = "Switch 2 \"S-10\" # lid 50000\n[1] \"H-a0\"[1] # lid 11206657 4x25G\n[2] \"H-b0\"[1] # lid 65535 4x25G\n";
    assert_eq!(
        summary(&load(text.as_bytes()).unwrap())[1..],
        ["[2] 50000/0 4x25G", "[1] 11206657/0 4x25G", "[1] 0/0 4x25G"]
    );
    let message = load(text.replace("25G", "HDR").as_bytes())
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("11206657 is not an InfiniBand LID"),
        "{message}"
    );
}

#[test]
fn a_fat_tree_has_its_size_and_wiring() {
    let tree = Topology::generate("fat-tree:4").unwrap().unwrap();
    assert_eq!((tree.nodes.len(), summary(&tree).len()), (36, 96));
    let spine = &tree.nodes[tree.find("spine-02-01").unwrap()];
    let core = tree.ports[spine.port(3).unwrap()].peer.unwrap();
    assert_eq!(
        (tree.node_of(core).name.as_str(), tree.ports[core].number),
        ("core-01-00", 3)
    );
    assert_eq!(spine.guid, Guid(0x0002_c903_0000_01e0));
    for radix in ["0", "5", "58", "1000000", "k", ""] {
        let error = Topology::generate(&format!("fat-tree:{radix}"))
            .unwrap()
            .unwrap_err();
        assert!(error.to_string().contains("even number from 2 to 56"));
    }
}

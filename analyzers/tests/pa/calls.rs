//! Each way to ask wrongly has its own error, which names the cause.

use crate::fabric::{Fabric, ask, call, pick};

#[test]
fn bad_parameters_are_refused() {
    let nine_tests = format!("filter{}", " test=routing>1".repeat(9));
    let cases = [
        ("nonesuch", "there is no query"),
        ("focus", "needs a select"),
        ("focus select=multicast", "is not a select"),
        ("focus select=vf-bubble", "needs a virtual fabric"),
        ("focus select=routing limit=0", "from 1"),
        ("focus select=routing start=-1", "from 0"),
        ("focus select=routing lid=1", "takes no \"lid\""),
        ("filter", "from 1 to 8"),
        (&nine_tests, "from 1 to 8"),
        ("filter test=integrity", "is not a test"),
        ("filter test=integrity=3", "is not a test"),
        ("filter test=integrity>NaN", "is not a test"),
        ("filter test=skipped>0", "no value to test"),
        ("filter test=routing>0 any=maybe", "true or false"),
        ("traffic group=", "is empty"),
        ("traffic group=a group=b", "only one"),
        ("traffic group=a vf=b", "not both"),
        ("image at=yesterday-ish", "names no image"),
        ("image at=1 frozen=f1", "give one"),
        ("image at=+1", "use --step"),
        ("image step=soon", "step must be"),
        ("counters mode=totals step=-1", "no past image"),
        ("links lid=0", "from 1"),
        ("links port=1", "needs its node"),
        ("links lid=1 port=256", "to 255"),
        ("counters guid=leaf", "not a GUID"),
        ("counters mode=user", "not a mode"),
        ("counters mode=totals at=-1", "no past image"),
        ("counters counter=xmit_bytes,", "not a counter"),
        ("clear", "say what to clear"),
        ("clear all=true lid=1", "leave it out"),
        ("freeze lease=60", "not a lease"),
        ("freeze lease=0s", "not a lease"),
        ("renew", "needs frozen"),
        ("release frozen=12", "not an id"),
        ("release frozen=f1 at=-1", "takes no \"at\""),
    ];
    for (text, why) in cases {
        let error = call(text).expect_err(text);
        assert!(
            error.code() == "invalid_parameter" && error.to_string().contains(why),
            "{text}: {error}"
        );
    }
}

#[test]
fn what_the_image_lacks_is_named() {
    let mut fabric = Fabric::pair();
    fabric.config = "vf = [{ name = 'empty', pkey = 5 }]".to_owned();
    let cases = [
        ("traffic group=all", "unknown_group", "All, HFIs, SWs"),
        ("traffic vf=HIDDEN_VL15_VF", "unknown_vf", "has empty"),
        (
            "counters vf=empty lid=2",
            "unknown_vf",
            "not in the virtual fabric",
        ),
        ("counters lid=9", "unknown_port", "LID 9"),
        ("nodes lid=1 guid=0x200", "unknown_port", "LID 1 and GUID"),
        ("counters lid=1 port=48", "unknown_port", "has no link"),
        ("links lid=1 port=49", "invalid_parameter", "its last is 48"),
        ("counters mode=totals", "invalid_parameter", "--agent"),
    ];
    for (text, code, why) in cases {
        let error = ask(&fabric.image(), text).expect_err(text);
        assert!(
            error.code() == code && error.to_string().contains(why),
            "{text}: {error}"
        );
    }
}

#[test]
fn a_place_may_be_written_in_several_ways() {
    let mut fabric = Fabric::pair();
    fabric.end((2, 1)).port.lmc = 1;
    for place in [
        "lid=2",
        "lid=0x3",
        "guid=0x200",
        "guid=0000:0000:0000:0201",
        "lid=2 port=0",
        "lid=2 port=255",
    ] {
        assert_eq!(
            pick(&fabric.ask(&format!("links {place}")), "lid peer_lid"),
            "2 1",
            "{place}"
        );
    }
}

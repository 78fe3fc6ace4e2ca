//! What an answer says of the things that it could not see.

use arrow::array::BooleanArray;
use mad_codec::Counter::*;
use madsweep_analyzers::query::Call;
use model::notes;

use crate::fabric::{Fabric, ask, call, pick};

fn notes_of(fabric: &Fabric, text: &str) -> String {
    let Ok(Call::Ask(request, _)) = call(text) else {
        panic!("{text} is no question")
    };
    notes::of(&request.answer(&fabric.image()).unwrap()).collect()
}

#[test]
fn a_query_that_needs_the_counters_of_lanes_says_why_it_has_none() {
    let needy = [
        "counters vf=v",
        "counters vf=HIDDEN_VL15_VF",
        "focus select=vf-congestion vf=v",
        "filter test=vf-utilization>0 vf=v",
        "focus select=sma-congestion",
    ];
    let mut fabric = Fabric::pair();
    fabric.config =
        "vf = [{ name = 'v', pkey = 0x7fff, sls = 0 }, { name = 'bare', pkey = 0x7fff }]"
            .to_owned();
    for text in needy {
        assert!(
            notes_of(&fabric, text).contains("run the agent with --vl-counters"),
            "{text}"
        );
    }
    for text in ["counters", "traffic vf=v", "focus select=congestion vf=v"] {
        assert_eq!(notes_of(&fabric, text), "", "{text}");
    }
    fabric.count_on((1, 1), 0, &[(XmitBytes, 1)]);
    for text in needy {
        assert_eq!(notes_of(&fabric, text), "", "{text}");
    }
    assert!(notes_of(&fabric, "counters vf=bare").contains("give it sls"));

    for end in fabric.ends.values_mut() {
        end.port.word_bytes = 4;
    }
    assert!(notes_of(&fabric, "counters vf=v").contains("null on InfiniBand"));
}

#[test]
fn every_row_of_a_link_shows_the_clears_at_each_end() {
    let mut image = Fabric::pair().image();
    image.samples.unexpected_clear = BooleanArray::from(vec![false, true]);
    image.samples.clear_failed = BooleanArray::from(vec![true, false]);
    for text in ["links", "focus select=integrity", "filter test=routing>=0"] {
        let columns = "unexpected_clear clear_failed peer_unexpected_clear peer_clear_failed";
        assert_eq!(
            pick(&ask(&image, text).unwrap(), columns),
            "false true true false",
            "{text}"
        );
    }
}

//! The tables of the detector. `docs/store.md` says what each column means.

use super::{Column, Declaration, Fold, Kind, Reach, Retention, Rows};

/// Long enough to compare a season with the same one a year before.
const DAYS_KEPT: usize = 400;

const fn key(name: &'static str) -> Column {
    Column::required(name, Kind::Text, Fold::Key)
}

const fn required(name: &'static str, kind: Kind) -> Column {
    Column::required(name, kind, Fold::NotRolledUp)
}

const fn nullable(name: &'static str, kind: Kind) -> Column {
    Column::nullable(name, kind, Fold::NotRolledUp)
}

pub static FINDINGS: Declaration = Declaration {
    name: "findings",
    rows: Rows::States { ended: "closed" },
    retention: Retention::Days(DAYS_KEPT),
    columns: &[
        key("id"),
        required("kind", Kind::Text),
        required("subject", Kind::Text),
        required("severity", Kind::Text),
        nullable("guid", Kind::Text),
        nullable("port", Kind::Byte),
        nullable("name", Kind::Text),
        nullable("label", Kind::Text),
        nullable("panel_label", Kind::Text),
        nullable("node_type", Kind::Text),
        nullable("lid", Kind::Count),
        nullable("part", Kind::Text),
        nullable("serial", Kind::Text),
        nullable("peer_guid", Kind::Text),
        nullable("peer_port", Kind::Byte),
        nullable("peer_name", Kind::Text),
        nullable("peer_label", Kind::Text),
        nullable("peer_panel_label", Kind::Text),
        nullable("peer_node_type", Kind::Text),
        nullable("peer_lid", Kind::Count),
        nullable("peer_part", Kind::Text),
        nullable("peer_serial", Kind::Text),
        required("since", Kind::Time),
        required("until", Kind::Time),
        required("ongoing", Kind::Flag),
        nullable("closed", Kind::Time),
        nullable("outcome", Kind::Text),
        nullable("remark", Kind::Text),
        nullable("silence", Kind::Text),
        nullable("silence_reason", Kind::Text),
        nullable("cause", Kind::Text),
        nullable("direction", Kind::Text),
        nullable("lane", Kind::Byte),
        nullable("count", Kind::Count),
        nullable("value", Kind::Float),
        nullable("threshold", Kind::Float),
        nullable("unit", Kind::Text),
        required("evidence", Kind::Text),
        required("next_step", Kind::Text),
        nullable("command", Kind::Text),
        nullable("victim_count", Kind::Count),
        nullable("victim_names", Kind::Text),
        nullable("victims", Kind::Text),
        nullable("source_count", Kind::Count),
        nullable("source_names", Kind::Text),
        nullable("sources", Kind::Text),
        nullable("hosts", Kind::Text),
        nullable("faulty_hosts", Kind::Text),
        required("sound_seconds", Kind::Float),
    ],
};

pub static SILENCES: Declaration = Declaration {
    name: "silences",
    rows: Rows::States { ended: "ended" },
    retention: Retention::Days(DAYS_KEPT),
    columns: &[
        key("id"),
        nullable("kind", Kind::Text),
        nullable("hosts", Kind::Text),
        nullable("guid", Kind::Text),
        nullable("port", Kind::Byte),
        nullable("name", Kind::Text),
        required("reason", Kind::Text),
        required("created", Kind::Time),
        required("expires", Kind::Time),
        nullable("ended", Kind::Time),
    ],
};

/// What the rules remember besides their findings, such as a link's first link-down of the day.
pub static DETECTOR_STATE: Declaration = Declaration {
    name: "detector_state",
    rows: Rows::States { ended: "ended" },
    retention: Retention::WithSamples(Reach::WholeDay),
    columns: &[
        key("rule"),
        key("subject"),
        nullable("state", Kind::Text),
        nullable("ended", Kind::Time),
    ],
};

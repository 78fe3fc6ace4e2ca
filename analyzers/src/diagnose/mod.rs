//! The one detector of faults. `docs/diagnose.md` has the rules and their limits.
//!
//! A [`Detector`] takes one image at a time. Its rules report faults to a register, which gives each a
//! [`Finding`] with an id, and closes that once the rule has seen enough evidence of repair. An agent keeps
//! one running and stores its [`Records`]. Sweeps that were stored without them go through a new one.

mod blind_spots;
mod causes;
mod detector;
mod finding;
mod health;
mod hosts;
mod kind;
mod layout;
mod memory;
mod offenders;
mod phy;
mod register;
mod rows;
mod rules;
mod settings;
mod silence;
mod snapshot;
mod spell;
mod words;

pub use blind_spots::blind_spots;
pub use detector::{Detector, Records};
pub use finding::{
    Closing, End, Finding, Measure, Module, Outcome, Place, PortList, Report, Silenced, Subject,
};
pub use health::{Health, Verdict};
pub use hosts::{HostIndex, Selection, unmatched_words};
pub use kind::{Kind, Severity};
pub use offenders::{Offender, offenders};
pub use rows::{answer_rows, findings_of};
pub(crate) use rules::ERRORS;
pub use rules::ERRORS as CABLE_ERRORS;
pub use settings::{Settings, parse_duration};
pub use silence::{Silence, Target, silence_rows};
pub use snapshot::Snapshot;
pub use words::counted;
pub(crate) use words::first_few;

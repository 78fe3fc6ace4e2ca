//! Which requests leave through our own queue pair, on a port that has one, and which through umad.
//!
//! A device should answer the queue pair that asked, but one may answer QP1 whoever asks. So silence gets a
//! second opinion through umad, and a device that answers only there stays there. Until a device has
//! answered our queue pair, its replies are counted against QP1's receive queue, which others share.

use mad_codec::Mad;
use mad_codec::header::{class, method};

/// How one request left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    /// An SMP, or any request on a port without a queue pair of ours.
    Plain,
    /// From our queue pair, to a device that has answered it.
    Verbs,
    /// From our queue pair, to a device that has not.
    Trial,
    /// The same, after umad has had an answer where a trial had none. One silence may be chance.
    LastTrial,
    /// Through umad, after silence.
    SecondOpinion,
    Umad,
}

impl Way {
    #[inline(always)]
    pub fn is_verbs(self) -> bool {
        matches!(self, Way::Verbs | Way::Trial | Way::LastTrial)
    }

    /// Silence may then be the device's habit, and no sign of overload.
    #[inline(always)]
    pub fn is_trial(self) -> bool {
        matches!(self, Way::Trial | Way::LastTrial)
    }

    #[inline(always)]
    pub fn may_reply_to_qp1(self) -> bool {
        !matches!(self, Way::Plain | Way::Verbs)
    }
}

/// Only Gets of counters and of vendor attributes bypass the kernel.
#[inline(always)]
pub(super) fn may_bypass(mad: &Mad) -> bool {
    matches!(mad[1], class::PMA | class::NVIDIA) && mad[3] == method::GET
}

/// What is known of how one device answers.
#[derive(Clone, Copy)]
pub(super) struct Habit {
    usual: Way,
    needs_second_opinion: bool,
}

impl Habit {
    pub const UNKNOWN: Habit = Habit {
        usual: Way::Trial,
        needs_second_opinion: false,
    };

    #[inline(always)]
    pub fn way(self) -> Way {
        if self.needs_second_opinion {
            Way::SecondOpinion
        } else {
            self.usual
        }
    }

    pub fn answers_only_umad(self) -> bool {
        self.usual == Way::Umad
    }

    pub fn answered(&mut self, way: Way) {
        match way {
            Way::Trial | Way::LastTrial => self.usual = Way::Verbs,
            Way::SecondOpinion => {
                self.needs_second_opinion = false;
                if self.usual == Way::Trial {
                    self.usual = Way::LastTrial;
                }
            }
            Way::Plain | Way::Verbs | Way::Umad => {}
        }
    }

    pub fn timed_out(&mut self, way: Way) {
        match way {
            Way::LastTrial if self.usual == Way::LastTrial => self.usual = Way::Umad,
            Way::Verbs | Way::Trial | Way::LastTrial => {
                self.needs_second_opinion = self.usual != Way::Umad;
            }
            Way::SecondOpinion => self.needs_second_opinion = false,
            Way::Plain | Way::Umad => {}
        }
    }

    /// A device that has stayed silent both ways may come back with other firmware.
    pub fn forget(&mut self) {
        self.usual = Way::Trial;
    }
}

//! How much history an agent may delete for its age.
//!
//! A wrong clock makes all history look old. So an agent earns its deletions by running: since the last
//! jump of the clock or long gap, each resolution may lose ten times as much history as the agent has run.
//! The account is a file, so a restart neither refills nor empties it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::error::Context;
use crate::file::Source;
use crate::layout::{Layout, Resolution, Table};
use crate::reader::time;
use crate::{Result, disk};

const FACTOR: i64 = 10;
/// The clock may differ by this much from the time that the agent has run. It allows for a restart, and
/// for the minutes between the last upkeep and a crash.
const TOLERANCE_US: u64 = 15 * 60 * 1_000_000;

pub(super) struct Allowance {
    path: PathBuf,
    /// What the clock read when the account was last brought up to date.
    seen_us: i64,
    /// The time that agents have run since the last jump or gap.
    ran_us: i64,
    /// The history deleted since then, by the seconds of the resolution. Single sweeps are under 0.
    spent_us: BTreeMap<u32, i64>,
    /// What the clock should have read, if this update found a jump or a gap.
    pub expected: Option<Timestamp>,
}

impl Allowance {
    /// Adds `ran`, the time that the agent has run since its last update, by the monotonic clock.
    pub fn update(layout: &Layout, now: Timestamp, ran: Duration) -> Result<Allowance> {
        let path = layout.state().join("age-allowance");
        let now_us = now.as_microsecond();
        let ran_us = ran.as_micros() as i64;
        let mut allowance = match Allowance::read(path.clone()) {
            Some(saved) => saved,
            None => Allowance::from_history(path, layout, now_us - ran_us)?,
        };
        let expected_us = allowance.seen_us.saturating_add(ran_us);
        if expected_us.abs_diff(now_us) > TOLERANCE_US {
            allowance.expected = Some(time(expected_us));
            allowance.ran_us = 0;
            allowance.spent_us.clear();
        } else {
            allowance.ran_us = allowance.ran_us.saturating_add(ran_us);
        }
        allowance.seen_us = now_us;
        allowance.save()?;
        Ok(allowance)
    }

    /// Books the deletion of `history_us`, or says that the agent has not run long enough for it.
    pub fn spend(&mut self, resolution: Resolution, history_us: i64) -> Result<bool> {
        let spent_us = self.spent_us.entry(resolution.unwrap_or(0)).or_default();
        let total_us = spent_us.saturating_add(history_us);
        if total_us > self.ran_us.saturating_mul(FACTOR) {
            return Ok(false);
        }
        *spent_us = total_us;
        self.save()?;
        Ok(true)
    }

    fn read(path: PathBuf) -> Option<Allowance> {
        let saved: Value = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        Some(Allowance {
            path,
            seen_us: saved["seen_us"].as_i64()?,
            ran_us: saved["ran_us"].as_i64()?,
            spent_us: serde_json::from_value(saved["spent_us"].clone()).ok()?,
            expected: None,
        })
    }

    /// Without an account, the newest unbroken stretch of sweeps shows how long agents have run.
    fn from_history(path: PathBuf, layout: &Layout, now_us: i64) -> Result<Allowance> {
        let mut parts = layout.all_parts(Table::Sweeps)?;
        parts.sort_by_key(|part| part.first);
        let mut seen_us = None;
        let mut ran_us = 0;
        let mut next_us: Option<i64> = None;
        for part in parts.iter().rev() {
            let Some((first_us, last_us)) = Source::open(&part.path)
                .ok()
                .and_then(|file| file.range("ts"))
            else {
                break;
            };
            if next_us.is_some_and(|next_us| next_us.abs_diff(last_us) > TOLERANCE_US) {
                break;
            }
            seen_us.get_or_insert(last_us);
            ran_us += last_us - first_us;
            next_us = Some(first_us);
        }
        let seen_us = seen_us.unwrap_or(now_us);
        Ok(Allowance {
            path,
            seen_us,
            ran_us,
            spent_us: BTreeMap::new(),
            expected: None,
        })
    }

    /// Rewrites the file in place, which a full disk allows.
    fn save(&self) -> Result<()> {
        let text =
            json!({"seen_us": self.seen_us, "ran_us": self.ran_us, "spent_us": self.spent_us})
                .to_string();
        let file = disk::open_or_create(&self.path)?;
        disk::step()
            .and_then(|()| file.write_all_at(text.as_bytes(), 0))
            .and_then(|()| file.set_len(text.len() as u64))
            .writing(&self.path)
    }
}

//! Every question, a file for each.
//!
//! To add one, implement [`Question`](crate::Question) in a new file and list its `parse` in [`ROUTES`].
//! That serves it at `/api/v1/PATH`, and lets a command ask it of any [`Source`](crate::Source).

mod close;
mod diagnose;
mod findings;
mod health;
mod heat;
mod history;
mod jobs;
mod offenders;
pub(super) mod pa;
mod pa_span;
mod phy;
mod silence;
mod timeline;
mod topology;

pub(super) use health::staleness;
pub(super) use timeline::step_for;

use super::request::Route;

/// The routes besides `pa/QUERY`.
pub(super) const ROUTES: &[Route] = &[
    Route::new("diagnose", diagnose::parse),
    Route::new("findings", findings::parse),
    Route::new("health", health::parse),
    Route::new("close", close::parse),
    Route::new("silence/add", silence::parse_add),
    Route::new("silence/list", silence::parse_list),
    Route::new("silence/remove", silence::parse_remove),
    Route::new("jobs", jobs::parse),
    Route::new("jobs/runs", jobs::parse_runs),
    Route::new("offenders", offenders::parse),
    Route::new("heat", heat::parse),
    Route::new("history", history::parse),
    Route::new("timeline", timeline::parse),
    Route::new("discover", topology::discover),
    Route::new("topology/changes", topology::changes),
    Route::new("topology/check", topology::check),
    Route::new("topology/path", topology::path),
    Route::new("topology/slurm", topology::slurm),
    Route::new("inventory/cables", phy::parse_cables),
    Route::new("inventory/devices", phy::parse_devices),
    Route::new("phy", phy::parse_links),
];

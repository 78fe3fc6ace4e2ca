//! The detector on the real sweeper's images of simulated fabrics.

mod agent;
mod lives;
mod phy;
mod plans;
mod plot;
mod rules;
mod seeded;
mod wear;

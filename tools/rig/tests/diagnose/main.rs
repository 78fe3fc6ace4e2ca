//! The detector on the real sweeper's images of simulated fabrics.

mod agent;
mod lives;
mod plans;
mod plot;
mod rules;
mod seeded;

//! Tests of the binary, alone and against outside programs. They are one program, which builds faster than many.

mod acm;
mod api;
mod common;
mod diagnose;
mod diags;
mod diags_fields;
mod diags_guest;
mod diags_ibsim;
mod discover_flags;
mod findings;
mod guest;
mod ibsim;
mod keys;
mod links;
mod manual;
mod names;
mod omnipath;
mod otlp;
#[path = "../../../../exporters/metrics/tests/otlp_collector/mod.rs"]
mod otlp_collector;
mod otlp_rig;
mod pa;
mod pa_agent;
mod package;
mod pipes;
mod prometheus;
mod recipes;
mod replay;
mod run;
mod service;
mod sim_serve;
mod standby;
mod store;
mod top;
mod topology;

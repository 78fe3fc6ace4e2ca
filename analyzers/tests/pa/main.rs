//! Performance Administration, asked as users ask it, of fabrics built by hand and at random.

mod calls;
mod defects;
mod definitions;
mod fabric;
mod notes;
mod properties;
mod reference;
mod totals;
mod vectors;

//! The Parquet store, both ways.

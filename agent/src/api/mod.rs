//! The running agent's HTTP API, and its client.

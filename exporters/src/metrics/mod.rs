//! The series that OTLP and Prometheus both carry.

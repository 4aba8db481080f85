//! Metrics, HTTP, status and logs.

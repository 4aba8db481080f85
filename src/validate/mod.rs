//! Whether critical pods are present and ready.

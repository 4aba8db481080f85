//! Finds the running kubelet and its settings.

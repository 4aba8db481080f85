//! Kubelet's rules, with no I/O.

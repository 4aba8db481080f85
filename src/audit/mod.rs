//! Which networking pods are exposed.

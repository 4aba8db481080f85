//! The flags that every cluster command shares.

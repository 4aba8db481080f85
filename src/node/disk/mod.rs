//! Filesystems, and what each pod keeps on them.

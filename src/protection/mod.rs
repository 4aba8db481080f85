//! Who is protected, and why.

//! Carries out the rungs.

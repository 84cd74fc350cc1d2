//! Moves and restores that are interrupted.

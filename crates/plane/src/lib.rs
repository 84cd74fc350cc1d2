//! The local management plane.

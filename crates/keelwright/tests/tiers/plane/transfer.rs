//! Move, backup and restore between real API servers.

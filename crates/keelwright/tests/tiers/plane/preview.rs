//! `plan` on a real API server.

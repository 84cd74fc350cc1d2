//! `install` and `uninstall` on a real API server.

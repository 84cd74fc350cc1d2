//! Infrastructure for development: Docker and in-memory machines.

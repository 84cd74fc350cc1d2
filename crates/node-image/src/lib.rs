//! Builds the container image that Docker nodes run.

//! The machinery that every controller shares.

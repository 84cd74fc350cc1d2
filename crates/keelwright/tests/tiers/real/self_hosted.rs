//! A cluster that manages itself.

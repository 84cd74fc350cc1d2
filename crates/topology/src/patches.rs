//! A class's inline patches.

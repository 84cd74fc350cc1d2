//! A class's variables.

//! A class makes and upgrades a real cluster.

//! Clusters that are stamped from a class.

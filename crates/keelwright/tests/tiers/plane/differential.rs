//! Keelwright and Cluster API's own managers get the same inputs, and what they make of them is compared.

mod admission;
mod bootstrap;
mod differences;
mod objects;
mod random;
mod side;
mod snapshot;

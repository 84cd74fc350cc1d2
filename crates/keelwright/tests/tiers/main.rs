//! Tests of the built binary. They are one program, because each further one would be linked anew.
#![cfg(test)]

mod layers;
mod manual;
mod plane;
mod real;

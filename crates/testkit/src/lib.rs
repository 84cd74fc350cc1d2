//! Planes, faults and invariants for tests.

//! Cluster API types, schemas, defaults and validation.

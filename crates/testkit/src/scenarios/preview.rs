//! What `plan` foretells, against what then happens.

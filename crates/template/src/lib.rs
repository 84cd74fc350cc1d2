//! Go templates with Sprig's repeatable functions, bounded in work and output.

//! The inputs and findings of one conversion.

use crate::ReferenceVersion;

/// What a conversion needs beyond the fields, and what it finds.
pub(crate) struct Context<'a> {
    pub(crate) namespace: &'a str,
    pub(crate) references: ReferenceVersion<'a>,
    pub(crate) ineffective: Vec<String>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(namespace: &'a str, references: ReferenceVersion<'a>) -> Self {
        Self { namespace, references, ineffective: Vec::new() }
    }
}

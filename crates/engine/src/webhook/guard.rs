//! Admission rules that look at other objects.

use keelwright_api::admission::{Operation, Request};

use crate::{Object, Resource, Scope, Server, ServerError};

/// The warnings to allow a write with, or why it is refused.
pub type Verdict = Result<Vec<String>, String>;

/// Judges each create, change of spec and deletion of one kind. Like a planner, it does no I/O.
#[derive(Clone, Debug)]
pub struct Guard {
    pub resource: Resource,
    /// The lists that `judge` needs. They come from the API server, never from a cache.
    pub reads: fn(&Request) -> Vec<(Resource, Scope)>,
    pub judge: fn(&Request, &[Object]) -> Verdict,
}

impl Guard {
    /// Refusing an update that leaves the spec alone could keep a finalizer in place for ever.
    pub fn applies_to(&self, group: &str, kind: &str, request: &Request) -> bool {
        self.resource.group == group
            && self.resource.kind == kind
            && (request.operation != Operation::Update || !request.keeps_spec())
    }

    pub async fn ask(&self, request: &Request<'_>, server: &dyn Server) -> Result<Verdict, ServerError> {
        let mut others = Vec::new();
        for (resource, scope) in (self.reads)(request) {
            let mut next = None;
            loop {
                let page = server.list(&resource, &scope, next.as_deref()).await?;
                for json in page.items {
                    let object = Object::from_json(resource.clone(), json);
                    others.push(object.map_err(|error| ServerError::Unanswered(error.to_string()))?);
                }
                next = page.next;
                if next.is_none() {
                    break;
                }
            }
        }
        Ok((self.judge)(request, &others))
    }
}

//! What the planners ask of a cloud.

use std::fmt;
use std::sync::Arc;

use keelwright_engine::{Caller, Endpoint, Error, Question};

use crate::adoption::{Adopting, InheritedResources};
use crate::client::{Cloud, CloudError, ProjectScope};
use crate::controller::CloudController;

/// Where credentials lead, or why Keystone refuses them.
pub(crate) struct SignIn(pub(crate) Cloud);

impl Question for SignIn {
    type Answer = Result<ProjectScope, CloudError>;

    fn endpoint(&self) -> Option<Endpoint> {
        Some(self.0.endpoint())
    }

    async fn call(&self, _: &Caller<'_>) -> Result<Self::Answer, Error> {
        match self.0.scope().await {
            Err(error) if !error.is_refusal() => Err(error.into()),
            answer => Ok(answer),
        }
    }
}

impl fmt::Display for SignIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("sign in to OpenStack")
    }
}

/// All that an object has or needs in the cloud. It is one question, because most of its reads follow from others.
pub(crate) struct ReadResources<C: CloudController> {
    pub(crate) cloud: Cloud,
    pub(crate) object: C::Object,
    pub(crate) cached: Arc<C::Cached>,
}

impl<C: CloudController> Question for ReadResources<C> {
    type Answer = C::Observed;

    fn endpoint(&self) -> Option<Endpoint> {
        Some(self.cloud.endpoint())
    }

    async fn call(&self, _: &Caller<'_>) -> Result<Self::Answer, Error> {
        Ok(C::read(&self.object, &self.cached, &self.cloud).await?)
    }
}

impl<C: CloudController> fmt::Display for ReadResources<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("read its resources in OpenStack")
    }
}

/// What Cluster API's own provider made for an object.
pub(crate) struct ReadInherited<C: Adopting> {
    pub(crate) cloud: Cloud,
    pub(crate) object: C::Object,
    pub(crate) cached: Arc<C::Cached>,
}

impl<C: Adopting> Question for ReadInherited<C> {
    type Answer = InheritedResources;

    fn endpoint(&self) -> Option<Endpoint> {
        Some(self.cloud.endpoint())
    }

    async fn call(&self, _: &Caller<'_>) -> Result<Self::Answer, Error> {
        Ok(C::inherited_resources(&self.object, &self.cached, &self.cloud).await?)
    }
}

impl<C: Adopting> fmt::Display for ReadInherited<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("read the resources that it has inherited in OpenStack")
    }
}

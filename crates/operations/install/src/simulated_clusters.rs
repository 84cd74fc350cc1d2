//! An installation serves simulated (in-memory) clusters only when asked to.
//!
//! Each one is an API server inside the process that holds every CA key, and anyone who may create a DevCluster can
//! start one. Only new ones are refused, so those that exist keep running either way.

use std::time::Duration;

use keelwright_admission::{Guard, Verdict};
use keelwright_api::admission::Request;
use keelwright_api::dev::DevCluster;
use keelwright_client::Scope;
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::Value;

use crate::{Error, Target};

/// Of both `install` and `run`.
pub const FLAG: &str = "--simulated-clusters";

const LIST_TIMEOUT: Duration = Duration::from_secs(15);

/// Refuses to create an in-memory DevCluster.
pub fn guard() -> Guard {
    Guard::new(Resource::of::<DevCluster>(), |_, _| Vec::new(), judge)
}

fn judge(request: &Request, _: &[Object]) -> Verdict {
    if request.object.is_some_and(is_simulated) && !request.old.is_some_and(is_simulated) {
        return Err(format!(
            "spec.backend.inMemory: this installation does not serve simulated clusters; to allow them, run \
             `keelwright install` with {FLAG}"
        ));
    }
    Ok(Vec::new())
}

fn is_simulated(dev_cluster: &Value) -> bool {
    !dev_cluster["spec"]["backend"]["inMemory"].is_null()
}

impl Target {
    /// Whether `install` must add the flag although the user did not give it. If so, it reports why.
    pub async fn keeps_simulated_clusters(&self) -> Result<bool, Error> {
        let arguments = self.installed_arguments().await?;
        Ok(self.announce(reason_to_keep(&arguments, &self.dev_clusters().await)))
    }

    /// Whether a pod must act as if it had the flag. If so, it reports why.
    pub async fn has_served_simulated_clusters(&self) -> bool {
        self.announce(reason_to_serve(&self.dev_clusters().await))
    }

    fn announce(&self, reason: Option<String>) -> bool {
        if let Some(reason) = &reason {
            self.say(&format!("Turning on {FLAG}, because {reason}"));
        }
        reason.is_some()
    }

    /// A failure is only reported. The list may need the conversion webhook, which answers only once the pods run.
    async fn dev_clusters(&self) -> Vec<Object> {
        let resource = Resource::of::<DevCluster>();
        let everywhere = Scope::default();
        let listed = tokio::time::timeout(LIST_TIMEOUT, self.list(&resource, &everywhere)).await;
        listed.unwrap_or_else(|_| Err(Error::Timeout("the list of devclusters".into()))).unwrap_or_else(
            |error| {
                self.say(&format!(
                    "Cannot tell whether simulated clusters exist, and new ones need {FLAG}: {error}"
                ));
                Vec::new()
            },
        )
    }
}

fn reason_to_keep(installed_arguments: &[String], dev_clusters: &[Object]) -> Option<String> {
    if installed_arguments.iter().any(|argument| argument == FLAG) {
        return Some("the installed Deployment has that flag".into());
    }
    first_simulated(dev_clusters.iter())
}

/// A DevCluster with our state annotation has been reconciled by Keelwright.
fn reason_to_serve(dev_clusters: &[Object]) -> Option<String> {
    first_simulated(dev_clusters.iter().filter(|cluster| cluster.annotation(STATE_ANNOTATION).is_some()))
}

fn first_simulated<'a>(mut dev_clusters: impl Iterator<Item = &'a Object>) -> Option<String> {
    let cluster = dev_clusters.find(|cluster| is_simulated(&cluster.body))?;
    Some(format!("{cluster:?} is simulated"))
}

#[cfg(test)]
mod tests {
    use keelwright_admission::chain;
    use serde_json::json;

    use super::*;
    use crate::manifests::cluster_scoped;

    fn spec(backend: &str) -> Value {
        json!({ "spec": { "backend": { backend: {} } } })
    }

    fn dev_cluster(backend: &str, is_served: bool) -> Object {
        let mut cluster = cluster_scoped::<DevCluster>("a", spec(backend));
        if is_served {
            cluster.set_annotation(STATE_ANNOTATION, "{}");
        }
        cluster
    }

    #[test]
    fn only_a_new_simulated_cluster_is_refused_and_the_refusal_names_the_flag() {
        let (simulated, docker) = (spec("inMemory"), spec("docker"));
        let verdict = |old, new| judge(&chain::request(old, new), &[]);
        assert!(verdict(None, Some(&simulated)).unwrap_err().contains("--simulated-clusters"));
        assert!(verdict(Some(&docker), Some(&simulated)).is_err());
        assert!(verdict(None, Some(&docker)).is_ok());
        assert!(verdict(Some(&simulated), Some(&simulated)).is_ok());
        assert!(verdict(Some(&simulated), None).is_ok());
    }

    #[test]
    fn install_keeps_the_flag_where_it_is_set_or_a_simulated_cluster_exists() {
        let docker = dev_cluster("docker", true);
        assert_eq!(reason_to_keep(&["run".into()], std::slice::from_ref(&docker)), None);
        assert!(reason_to_keep(&["run".into(), FLAG.into()], &[]).unwrap().contains("Deployment"));
        assert_eq!(
            reason_to_keep(&[], &[docker, dev_cluster("inMemory", false)]).unwrap(),
            "DevCluster a is simulated"
        );
    }

    #[test]
    fn a_pod_turns_the_flag_on_only_for_a_simulated_cluster_that_keelwright_has_served() {
        assert_eq!(reason_to_serve(&[dev_cluster("docker", true), dev_cluster("inMemory", false)]), None);
        assert!(reason_to_serve(&[dev_cluster("inMemory", true)]).is_some());
    }
}

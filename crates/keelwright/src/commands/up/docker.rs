//! What manifests need of Docker: the daemon, and a node image for each Kubernetes version.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use keelwright_api::cluster::{Cluster, ClusterClass};
use keelwright_api::dev::{
    DevCluster, DevClusterTemplate, DevMachine, DevMachinePool, DevMachinePoolTemplate, DevMachineTemplate,
};
use keelwright_downloads::Cache;
use keelwright_manifest::{Document, Problems};
use keelwright_node_image::Docker;
use keelwright_object::{Key, Resource};
use serde_json::Value;

use crate::management::Management;
use crate::output;

/// Where control planes, workers and single Machines keep their version and their infrastructure.
const MACHINE_FIELDS: [(&str, &str); 3] = [
    ("spec.version", "/spec/machineTemplate/spec/infrastructureRef"),
    ("spec.template.spec.version", "/spec/template/spec/infrastructureRef"),
    ("spec.version", "/spec/infrastructureRef"),
];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Needs {
    daemon: bool,
    images: BTreeSet<&'static str>,
}

/// An object that asks for machines of the Dev provider.
struct Machines<'a> {
    document: &'a Document,
    version_field: &'static str,
    version: &'a str,
    /// What describes the hosts.
    template: Reference,
}

/// An object that a document refers to.
struct Reference {
    resource: Resource,
    namespace: Option<String>,
    name: String,
}

/// The documents at the API versions that [`Needs`] reads.
pub(crate) fn as_stored(documents: &[Document]) -> Vec<Document> {
    let convert =
        |document: &Document| document.respelt(keelwright_conversion::as_stored(document.value().clone()));
    documents.iter().map(convert).collect()
}

impl Needs {
    /// As far as the documents alone tell. Fails for a version that has no image.
    pub(crate) fn of(documents: &[Document]) -> Result<Self, Problems> {
        let described = machines(documents)
            .filter_map(|wanted| Some((wanted.template.among(documents)?.value(), wanted)));
        let mut needs = Self::of_machines(described)?;
        // A load balancer with no image of its own runs any node image.
        let is_default = |docker: &Value| {
            ["imageRepository", "imageTag"].iter().all(|part| docker["loadBalancer"][part].is_null())
        };
        let has_topology = documents.iter().any(|document| class_of(document).is_some());
        let mut clusters = documents.iter().filter(|document| {
            document.kind() == Resource::of::<DevCluster>().kind
                || (has_topology && document.kind() == Resource::of::<DevClusterTemplate>().kind)
        });
        if needs.images.is_empty() && clusters.any(|cluster| backend(cluster.value()).is_some_and(is_default))
        {
            needs.images.insert(keelwright_downloads::DEFAULT_KUBERNETES_VERSION);
        }
        Ok(Self { daemon: documents.iter().any(|document| backend(document.value()).is_some()), ..needs })
    }

    /// The needs of machines whose template or class is not among the documents, but was applied earlier.
    /// The inner error has the versions that have no image.
    pub(crate) async fn of_applied_templates(
        documents: &[Document],
        management: &Management,
    ) -> Result<Result<Self, Problems>> {
        let mut wanted: Vec<_> =
            machines(documents).filter(|wanted| wanted.template.among(documents).is_none()).collect();
        for document in documents {
            if let Some(class) = class_of(document).filter(|class| class.among(documents).is_none())
                && let Some(class) = class.applied(management).await?
            {
                wanted.extend(machines_of_topology(document, &class));
            }
        }
        let mut described = Vec::new();
        for wanted in wanted {
            let template = match wanted.template.among(documents) {
                Some(document) => Some(document.value().clone()),
                None => wanted.template.applied(management).await?,
            };
            described.extend(template.map(|template| (template, wanted)));
        }
        let (templates, wanted): (Vec<_>, Vec<_>) = described.into_iter().unzip();
        Ok(Self::of_machines(templates.iter().zip(wanted)))
    }

    fn of_machines<'a>(described: impl Iterator<Item = (&'a Value, Machines<'a>)>) -> Result<Self, Problems> {
        let mut images = BTreeSet::new();
        let mut problems = Vec::new();
        for (template, wanted) in described {
            if backend(template).is_some_and(|docker| docker["customImage"].is_null()) {
                match keelwright_downloads::kubernetes(wanted.version) {
                    Ok(release) => drop(images.insert(release.version)),
                    Err(error) => problems.push(wanted.document.problem(wanted.version_field, error)),
                }
            }
        }
        Problems::check(problems)?;
        Ok(Self { daemon: !images.is_empty(), images })
    }

    /// Connects to Docker and checks the host, if Docker is needed.
    pub(super) async fn docker(&self) -> Result<Option<Docker>> {
        if !self.daemon {
            return Ok(None);
        }
        let checked = async {
            let docker = keelwright_node_image::connect().await?;
            keelwright_node_image::check_host(&docker).await.map(|warnings| (docker, warnings))
        };
        let (docker, warnings) = checked.await.map_err(|error| {
            anyhow!(
                "{error}\nA simulated cluster needs no Docker: `keelwright up -f examples/in-memory.yaml`"
            )
        })?;
        warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
        Ok(Some(docker))
    }

    pub(super) async fn build_images(&self, docker: Option<&Docker>) -> Result<()> {
        let Some(docker) = docker else { return Ok(()) };
        for version in &self.images {
            if !keelwright_node_image::exists(docker, version).await? {
                output::note(format_args!(
                    "Building the node image for Kubernetes {version}, which is needed once"
                ));
                keelwright_node_image::build(docker, &Cache::from_env()?, version, |stage| {
                    output::note(stage)
                })
                .await?;
            }
        }
        Ok(())
    }
}

impl Reference {
    fn among<'d>(&self, documents: &'d [Document]) -> Option<&'d Document> {
        let is_in_namespace =
            |other: &Document| other.namespace().zip(self.namespace.as_deref()).is_none_or(|(a, b)| a == b);
        documents.iter().find(|other| {
            other.kind() == self.resource.kind && other.name() == self.name && is_in_namespace(other)
        })
    }

    async fn applied(&self, management: &Management) -> Result<Option<Value>> {
        let key = Key::new(self.namespace.as_deref().unwrap_or(management.namespace()), &self.name);
        Ok(management.get(&self.resource, &key).await?.map(serde_json::to_value).transpose()?)
    }

    /// `None` for another provider's kind.
    fn hosts(reference: &Value, namespace: Option<&str>) -> Option<Self> {
        let kinds = [
            Resource::of::<DevMachineTemplate>(),
            Resource::of::<DevMachine>(),
            Resource::of::<DevMachinePoolTemplate>(),
            Resource::of::<DevMachinePool>(),
        ];
        Some(Self {
            resource: kinds.into_iter().find(|resource| reference["kind"] == *resource.kind)?,
            namespace: namespace.map(str::to_owned),
            name: reference["name"].as_str()?.to_owned(),
        })
    }
}

fn machines(documents: &[Document]) -> impl Iterator<Item = Machines<'_>> {
    let plain = documents.iter().filter_map(|document| {
        MACHINE_FIELDS.into_iter().find_map(|(version_field, reference)| {
            let version =
                document.value().pointer(&format!("/{}", version_field.replace('.', "/")))?.as_str()?;
            let template = Reference::hosts(document.value().pointer(reference)?, document.namespace())?;
            Some(Machines { document, version_field, version, template })
        })
    });
    let from_classes = documents.iter().filter_map(|document| {
        Some(machines_of_topology(document, class_of(document)?.among(documents)?.value()))
    });
    plain.chain(from_classes.flatten())
}

fn class_of(document: &Document) -> Option<Reference> {
    let class = document.value().pointer("/spec/topology/classRef")?;
    let namespace = class["namespace"].as_str().or(document.namespace()).map(str::to_owned);
    let name = class["name"].as_str()?.to_owned();
    let is_cluster = document.kind() == Resource::of::<Cluster>().kind;
    is_cluster.then(|| Reference { resource: Resource::of::<ClusterClass>(), namespace, name })
}

fn machines_of_topology<'a>(document: &'a Document, class: &Value) -> Vec<Machines<'a>> {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let (topology, spec) = (&document.value()["spec"]["topology"], &class["spec"]);
    // Which image such a class picks is known only once it is rendered.
    let definitions = items(&spec["patches"]).flat_map(|patch| items(&patch["definitions"]));
    let mut edits = definitions.flat_map(|definition| items(&definition["jsonPatches"]));
    if edits.any(|edit| edit["path"].as_str().is_some_and(|path| path.ends_with("/customImage"))) {
        return Vec::new();
    }
    let workers = ["machineDeployments", "machinePools"].into_iter().flat_map(|sort| {
        let is_used = move |offered: &&Value| {
            items(&topology["workers"][sort]).any(|entry| entry["class"] == offered["class"])
        };
        items(&spec["workers"][sort]).filter(is_used).map(|used| &used["infrastructure"])
    });
    let namespace = class["metadata"]["namespace"].as_str();
    let wanted = workers.chain([&spec["controlPlane"]["machineInfrastructure"]]).filter_map(|hosts| {
        let template = Reference::hosts(&hosts["templateRef"], namespace)?;
        let version = topology["version"].as_str()?;
        Some(Machines { document, version_field: "spec.topology.version", version, template })
    });
    let mut wanted: Vec<_> = wanted.collect();
    wanted.dedup_by(|a, b| {
        (&a.template.resource, &a.template.name) == (&b.template.resource, &b.template.name)
    });
    wanted
}

/// The Docker settings of a Dev object or template that uses Docker.
fn backend(object: &Value) -> Option<&Value> {
    let is_dev = object["kind"].as_str().is_some_and(|kind| kind.starts_with("Dev"));
    let places = ["/spec/backend/docker", "/spec/template/spec/backend/docker"];
    places
        .into_iter()
        .find_map(|pointer| object.pointer(pointer))
        .filter(|docker| is_dev && docker.is_object())
}

#[cfg(test)]
mod tests {
    use keelwright_downloads::DEFAULT_KUBERNETES_VERSION as DEFAULT;
    use keelwright_manifest::Source;

    use super::*;

    fn needs(edits: &[(&str, &str)]) -> Result<Needs> {
        needs_of(include_str!("quick-start.yaml"), edits)
    }

    fn needs_of(manifest: &str, edits: &[(&str, &str)]) -> Result<Needs> {
        let text = edits.iter().fold(manifest.to_owned(), |text, (old, new)| text.replace(old, new));
        Ok(Needs::of(&keelwright_manifest::parse(Source { name: "m.yaml".into(), text }, |_| Vec::new())?)?)
    }

    #[test]
    fn each_version_of_docker_machines_needs_its_image() {
        let older_workers = (&*format!("      version: {DEFAULT}"), "      version: v1.33.4");
        assert_eq!(
            needs(&[older_workers]).unwrap(),
            Needs { daemon: true, images: ["v1.33.4", DEFAULT].into() }
        );
    }

    #[test]
    fn a_version_without_an_image_is_reported_wherever_it_is_used() {
        let error = needs(&[(DEFAULT, "v1.20.0")]).unwrap_err().to_string();
        assert_eq!(error.matches("spec.version: Kubernetes v1.20.0 is not available").count(), 2, "{error}");
    }

    #[test]
    fn a_topology_needs_the_image_of_its_version_unless_its_class_picks_one() {
        let example = include_str!("../../../../../examples/class-docker.yaml");
        let images = |edits: &[_]| needs_of(example, edits).map(|needs| needs.images);
        assert_eq!(images(&[(DEFAULT, "v1.33.4")]).unwrap(), ["v1.33.4"].into());
        let error = images(&[(DEFAULT, "v1.20.0")]).unwrap_err().to_string();
        assert_eq!(error.matches("spec.topology.version: Kubernetes v1.20.0").count(), 1, "{error}");
        let picks = ("spec/joinConfiguration", "spec/backend/docker/customImage");
        assert_eq!(
            images(&[(DEFAULT, "v1.20.0"), picks]).unwrap(),
            [DEFAULT].into(),
            "for the load balancer"
        );
    }

    #[test]
    fn custom_images_and_simulated_machines_take_any_version() {
        let custom = ("        docker: {}", "        docker: {customImage: mine}");
        assert_eq!(
            needs(&[(DEFAULT, "v1.20.0"), custom]).unwrap(),
            Needs { daemon: true, images: [DEFAULT].into() },
            "the load balancer needs a node image"
        );
        let own_balancer = ("\n    docker: {}", "\n    docker: {loadBalancer: {imageTag: mine}}");
        assert_eq!(needs(&[custom, own_balancer]).unwrap(), Needs { daemon: true, images: [].into() });
        assert_eq!(needs(&[(DEFAULT, "v1.20.0"), ("docker: {}", "inMemory: {}")]).unwrap(), Needs::default());
    }
}

//! From kubeadm's ClusterConfiguration to the fields of a Cluster and a KubeadmControlPlane.

use keelwright_api::bootstrap::ClusterConfiguration;
use keelwright_api::duration;
use keelwright_api::meta::ApiEndpoint;
use keelwright_contract::DEFAULT_API_PORT;
use keelwright_manifest::yaml;
use serde_json::{Value, json};

use crate::error::Error;

pub(crate) struct Settings {
    pub(crate) cluster_configuration: ClusterConfiguration,
    pub(crate) endpoint: ApiEndpoint,
    /// As `spec.clusterNetwork`.
    pub(crate) network: Value,
    pub(crate) version: String,
    pub(crate) has_kube_proxy: bool,
}

impl Settings {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let malformed = || Error::Malformed("the ConfigMap kube-system/kubeadm-config".into());
        let mut document = yaml::parse(text).ok().filter(Value::is_object).ok_or_else(malformed)?;
        if document["apiVersion"] != "kubeadm.k8s.io/v1beta4" {
            return Err(Error::refused(
                "its kubeadm-config is not in the format v1beta4; upgrade it to v1.31 or later first",
            ));
        }
        if !document["etcd"]["external"].is_null() {
            return Err(Error::refused(
                "its etcd runs outside Kubernetes, where Keelwright cannot see the members",
            ));
        }
        let endpoint =
            document["controlPlaneEndpoint"].as_str().filter(|text| !text.is_empty()).map(endpoint);
        let endpoint = endpoint.ok_or_else(|| Error::refused("its kubeadm-config has no controlPlaneEndpoint, so no control plane node could be added or replaced"))?;
        for field in ["certificateValidityPeriod", "caCertificateValidityPeriod"] {
            if let Some(period) = document[field].as_str().and_then(|text| duration::parse(text).ok()) {
                document[format!("{field}Days")] = period.as_secs().div_ceil(24 * 3600).into();
            }
        }
        let mut cluster_configuration: ClusterConfiguration =
            serde_json::from_value(document.clone()).map_err(|_| malformed())?;
        cluster_configuration.control_plane_endpoint = None;

        let mut network = json!({});
        for (ours, theirs) in [("pods", "podSubnet"), ("services", "serviceSubnet")] {
            if let Some(ranges) = document["networking"][theirs].as_str().filter(|text| !text.is_empty()) {
                network[ours] = json!({ "cidrBlocks": Vec::from_iter(ranges.split(',').map(str::trim)) });
            }
        }
        network["serviceDomain"] =
            document["networking"]["dnsDomain"].as_str().unwrap_or("cluster.local").into();
        let version = document["kubernetesVersion"].as_str().ok_or_else(malformed)?.to_owned();
        Ok(Self {
            cluster_configuration,
            endpoint,
            network,
            version,
            has_kube_proxy: document["proxy"]["disabled"] != true,
        })
    }

    /// A repository in the spec would have the control plane manage CoreDNS's image, under another path than kubeadm's.
    pub(crate) fn drop_default_repository(&mut self, kubeadms_defaults: &str) {
        let documents = yaml::parse_all(kubeadms_defaults).unwrap_or_default();
        let is_default =
            |name: &mut String| documents.iter().any(|document| document["imageRepository"] == **name);
        self.cluster_configuration.image_repository.take_if(is_default);
    }
}

fn endpoint(text: &str) -> ApiEndpoint {
    let with_port = text.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
    let (host, port) = with_port
        .and_then(|(host, port)| Some((host, port.parse().ok()?)))
        .unwrap_or((text, DEFAULT_API_PORT.into()));
    ApiEndpoint::new(host.trim_matches(['[', ']']), port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_may_lack_its_port() {
        let authorities = ["api.test", "api.test:443", "[fd00::1]:443", "fd00::1"]
            .map(|text| endpoint(text).authority().unwrap());
        assert_eq!(authorities, ["api.test:6443", "api.test:443", "[fd00::1]:443", "[fd00::1]:6443"]);
    }

    #[test]
    fn what_cannot_be_managed_is_refused_by_name() {
        for (fields, word) in [
            ("apiVersion: kubeadm.k8s.io/v1beta3", "v1beta4"),
            ("apiVersion: kubeadm.k8s.io/v1beta4", "controlPlaneEndpoint"),
            ("{apiVersion: kubeadm.k8s.io/v1beta4, etcd: {external: {}}}", "etcd runs outside"),
            ("[]", "cannot be read"),
        ] {
            let error = Settings::parse(fields).err().unwrap().to_string();
            assert!(error.contains(word), "{error}");
        }
    }
}

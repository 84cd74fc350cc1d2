//! From a workload cluster's kubeconfig to a client.

use std::sync::Arc;

use async_trait::async_trait;
use http::Uri;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use keelwright_object::{Key, Resource};
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::kube_server::root_cause;
use crate::transport::Transport;
use crate::{Connector, KubeServer, KubeconfigError, Server};

/// Connects to workload clusters over the network.
pub struct KubeConnector;

#[async_trait]
impl Connector for KubeConnector {
    async fn connect(&self, kubeconfig: &[u8]) -> Result<Arc<dyn Server>, KubeconfigError> {
        connect(kubeconfig, kube::Config::incluster().ok()).await
    }
}

/// `in_cluster` leads to the cluster that this process runs in, if it runs in a pod.
pub(crate) async fn connect(
    kubeconfig: &[u8],
    in_cluster: Option<kube::Config>,
) -> Result<Arc<dyn Server>, KubeconfigError> {
    let kubeconfig = str::from_utf8(kubeconfig).ok().and_then(parse).ok_or(KubeconfigError::Malformed)?;
    if let Some(field) = field_that_uses_this_host(&kubeconfig) {
        return Err(KubeconfigError::UsesThisHost(field));
    }
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let mut config =
        KubeServer::adjust(config.map_err(|error| KubeconfigError::Unusable(root_cause(&error)))?);
    let by_endpoint = client(config.clone())?;
    // A load balancer may not lead back to the machine that a request comes from.
    if let Some(in_cluster) = in_cluster.filter(|in_cluster| share_an_authority(in_cluster, &config)) {
        let endpoint = std::mem::replace(&mut config.cluster_url, in_cluster.cluster_url);
        (config.tls_server_name, config.proxy_url) = (in_cluster.tls_server_name, None);
        let from_within = client(config)?;
        if has_endpoint(&from_within, &endpoint).await || is_same_cluster(&from_within, &by_endpoint).await {
            return Ok(Arc::new(from_within));
        }
    }
    Ok(Arc::new(by_endpoint))
}

/// A parser's message could quote a key.
fn parse(kubeconfig: &str) -> Option<Kubeconfig> {
    Kubeconfig::from_yaml(kubeconfig).ok()
}

fn client(config: kube::Config) -> Result<KubeServer, KubeconfigError> {
    let transport =
        Transport::sharing(config).map_err(|error| KubeconfigError::Unusable(root_cause(&*error)))?;
    Ok(KubeServer::for_workload(transport))
}

/// No proof of being one cluster: a user may give several the same authority.
fn share_an_authority(a: &kube::Config, b: &kube::Config) -> bool {
    a.root_cert.iter().flatten().any(|ours| b.root_cert.iter().flatten().any(|theirs| theirs == ours))
}

/// Whether kubeadm has published this endpoint as the cluster's own. That takes no request to the endpoint.
async fn has_endpoint(cluster: &KubeServer, endpoint: &Uri) -> bool {
    let info = cluster.get(&Resource::of::<ConfigMap>(), &Key::new("kube-public", "cluster-info")).await;
    let published = info.ok().flatten().and_then(|info| parse(info["data"]["kubeconfig"].as_str()?));
    let clusters = published.into_iter().flat_map(|published| published.clusters);
    clusters.filter_map(|named| named.cluster?.server?.parse::<Uri>().ok()).any(|url| url == *endpoint)
}

async fn is_same_cluster(a: &KubeServer, b: &KubeServer) -> bool {
    let Some(first) = identity(a).await else { return false };
    identity(b).await == Some(first)
}

async fn identity(cluster: &KubeServer) -> Option<String> {
    let namespace = cluster.get(&Resource::of::<Namespace>(), &Key::new("", "kube-system")).await.ok()??;
    Some(namespace["metadata"]["uid"].as_str()?.to_owned())
}

/// Whoever can write a Secret must not thereby run programs or read files with the controllers' rights.
fn field_that_uses_this_host(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let users = kubeconfig.auth_infos.iter().filter_map(|user| user.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let clusters = kubeconfig.clusters.iter().filter_map(|cluster| cluster.cluster.as_ref());
    let clusters = clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some()));
    users.chain(clusters).find_map(|(field, is_set)| is_set.then_some(field))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use keelwright_pki::{Authority, KeyAlgorithm};
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

    use super::*;

    #[tokio::test]
    async fn a_token_and_a_path_reach_a_gateway_that_speaks_only_http1() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/clusters/east", listener.local_addr().unwrap());
        let authority = Authority::generate("ca", KeyAlgorithm::EcdsaP256, Duration::from_hours(1)).unwrap();
        let pair = authority.key_pair();
        let mut kubeconfig = keelwright_pki::kubeconfig("east", &url, &pair.certificate, "admin", pair);
        kubeconfig["users"][0]["user"] = serde_json::json!({ "token": "sesame" });
        let client = KubeConnector.connect(kubeconfig.to_string().as_bytes()).await.unwrap();
        let gateway = async {
            let (mut stream, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.unwrap();
            head
        };
        let (answer, head) = tokio::join!(client.ping(), gateway);
        assert_eq!(answer, Ok(()));
        assert!(head.starts_with("GET /clusters/east/ HTTP/1.1"), "{head}");
        assert!(head.contains("authorization: Bearer sesame"), "{head}");
    }

    #[tokio::test]
    async fn a_socks_proxy_is_asked_for_the_server() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let cluster = serde_json::json!({
            "server": "http://127.0.0.1:1",
            "proxy-url": format!("socks5://{}", listener.local_addr().unwrap()),
        });
        let kubeconfig = format!(
            "{{current-context: a, contexts: [{{name: a, context: {{cluster: a}}}}], clusters: [{{name: a, cluster: {cluster}}}]}}"
        );
        let client = KubeConnector.connect(kubeconfig.as_bytes()).await.unwrap();
        let proxy = async {
            let mut stream = listener.accept().await.unwrap().0;
            let (mut greeting, mut request) = ([0; 3], [0; 10]);
            stream.read_exact(&mut greeting).await.unwrap();
            stream.write_all(&[5, 0]).await.unwrap();
            stream.read_exact(&mut request).await.unwrap();
            request
        };
        tokio::select! {
            request = proxy => assert_eq!(request, [5, 1, 0, 1, 127, 0, 0, 1, 0, 1]),
            answer = client.ping() => panic!("the proxy was not asked: {answer:?}"),
        }
    }

    #[tokio::test]
    async fn a_workload_kubeconfig_may_not_run_programs_or_read_files() {
        for (user, field) in
            [("exec: {command: /bin/false}", "exec"), ("tokenFile: /nonexistent", "tokenFile")]
        {
            let kubeconfig = format!("users:\n- name: admin\n  user:\n    {user}\n");
            let refusal = KubeConnector.connect(kubeconfig.as_bytes()).await.err().unwrap();
            assert_eq!(
                refusal.to_string(),
                format!("it sets {field}, and only embedded credentials are allowed")
            );
        }
    }
}

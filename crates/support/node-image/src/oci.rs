//! An OCI image layout, which `ctr images import` loads.

use std::io;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::Tree;
use crate::packages::ARCHITECTURE;

pub(crate) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Default)]
pub(crate) struct Layout {
    files: Tree,
    manifests: Vec<Value>,
}

/// A layer's descriptor.
pub(crate) struct Layer(Value);

/// What a container runs: `entrypoint`, followed by the pod's `args` or else by `arguments`.
pub(crate) struct Process<'a> {
    pub(crate) entrypoint: &'a [&'a str],
    pub(crate) arguments: &'a [&'a str],
}

impl Layout {
    pub(crate) fn layer(&mut self, files: &Tree) -> io::Result<Layer> {
        Ok(Layer(self.blob("layer.v1.tar", files.to_tar()?)))
    }

    pub(crate) fn image(&mut self, name: &str, process: &Process, layers: &[&Layer]) {
        let layers: Vec<_> = layers.iter().map(|layer| &layer.0).collect();
        // Layers are not compressed, so a layer's digest is also its diff ID.
        let diff_ids: Vec<_> = layers.iter().map(|layer| &layer["digest"]).collect();
        let config = json!({
            "architecture": ARCHITECTURE,
            "os": "linux",
            "config": {"Entrypoint": process.entrypoint, "Cmd": process.arguments, "Env": [format!("PATH={PATH}")]},
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": self.blob("config.v1+json", config.to_string().into()),
            "layers": layers,
        });
        let mut descriptor = self.blob("manifest.v1+json", manifest.to_string().into());
        descriptor["annotations"] = json!({"io.containerd.image.name": name});
        self.manifests.push(descriptor);
    }

    pub(crate) fn into_tar(mut self) -> io::Result<Vec<u8>> {
        self.files.file("oci-layout", 0o644, json!({"imageLayoutVersion": "1.0.0"}).to_string());
        self.files.file(
            "index.json",
            0o644,
            json!({"schemaVersion": 2, "manifests": self.manifests}).to_string(),
        );
        self.files.to_tar()
    }

    fn blob(&mut self, kind: &str, content: Vec<u8>) -> Value {
        let (sum, size) = (sha256(&content), content.len());
        self.files.file(format!("blobs/sha256/{sum}"), 0o644, content);
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{sum}"), "size": size})
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(digest(&SHA256, bytes).as_ref())
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

//! What can be wrong with the data.

/// Why bootstrap data cannot be run. It never quotes the data, which holds keys.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not cloud-config text, the only format that can be run")]
    Format,
    #[error("{0}")]
    Yaml(#[from] keelwright_manifest::yaml::Error),
    #[error("its {0} is not in the form that cloud-init documents")]
    Module(&'static str),
    #[error("the file {path} {fault}")]
    File { path: String, fault: FileError },
}

/// What is wrong with an entry of `write_files`.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("has an encoding other than base64, gzip or gzip+base64")]
    Encoding,
    #[error("has permissions that are not octal, as 0644 is")]
    Permissions,
    #[error("is not valid base64")]
    Base64,
    #[error("is not valid gzip")]
    Gzip,
    #[error("takes the files over {mebibytes} MiB when unpacked")]
    TooLarge { mebibytes: usize },
    #[error("is not a kubeadm v1beta4 configuration")]
    KubeadmConfig,
}

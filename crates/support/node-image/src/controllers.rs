//! The image that an installation's pods run: this very program, with the libraries that it has loaded and
//! the host's CA roots. It has no shell.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::path::Path;
use std::process::Command;

use aws_lc_rs::digest::{Context, SHA256};
use bollard::Docker;

use crate::{CHUNK, Error, Tree, oci};

/// No registry can have this host's name, so nobody else's image is ever pulled in its place.
const REPOSITORY: &str = "keelwright.invalid/controllers";
/// Unlike the program's path, this survives an upgrade of the file.
const THIS_PROGRAM: &str = "/proc/self/exe";
const LIBRARIES: &str = "/lib";
/// glibc before 2.34 loads these only when it first resolves a name.
const RESOLVERS: [&str; 3] = ["libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"];
/// Where Debian, Fedora, openSUSE and Alpine keep them.
const CA_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The image's default name. It changes with the program, so that installing another build replaces the pods.
pub fn name() -> Result<String, Error> {
    let digest = || {
        let (mut program, mut digest) = (File::open(THIS_PROGRAM)?, Context::new(&SHA256));
        let mut chunk = vec![0; CHUNK];
        while let length @ 1.. = program.read(&mut chunk)? {
            digest.update(&chunk[..length]);
        }
        Ok(oci::hex(digest.finish().as_ref()))
    };
    Ok(format!("{REPOSITORY}:v{}-{:.12}", env!("CARGO_PKG_VERSION"), digest().map_err(Error::Pack)?))
}

/// Loads the image into Docker as `name`.
pub async fn build(docker: &Docker, name: &str) -> Result<(), Error> {
    let written = tokio::task::spawn_blocking(|| {
        let output = BufWriter::with_capacity(CHUNK, tempfile::tempfile()?);
        let mut archive = root()?.write_tar(output)?.into_inner()?;
        archive.rewind().map(|()| archive)
    });
    let archive = written.await.map_err(io::Error::other).flatten().map_err(Error::Pack)?;
    let settings = vec![
        format!("ENV LD_LIBRARY_PATH={LIBRARIES}"),
        r#"ENTRYPOINT ["/keelwright"]"#.to_owned(),
        "USER 65532:65532".to_owned(),
    ];
    crate::import(docker, name, archive, settings).await
}

fn root() -> io::Result<Tree> {
    let mut root = Tree::default();
    root.program("/keelwright", THIS_PROGRAM.as_ref())?;
    // The loader lists the libraries in place of running the program. A static one prints its version.
    let mut trace = Command::new(THIS_PROGRAM);
    trace.arg("version").env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD");
    for (name, file) in libraries(&String::from_utf8_lossy(&trace.output()?.stdout)) {
        // The loader's own name is a whole path, which `join` keeps.
        root.program(Path::new(LIBRARIES).join(name), file)?;
        for resolver in RESOLVERS.iter().filter(|resolver| file.with_file_name(resolver).exists()) {
            root.program(Path::new(LIBRARIES).join(resolver), &file.with_file_name(resolver))?;
        }
    }
    let roots = CA_ROOTS.iter().find_map(|path| std::fs::read(path).ok());
    let missing = || io::Error::other("this host has no CA roots; install its ca-certificates package");
    root.file(CA_ROOTS[0], 0o644, roots.ok_or_else(missing)?);
    root.file("/etc/nsswitch.conf", 0o644, "hosts: files dns\n");
    Ok(root)
}

/// The name under which each library is asked for, and its file.
fn libraries(trace: &str) -> impl Iterator<Item = (&str, &Path)> {
    trace.lines().filter_map(|line| {
        let (entry, _address) = line.trim().rsplit_once(" (0x")?;
        let (name, file) = entry.split_once(" => ").unwrap_or((entry, entry));
        file.starts_with('/').then(|| (name, Path::new(file)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loader_and_the_libraries_are_taken_but_not_what_the_kernel_supplies() {
        let trace =
            "\tlinux-vdso.so.1 (0x01)\n\tlibc.so.6 => /my libs/libc.so.6 (0x02)\n\t/lib64/ld.so.2 (0x03)\n";
        let expected = [("libc.so.6", "/my libs/libc.so.6"), ("/lib64/ld.so.2", "/lib64/ld.so.2")];
        assert_eq!(
            libraries(trace).collect::<Vec<_>>(),
            expected.map(|(name, file)| (name, Path::new(file)))
        );
        assert_eq!(libraries("keelwright 0.1.0\n").count(), 0);
    }
}

//! The commands as a user meets them.

mod background;
mod bad_input;
mod choice;
mod classes;
mod clusters;
mod deletion;
mod generate;
mod offline;
mod verdicts;

use std::fs;
use std::path::{Path, PathBuf};

use keelwright_harness::{Run, TestPlane};

fn example_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(name)
}

fn example(name: &str) -> String {
    fs::read_to_string(example_path(name)).unwrap()
}

/// The simulated example, cut down to one machine of each sort.
fn small_cluster() -> String {
    example("in-memory.yaml").replace("replicas: 3", "replicas: 1")
}

/// The number of the last line that contains `needle`.
fn line_of(text: &str, needle: &str) -> usize {
    text[..text.rfind(needle).unwrap()].matches('\n').count() + 1
}

/// `up -f -`, for which Docker is out of reach.
fn up(plane: &TestPlane, flags: &str, manifest: &str) -> Run {
    without_docker(plane, &format!("up -f - {flags}")).stdin(manifest)
}

fn without_docker(plane: &TestPlane, arguments: &str) -> Run {
    plane.keelwright(arguments).env("DOCKER_HOST", format!("unix://{}", plane.scratch("no-docker").display()))
}

/// The names of what `kubectl get` finds, such as `"machines"`.
fn names(plane: &TestPlane, what: &str) -> Vec<String> {
    plane.kubectl(&format!("get {what} -o name")).ok().lines().map(String::from).collect()
}

//! The manual is complete where that can be checked, and its commands run.

use std::fs;
use std::path::{Path, PathBuf};

use keelwright_harness::TestPlane;
use keelwright_manifest::yaml;
use serde_json::Value;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            pages.extend(pages_in(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages.sort();
    pages
}

/// A page's text outside of its fenced blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn blocks(page: &Path, language: &str) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let blocks = text.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned())).collect()
}

/// The blocks in one language of a page in `docs/providers`.
pub(crate) fn blocks_of(page: &str, language: &str) -> Vec<String> {
    blocks(&root().join(format!("docs/providers/{page}.md")), language)
}

pub(crate) fn yaml_of<const N: usize>(page: &str) -> [Value; N] {
    Vec::from_iter(blocks_of(page, "yaml").iter().map(|block| yaml::parse(block).unwrap()))
        .try_into()
        .unwrap()
}

fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut pages = pages_in(&root().join("docs"));
    pages.extend(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| root().join(name)));
    let mut broken = Vec::new();
    for page in &pages {
        let prose = prose(page);
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).contains(&anchor.to_owned())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// Runs the page's `sh` blocks as one script, in an empty folder with the examples and tools.
pub(crate) fn follow(page: &Path) {
    let script = blocks(page, "sh").concat();
    assert!(script.contains("keelwright "), "{} has no commands", page.display());
    let plane = TestPlane::with_clusters();
    let folder = plane.scratch("reader");
    fs::create_dir(&folder).unwrap();
    for name in ["examples", "tools"] {
        std::os::unix::fs::symlink(root().join(name), folder.join(name)).unwrap();
    }
    // A page may start further planes, each in a folder NAME-plane.
    let stop_others =
        r#"trap 'for home in *-plane; do KEELWRIGHT_HOME=$PWD/$home keelwright plane stop || :; done' ERR"#;
    let mut shell = plane.shell(&format!("{stop_others}\n{script}"));
    shell.0.current_dir(folder);
    shell.ok();
    assert!(!plane.status().running, "{} leaves the plane running", page.display());
}

#[test]
#[ignore = "slow"]
fn the_commands_of_every_guide_run() {
    let guides = pages_in(&root().join("docs/guides"));
    assert!(!guides.is_empty());
    guides.iter().for_each(|guide| follow(guide));
}

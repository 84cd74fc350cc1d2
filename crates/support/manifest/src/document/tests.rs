use std::fs;

use super::*;
use crate::limits::MAX_BYTES;

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    é\n    😀\n";

fn documents(text: &str) -> Result<Vec<Document>, String> {
    parse(Source { name: "m.yaml".into(), text: text.into() }, |_| Vec::new()).map_err(|e| e.to_string())
}

/// Reads a folder of `files`, and leaves the folder's name out of any problem.
fn read_folder(files: &[(&str, &[u8])]) -> Result<Vec<Document>, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let prefix = format!("{}/", folder.path().display());
    read(&[folder.path().into()], |_| Vec::new()).map_err(|e| e.to_string().replace(&prefix, ""))
}

#[test]
fn every_encoding_and_line_ending_gives_the_same_object() {
    let marked = format!("\u{feff}{}", MAP.replace('\n', "\r\n"));
    let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>();
    for bytes in [MAP.as_bytes(), marked.as_bytes(), &little, &big] {
        let found = read_folder(&[("a.yaml", bytes)]).unwrap();
        assert_eq!(found[0].text("/data/text"), "é\n😀\n");
        assert_eq!(found[0].problem("data.text", "").line, Some(6));
    }
}

#[test]
fn a_folder_gives_its_manifests_in_name_order() {
    let json = br#"{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "b"}}"#;
    let found = read_folder(&[("2.yml", MAP.as_bytes()), ("1.json", json), ("README.md", b": [")]).unwrap();
    assert_eq!(found.iter().map(Document::to_string).collect::<Vec<_>>(), ["Secret/b", "ConfigMap/a"]);
    assert!(read_folder(&[("README.md", b"")]).unwrap_err().ends_with("has no .yaml, .yml or .json file"));
}

#[test]
fn the_problems_of_all_files_are_reported_together() {
    let huge = vec![b'#'; MAX_BYTES + 1];
    let problems = read_folder(&[
        ("a.yaml", b"a: 1\nb: caf\xe9\n"),
        ("b.yaml", b"kind: A\n"),
        ("c.yaml", b"text"),
        ("d.yaml", &huge),
    ]);
    assert_eq!(
        problems.unwrap_err(),
        "a.yaml:2: this is not UTF-8 text; save the file as UTF-8\n\
         b.yaml:1: A: apiVersion: is required\n\
         b.yaml:1: A: metadata.name: is required\n\
         c.yaml:1: expected a Kubernetes object, with apiVersion, kind and metadata\n\
         d.yaml: more than 16 MiB or 1000000 values, counting what aliases repeat; split the file"
    );
}

#[test]
fn lists_give_their_items() {
    let text = "apiVersion: v1\nkind: List\nitems:\n\
        - {apiVersion: v1, kind: Secret, metadata: {name: a}}\n\
        - apiVersion: v1\n  kind: ConfigMapList\n  items:\n  - metadata: {name: b}\n\
        - {apiVersion: v1, kind: List, items: null}\n";
    assert_eq!(format!("{:?}", documents(text).unwrap()), "[Secret/a at m.yaml:4, ConfigMap/b at m.yaml:8]");
}

#[test]
fn an_unfilled_template_points_to_generate_yaml() {
    for text in [MAP.replace("name: a", "name: ${NAME}"), MAP.replace("name: a", "name: [${A}, ${B}]")] {
        let problem = documents(&text).unwrap_err();
        assert!(problem.starts_with("m.yaml:4: ") && problem.contains("generate yaml"), "{problem}");
    }
    assert!(documents(&MAP.replace('é', "echo ${HOME}")).is_ok());
}

#[test]
fn damage_from_pasting_is_named() {
    for (text, hint) in [
        (format!("```yaml\n{MAP}```\n"), "line 1 is a Markdown fence"),
        (MAP.replace("kind: ", "kind:\u{a0}"), "line 2 has a no-break space"),
        ("// mine\n{\n  \"kind\": \"A\"\n}".into(), "line 1 is a // comment"),
    ] {
        let problem = documents(&text).unwrap_err();
        assert!(problem.contains(hint), "{problem}");
    }
}

#[test]
fn the_paths_of_the_api_server_lead_to_lines() {
    let text = "apiVersion: v1\nkind: Service\nmetadata:\n  name: a\n  labels:\n    a: x\n    a.b/c: x\n\
        spec:\n  ports:\n  - name: dns\n    port: 53\n  - name: http\n    port: 80\n";
    let document = &documents(text).unwrap()[0];
    for (path, line) in [
        ("", 1),
        ("metadata.labels.a", 6),
        ("metadata.labels.a.b/c", 7),
        ("metadata.labels[a.b/c]", 7),
        ("spec.ports[1].port", 13),
        (r#".spec.ports[name="http",port=80].port"#, 13),
        ("spec.ports[0].absent", 10),
        ("spec.ports[9]", 9),
        ("specs", 1),
    ] {
        assert_eq!(document.problem(path, "").line, Some(line), "{path}");
    }
}

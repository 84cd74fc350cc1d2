//! `mounts` as systemd units, since Ignition writes no fstab.

use keelwright_api::bootstrap::KubeadmConfigSpec;
use keelwright_engine::Wait;
use serde_json::{Value, json};

use super::{each, require_absolute, require_word};
use crate::bootstrap::render::invalid;

pub(super) fn units(spec: &KubeadmConfigSpec) -> Result<Vec<Value>, Wait> {
    each(&spec.mounts, |index, columns| unit(spec, &format!("mounts[{index}]"), columns))
}

fn unit(spec: &KubeadmConfigSpec, field: &str, columns: &[String]) -> Result<Value, Wait> {
    columns.iter().try_for_each(|column| require_word(field, column))?;
    let [source, target, rest @ ..] = columns else {
        return Err(invalid(field, "needs a source and a mount point"));
    };
    require_absolute(&format!("{field}[1]"), target)?;

    let labelled = spec.disk_setup.filesystems.iter().find(|each| each.label.as_ref() == Some(source));
    let (what, kind, options) = match labelled {
        Some(filesystem) => {
            require_word(&format!("The device of {field}"), &filesystem.device)?;
            (filesystem.device.clone(), None, rest.join(","))
        }
        None if rest.len() > 2 => {
            return Err(invalid(field, "may have only a source, mount point, type and options for Ignition"));
        }
        None if rest.is_empty() && !source.contains(['/', '=']) => {
            return Err(invalid(
                field,
                "must start with a label from diskSetup.filesystems, a path or LABEL=NAME",
            ));
        }
        None => (device(source), rest.first(), rest.get(1).cloned().unwrap_or_default()),
    };
    let settings =
        [("What", Some(&what)), ("Where", Some(target)), ("Type", kind), ("Options", Some(&options))];
    let line = |(key, value): (&str, Option<&String>)| {
        // systemd would expand a single percent sign.
        Some(format!("{key}={}\n", value.filter(|value| !value.is_empty())?.replace('%', "%%")))
    };
    let settings: String = settings.into_iter().filter_map(line).collect();
    let contents = format!("[Mount]\n{settings}\n[Install]\nWantedBy=multi-user.target\n");
    Ok(json!({ "name": format!("{}.mount", unit_name(target)), "enabled": true, "contents": contents }))
}

fn device(source: &str) -> String {
    match source.split_once('=') {
        Some((tag @ ("LABEL" | "UUID" | "PARTLABEL" | "PARTUUID"), name)) => {
            format!("/dev/disk/by-{}/{name}", tag.to_ascii_lowercase())
        }
        _ => source.to_owned(),
    }
}

/// What `systemd-escape --path` prints. systemd refuses a mount unit of any other name.
fn unit_name(path: &str) -> String {
    let path = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/");
    let escape = |(index, byte): (usize, u8)| match byte {
        b'/' => "-".to_owned(),
        b'.' if index > 0 => ".".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b":_".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    if path.is_empty() { "-".to_owned() } else { path.bytes().enumerate().map(escape).collect() }
}

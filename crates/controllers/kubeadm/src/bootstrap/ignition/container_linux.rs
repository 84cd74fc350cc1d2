//! Translates a Container Linux Config, which is mostly Ignition 2.3 with its keys in snake case.

use keelwright_api::bootstrap::ContainerLinuxConfig;
use keelwright_engine::Wait;
use keelwright_manifest::yaml;
use serde_json::{Map, Value, json};

use self::Shape::*;
use super::{FILESYSTEM_TYPES, data_url, take};
use crate::bootstrap::render::invalid;

const FIELD: &str = "ignition.containerLinuxConfig.additionalConfig";
const MOST_KEYS_NAMED: usize = 20;

type Members = Map<String, Value>;
type Fields = &'static [(&'static str, Shape)];

enum Shape {
    Text,
    Flag,
    Number,
    /// Text that passes a test, and what the test demands.
    Only(fn(&str) -> bool, &'static str),
    Object(Fields),
    List(&'static Shape),
    Required(&'static Shape),
    /// A shape whose Ignition form is another, or else what it demands.
    Then(&'static Shape, fn(Value) -> Result<Value, &'static str>),
    /// Not translated, and what to do instead.
    Refused(&'static str),
}

const TEXTS: Shape = List(&Text);
const NAME: (&str, Shape) = ("name", Required(&Text));
const PATH: Shape = Only(|path| path.starts_with('/'), "must be an absolute path");
const MODE: Shape = Then(&Number, mode);
const ACCOUNT: Shape = Object(&[("id", Number), ("name", Text)]);
const URL: Shape = Only(is_url, "must be an http, https, tftp, s3, oem or data URL");
const HASH: Shape = Then(&Object(&[("function", Required(&Text)), ("sum", Required(&Text))]), hash);
const VERIFICATION: (&str, Shape) = ("verification", Object(&[("hash", HASH)]));
const REFERENCES: Shape = List(&Object(&[("source", Required(&URL)), VERIFICATION]));
const AS_FILES: Shape = Refused("write the settings with storage.files or systemd.units");
const NO_CREATE: Shape = Refused("move its settings up one level");

const CONFIG: Shape = Object(&[
    ("ignition", Object(IGNITION)),
    ("storage", Object(STORAGE)),
    ("systemd", Object(&[("units", List(&Object(SYSTEMD_UNIT)))])),
    ("networkd", Object(&[("units", List(&Object(NETWORKD_UNIT)))])),
    ("passwd", Object(&[("users", List(&Object(USER))), ("groups", List(&Object(GROUP)))])),
    ("docker", AS_FILES),
    ("etcd", AS_FILES),
    ("flannel", AS_FILES),
    ("locksmith", AS_FILES),
    ("update", AS_FILES),
]);

const IGNITION: Fields = &[
    ("config", Then(&Object(OTHER_CONFIGS), other_configs)),
    ("timeouts", Object(&[("http_response_headers", Number), ("http_total", Number)])),
    ("security", Object(&[("tls", Object(&[("certificate_authorities", REFERENCES)]))])),
];

const OTHER_CONFIGS: Fields = &[
    ("append", REFERENCES),
    ("merge", REFERENCES),
    ("replace", Refused("it would discard what runs kubeadm, so use append")),
];

const STORAGE: Fields = &[
    ("disks", List(&Object(DISK))),
    ("raid", List(&Object(RAID))),
    ("filesystems", List(&Then(&Object(FILESYSTEM), filesystem))),
    ("files", List(&Then(&Object(FILE), file))),
    ("directories", List(&Then(&Object(DIRECTORY), directory))),
    ("links", List(&Then(&Object(LINK), node))),
];

const DISK: Fields = &[
    ("device", Required(&PATH)),
    ("wipe_table", Flag),
    ("partitions", List(&Then(&Object(PARTITION), partition))),
];

const PARTITION: Fields = &[
    ("label", Text),
    ("number", Number),
    ("size", Text),
    ("start", Text),
    ("type_guid", Text),
    ("guid", Only(is_guid, "must be a GUID")),
];

const RAID: Fields = &[
    NAME,
    ("level", Required(&Text)),
    ("devices", Required(&List(&PATH))),
    ("spares", Number),
    ("options", TEXTS),
];

const FILESYSTEM: Fields = &[("name", Text), ("path", PATH), ("mount", Object(MOUNT))];

const MOUNT: Fields = &[
    ("device", Required(&PATH)),
    (
        "format",
        Required(&Only(|text| FILESYSTEM_TYPES.contains(&text), "must be btrfs, ext4, swap, vfat or xfs")),
    ),
    ("wipe_filesystem", Flag),
    ("label", Text),
    ("uuid", Text),
    ("options", TEXTS),
    ("create", NO_CREATE),
];

/// The fields that files, directories and links share, and some more.
macro_rules! node {
    ($($field:expr),*) => {
        &[("filesystem", Text), ("path", Required(&PATH)), ("overwrite", Flag), ("user", ACCOUNT), ("group", ACCOUNT), $($field),*]
    };
}

const FILE: Fields = node![("mode", MODE), ("append", Flag), ("contents", Then(&Object(CONTENTS), contents))];
const DIRECTORY: Fields = node![("mode", MODE)];
const LINK: Fields = node![("target", Required(&Text)), ("hard", Flag)];

const CONTENTS: Fields = &[("inline", Text), ("remote", Object(REMOTE)), ("local", Refused("use inline"))];

const REMOTE: Fields =
    &[("url", Required(&URL)), ("compression", Only(|text| text == "gzip", "must be gzip")), VERIFICATION];

const DROPINS: Shape = List(&Object(&[
    ("name", Required(&Only(|name| has_type(name, "conf"), "must end in .conf"))),
    ("contents", Text),
]));

const UNIT_TYPES: &str = "automount device mount path scope service slice socket swap target timer";

const SYSTEMD_UNIT: Fields = &[
    ("name", Required(&Only(|name| has_type(name, UNIT_TYPES), "must end in a unit type, such as .service"))),
    ("enable", Flag),
    ("enabled", Flag),
    ("mask", Flag),
    ("contents", Text),
    ("dropins", DROPINS),
];

const NETWORKD_UNIT: Fields = &[
    (
        "name",
        Required(&Only(
            |name| has_type(name, "link netdev network"),
            "must end in .link, .netdev or .network",
        )),
    ),
    ("contents", Text),
    ("dropins", DROPINS),
];

const USER: Fields = &[
    NAME,
    ("password_hash", Text),
    ("ssh_authorized_keys", TEXTS),
    ("uid", Number),
    ("gecos", Text),
    ("home_dir", Text),
    ("no_create_home", Flag),
    ("primary_group", Text),
    ("groups", TEXTS),
    ("no_user_group", Flag),
    ("no_log_init", Flag),
    ("shell", Text),
    ("system", Flag),
    ("create", NO_CREATE),
];

const GROUP: Fields = &[NAME, ("gid", Number), ("password_hash", Text), ("system", Flag)];

pub(super) struct Translation {
    pub(super) config: Value,
    /// A message that names them, if there are any.
    pub(super) unknown_keys: Option<String>,
}

pub(super) fn translate(source: &ContainerLinuxConfig) -> Result<Translation, Wait> {
    let text = source.additional_config.as_deref().unwrap_or_default();
    let parsed = yaml::parse(text).map_err(|error| invalid(FIELD, &format!("is not YAML: {error}")))?;
    let mut unknown = Vec::new();
    let config = if parsed.is_null() { parsed } else { convert(parsed, &CONFIG, "", &mut unknown)? };
    if unknown.len() > MOST_KEYS_NAMED {
        unknown.splice(MOST_KEYS_NAMED.., ["and more".to_owned()]);
    }
    let cause = (!unknown.is_empty()).then(|| format!("has unknown keys: {}", unknown.join(", ")));
    match cause {
        Some(cause) if source.strict == Some(true) => Err(invalid(FIELD, &format!("{cause}; remove them"))),
        _ => Ok(Translation {
            config,
            unknown_keys: cause.map(|cause| format!("{FIELD} {cause}; they have no effect")),
        }),
    }
}

fn convert(value: Value, shape: &Shape, path: &str, unknown: &mut Vec<String>) -> Result<Value, Wait> {
    let refuse = |cause: &str| match path {
        "" => invalid(FIELD, cause),
        _ => invalid(&format!("In {FIELD}, {path}"), cause),
    };
    match (shape, value) {
        (Refused(remedy), _) => Err(refuse(&format!("is not supported: {remedy}"))),
        (Required(_), Value::Null) => Err(refuse("is required")),
        (Required(shape), value) => convert(value, shape, path, unknown),
        (Then(shape, finish), value) => finish(convert(value, shape, path, unknown)?).map_err(refuse),
        (Text, value @ Value::String(_)) | (Flag, value @ Value::Bool(_)) => Ok(value),
        (Text, _) => Err(refuse("must be text; put it in quotes")),
        (Flag, _) => Err(refuse("must be true or false")),
        (Number, value) if value.as_u64().is_some_and(|number| u32::try_from(number).is_ok()) => Ok(value),
        (Number, _) => Err(refuse("must be a whole number that is not negative")),
        (Only(passes, _), value) if value.as_str().is_some_and(passes) => Ok(value),
        (Only(_, demand), _) => Err(refuse(demand)),
        (List(shape), Value::Array(items)) => {
            let item = |(index, item)| convert(item, shape, &format!("{path}[{index}]"), unknown);
            items.into_iter().enumerate().map(item).collect()
        }
        (List(_), _) => Err(refuse("must be a list")),
        (Object(fields), Value::Object(mut members)) => {
            let below = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
            let mut converted = Members::new();
            for (key, shape) in *fields {
                let member = members.remove(*key).unwrap_or_default();
                if !member.is_null() || matches!(shape, Required(_)) {
                    converted.insert(camel_case(key), convert(member, shape, &below(key), unknown)?);
                }
            }
            unknown.extend(members.keys().map(|key| below(key)));
            Ok(converted.into())
        }
        (Object(_), _) => Err(refuse("must be a map")),
    }
}

fn camel_case(key: &str) -> String {
    let before = [' '].into_iter().chain(key.chars());
    let letters = before.zip(key.chars()).filter(|(_, letter)| *letter != '_');
    letters.map(|(before, letter)| if before == '_' { letter.to_ascii_uppercase() } else { letter }).collect()
}

fn has_type(name: &str, types: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, suffix)| types.split(' ').any(|each| each == suffix))
}

fn is_guid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

fn is_url(text: &str) -> bool {
    text.split_once(':')
        .is_some_and(|(scheme, _)| ["http", "https", "tftp", "s3", "oem", "data"].contains(&scheme))
}

fn with_default(mut object: Value, key: &str, default: Value) -> Value {
    object[key] = take(&mut object, key).unwrap_or(default);
    object
}

fn mode(mode: Value) -> Result<Value, &'static str> {
    Some(mode).filter(|mode| mode.as_u64() <= Some(0o7777)).ok_or("must be a mode, such as 0644")
}

fn hash(hash: Value) -> Result<Value, &'static str> {
    match (hash["function"].as_str(), hash["sum"].as_str()) {
        (Some("sha512"), Some(sum)) if sum.len() == 128 && sum.chars().all(|c| c.is_ascii_hexdigit()) => {
            Ok(json!(format!("sha512-{sum}")))
        }
        _ => Err("needs the function sha512 and a sum of 128 hexadecimal digits"),
    }
}

/// `merge` is what version 3 calls `append`.
fn other_configs(config: Value) -> Result<Value, &'static str> {
    let lists = ["append", "merge"].into_iter().filter_map(|key| config[key].as_array());
    Ok(json!({ "append": lists.flatten().collect::<Vec<_>>() }))
}

fn partition(mut partition: Value) -> Result<Value, &'static str> {
    for key in ["size", "start"] {
        if let Some(amount) = take(&mut partition, key) {
            let amount = amount.as_str().and_then(mebibytes);
            partition[format!("{key}MiB")] =
                json!(amount.ok_or("needs size and start in whole MiB, GiB or TiB")?);
        }
    }
    let guid = match partition["typeGuid"].as_str() {
        Some("linux_filesystem_data") => "0fc63daf-8483-4772-8e79-3d69d8477de4",
        Some("raid_partition") => "a19d880f-05fc-4d3b-a006-743f0f84911e",
        Some("swap_partition") => "0657fd6d-a4ab-43c4-84e5-0933c84b4f4f",
        Some("raid_containing_root") => "be9067b9-ea49-4f15-b4f6-f36f8c9e1818",
        Some(other) if !is_guid(other) => return Err("needs a GUID or a known keyword as its type_guid"),
        _ => return Ok(partition),
    };
    partition["typeGuid"] = json!(guid);
    Ok(partition)
}

fn mebibytes(amount: &str) -> Option<u64> {
    let unit = amount.trim_start_matches(|c: char| c.is_ascii_digit());
    let number: u64 = amount.strip_suffix(unit)?.parse().ok()?;
    match unit {
        "" if number == 0 => Some(0),
        "KiB" if number.is_multiple_of(1024) => Some(number / 1024),
        "MiB" => Some(number),
        "GiB" => number.checked_mul(1 << 10),
        "TiB" => number.checked_mul(1 << 20),
        _ => None,
    }
}

fn filesystem(filesystem: Value) -> Result<Value, &'static str> {
    let has_one = filesystem["mount"].is_null() != filesystem["path"].is_null();
    has_one.then_some(filesystem).ok_or("needs either mount or path")
}

fn node(node: Value) -> Result<Value, &'static str> {
    Ok(with_default(node, "filesystem", json!("root")))
}

fn directory(directory: Value) -> Result<Value, &'static str> {
    node(with_default(directory, "mode", json!(0o755)))
}

fn file(file: Value) -> Result<Value, &'static str> {
    let file = with_default(file, "contents", json!({ "source": data_url(&[]) }));
    match (file["append"] == true, file["overwrite"] == true) {
        (true, true) => Err("cannot have both append and overwrite"),
        // A default would change the mode of the file that is there.
        (true, false) => node(file),
        (false, _) => node(with_default(file, "mode", json!(0o644))),
    }
}

fn contents(mut contents: Value) -> Result<Value, &'static str> {
    match (take(&mut contents, "remote"), contents["inline"].as_str()) {
        (Some(_), Some(_)) => Err("cannot have both inline and remote"),
        (None, text) => Ok(json!({ "source": data_url(text.unwrap_or_default().as_bytes()) })),
        (Some(mut remote), None) => {
            remote["source"] = take(&mut remote, "url").unwrap_or_default();
            Ok(remote)
        }
    }
}

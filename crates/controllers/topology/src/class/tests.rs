use jiff::Timestamp;
use keelwright_contract::owners;
use keelwright_object::Resource;
use serde_json::json;

use super::*;

fn class() -> ClusterClass {
    let objects =
        keelwright_manifest::yaml::parse_all(include_str!("../../../../../examples/class-in-memory.yaml"));
    let mut class = objects.unwrap().into_iter().find(|object| object["kind"] == "ClusterClass").unwrap();
    class["metadata"] = json!({ "name": "simulated", "namespace": "ns", "uid": "class" });
    serde_json::from_value(class).unwrap()
}

/// A template that the class names at `version`, and whose provider is at v2.
fn template(name: &str, version: &str) -> Template {
    let json = json!({ "metadata": { "name": name, "namespace": "ns", "uid": name } });
    Template {
        reference: ClassTemplateRef {
            api_version: format!("g.io/{version}"),
            kind: "VmTemplate".into(),
            name: name.into(),
        },
        object: Ok(Object::from_json(Resource::named("g.io/v2", "VmTemplate"), json).unwrap()),
        is_paused: false,
    }
}

fn plan(class: &ClusterClass, templates: Vec<Template>) -> Plan<ClusterClass> {
    ClassController::plan(class, &templates, &Context::new(class, None, Timestamp::UNIX_EPOCH))
}

fn condition(plan: &Plan<ClusterClass>, type_: &str) -> Condition {
    plan.object.status.as_ref().unwrap().conditions.get(type_).unwrap().clone()
}

#[test]
fn a_class_owns_each_template_once_and_leaves_paused_ones_alone() {
    let mut owned = template("owned", "v2");
    owners::add(owned.object.as_mut().unwrap(), &class());
    let paused = Template { is_paused: true, ..template("paused", "v2") };
    let plan = plan(&class(), vec![template("a", "v1"), template("a", "v2"), owned, paused]);
    assert_eq!(plan.steps().iter().map(ToString::to_string).collect::<Vec<_>>(), ["adopt VmTemplate ns/a"]);
}

#[test]
fn an_outdated_reference_is_named_and_never_rewritten() {
    let outdated = plan(&class(), vec![template("a", "v1"), template("b", "v2")]);
    let found = condition(&outdated, ClusterClass::REF_VERSIONS_UP_TO_DATE);
    assert!(found.is_false());
    assert_eq!(found.message, "* VmTemplate a is named at g.io/v1; its provider is at g.io/v2");
    assert_eq!((&outdated.object.spec, outdated.waits()), (&class().spec, &[][..]));

    let current = plan(&outdated.object, vec![template("a", "v2")]);
    assert!(condition(&current, ClusterClass::REF_VERSIONS_UP_TO_DATE).is_true());
}

#[test]
fn a_missing_template_is_waited_for_and_the_rest_are_still_owned() {
    let missing = Template {
        object: Err(Wait::new(reasons::TEMPLATE_MISSING, "VmTemplate a does not exist")),
        ..template("a", "v2")
    };
    let plan = plan(&class(), vec![missing, template("b", "v2")]);
    assert_eq!(plan.waits()[0].message, "VmTemplate a does not exist");
    assert_eq!(condition(&plan, ClusterClass::REF_VERSIONS_UP_TO_DATE).status, ConditionStatus::Unknown);
    assert_eq!(plan.steps().len(), 1);
}

#[test]
fn variables_are_listed_by_name_and_a_bad_schema_is_reported() {
    let mut class = class();
    let sound = plan(&class, Vec::new());
    assert!(condition(&sound, ClusterClass::VARIABLES_READY).is_true());
    let listed = &json!(sound.object.status)["variables"];
    assert_eq!([&listed[0]["name"], &listed[1]["name"]], ["eventTTL", "maxPods"]);
    let schema = &class.spec.variables[0].schema;
    assert_eq!(listed[1]["definitions"], json!([{ "from": "inline", "required": true, "schema": schema }]));

    class.spec.variables[1].schema.open_api_v3_schema["pattern"] = "(".into();
    let found = condition(&plan(&class, Vec::new()), ClusterClass::VARIABLES_READY);
    assert!(found.is_false() && found.message.contains("spec.variables[1]"), "{found:?}");
}

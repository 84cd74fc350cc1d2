//! The samples are text that released versions have stored. Never change one: add another.

use jiff::Timestamp;
use keelwright_api::dev::DevMachine;
use keelwright_engine::state::{Declared, Field, STATE_ANNOTATION};
use keelwright_engine::{Context, Controller, Plan};
use keelwright_object::ApiObject;
use serde_json::{Value, json};

use crate::backend::docker::USED_DOCKER;
use crate::cluster::ClusterController;
use crate::in_memory::Stage;
use crate::in_memory::state::{BUILT_FOR, CONTROL_PLANE, STAGE, STARTED, VERSION};
use crate::machine::MachineController;

fn storing(values: Value) -> DevMachine {
    let state =
        json!({ "format": 1, "of": "DevMachine/ns/a", "identity": "id", "uid": "id", "values": values });
    let mut object = DevMachine::new("a", Default::default());
    object.metadata.namespace = Some("ns".into());
    object.metadata.uid = Some("id".into());
    object.set_annotation(STATE_ANNOTATION, state.to_string());
    object
}

/// Reads `text` under `name`, and checks that writing the value to another object gives the same name and text.
#[track_caller]
fn round_trip<T>(declared: &[&dyn Declared], field: &Field<T>, name: &str, text: &str) -> T {
    assert!(declared.iter().any(|field| field.covers(name) && field.accepts(text)), "{name} is not declared");
    let value = field.of(&storing(json!({ name: text }))).unwrap();
    let blank = storing(json!({}));
    let mut plan: Plan<_> = Plan::new(&blank, &Context::new(&blank, None, Timestamp::UNIX_EPOCH));
    plan.set_state(field, &value);
    let written: Value = serde_json::from_str(plan.outcome().annotation(STATE_ANNOTATION).unwrap()).unwrap();
    assert_eq!(written["values"], json!({ name: text }));
    value
}

#[test]
fn a_cluster_s_fields_keep_their_stored_form() {
    let declared = ClusterController::STATE;
    assert!(round_trip(declared, &USED_DOCKER, "usedDocker", "true"));
    assert_eq!(round_trip(declared, &BUILT_FOR, "builtFor", "0f3a-77aa"), "0f3a-77aa");
}

#[test]
fn a_machine_s_fields_keep_their_stored_form() {
    let declared = MachineController::STATE;
    assert!(round_trip(declared, &USED_DOCKER, "usedDocker", "true"));
    assert!(round_trip(declared, &CONTROL_PLANE, "controlPlane", "true"));
    assert_eq!(round_trip(declared, &VERSION, "version", "v1.34.3"), "v1.34.3");
    for text in ["2027-01-15T08:00:00Z", "2027-01-15T08:00:00.123456789Z"] {
        assert_eq!(round_trip(declared, &STARTED, "started", text).as_second(), 1_800_000_000);
    }
    for (text, stage) in [
        ("created", Stage::Created),
        ("vm", Stage::Vm),
        ("node", Stage::Node),
        ("etcd", Stage::Etcd),
        ("apiServer", Stage::ApiServer),
    ] {
        assert_eq!(round_trip(declared, &STAGE, "stage", text), stage);
    }
}

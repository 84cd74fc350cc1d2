//! The patches of a ClusterClass.

use std::collections::BTreeMap;

use crate::schema::*;

objects! {
    /// A set of edits to the class's templates.
    pub struct ClusterClassPatch {
        required {
            /// Identifies the patch in messages. No two may share a name.
            name: String where text(256),
        }
        optional {
            /// What the patch is for, for people.
            description: Option<String> where text(1024),
            /// A Go template over the variables. If given, the patch applies only where it renders as true.
            enabled_if: Option<String> where text(256),
            /// The edits, made in this order.
            definitions: Vec<PatchDefinition> where list(100).or_empty(),
            /// Leaves the edits to a runtime extension. Not supported.
            external: Option<ExternalPatch>,
        }
    }

    /// Edits, and the templates that get them.
    pub struct PatchDefinition {
        required {
            /// The templates to edit. It must match at least one.
            selector: PatchSelector,
            /// The edits, made in this order.
            json_patches: Vec<JsonPatch> where list(100),
        }
    }

    /// Chooses among the class's templates. All three fields must match.
    pub struct PatchSelector {
        required {
            /// The API group and version, exactly as the class's reference gives them.
            api_version: String where group_and_version(),
            /// The templates' kind.
            kind: String where kind_name(),
            /// The parts of the cluster whose templates are meant.
            match_resources: PatchSelectorMatch,
        }
    }

    /// Parts of a cluster. One match is enough.
    pub struct PatchSelectorMatch where (not_empty()) {
        optional {
            /// The control plane, and the infrastructure of its Machines.
            control_plane: Option<bool>,
            /// The cluster's shared infrastructure.
            infrastructure_cluster: Option<bool>,
            /// MachineDeployments of certain classes.
            machine_deployment_class: Option<PatchSelectorClasses>,
            /// MachinePools of certain classes.
            machine_pool_class: Option<PatchSelectorClasses>,
        }
    }

    /// Classes of workers.
    pub struct PatchSelectorClasses {
        optional {
            /// Their names. A * at the start or the end of one stands for any text.
            names: Vec<String> where list(100).or_empty().of(text(256)),
        }
    }

    /// One edit, as in JSON Patch (RFC 6902).
    pub struct JsonPatch {
        required {
            /// What to do at the path.
            op: JsonPatchOp,
            /// A JSON pointer that starts with /spec/. An item can be added to a list at 0 or at -.
            path: String where text(512),
        }
        optional {
            /// A fixed value. To add or replace, give this or valueFrom.
            value: Option<serde_json::Value> where any_json(),
            /// A value that depends on the cluster.
            value_from: Option<JsonPatchValue>,
        }
    }

    /// Where a value comes from. Give exactly one.
    pub struct JsonPatchValue {
        optional {
            /// A variable or a part of one, such as proxy.url or builtin.cluster.name.
            variable: Option<String> where text(256),
            /// A Go template over the variables, whose output is read as YAML.
            template: Option<String> where text(10240),
        }
    }

    /// The handlers of a runtime extension that patches templates.
    pub struct ExternalPatch {
        optional {
            /// The handler that gives the edits.
            generate_patches_extension: Option<String> where text(512),
            /// The handler that judges the edited templates.
            validate_topology_extension: Option<String> where text(512),
            /// The handler that defines further variables.
            discover_variables_extension: Option<String> where text(512),
            /// Settings to send with each call.
            settings: BTreeMap<String, String>,
        }
    }
}

choices! {
    /// What an edit does.
    pub enum JsonPatchOp { Add = "add", Replace = "replace", Remove = "remove" }
}

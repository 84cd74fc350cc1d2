//! The ClusterClass controller. It owns the class's templates and reports on the class.
//!
//! It never edits the spec, not even an outdated `apiVersion`: the class's patches are written for the shape of
//! the version that it names. No other controller waits for this one.

mod compatibility;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::convert::Infallible;

use keelwright_api::cluster::{
    ClassTemplateRef, ClusterClass, ClusterClassStatus, ClusterClassStatusVariable,
    ClusterClassStatusVariableDefinition, ClusterClassVariable,
};
use keelwright_api::meta::{Condition, ConditionStatus, ContractRef};
use keelwright_engine::{Context, Controller, Effects, Engine, Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Object};

pub(crate) use self::compatibility::{check_class_change, check_compatible, has_objects};
use crate::patches::Patches;
use crate::reasons;
use crate::variables::Variables;

pub(crate) fn register(engine: &mut Engine) {
    engine.register(ClassController);
}

struct ClassController;

/// What one of the class's references leads to.
struct Template {
    reference: ClassTemplateRef,
    /// At the API version that its provider names for the contract, or why it cannot be read.
    object: Result<Object, Wait>,
    is_paused: bool,
}

impl Controller for ClassController {
    type Object = ClusterClass;
    type Observed = Vec<Template>;
    type Action = Infallible;

    const NEEDS_CLUSTER: bool = false;

    async fn observe(&self, class: &ClusterClass, _: &Context, view: &View) -> Result<Vec<Template>, Error> {
        let references: BTreeSet<_> =
            class.spec.template_refs().into_iter().map(|(_, to)| to.clone()).collect();
        let mut templates = Vec::new();
        for reference in references {
            let kind = reference.kind.clone();
            let name = reference.name.clone();
            let to = ContractRef { api_group: reference.group().to_owned(), kind, name };
            let object = match view.provider(class.namespace(), &to).await {
                Err(error @ Error::NoContract(_)) => Err(Wait::new(reasons::TEMPLATE_MISSING, error)),
                found => found?
                    .map(|provider| provider.object)
                    .map_err(|missing| Wait::new(reasons::TEMPLATE_MISSING, missing)),
            };
            let is_paused = match &object {
                Ok(object) => view.pause_of(object).await?.is_some(),
                Err(_) => false,
            };
            templates.push(Template { reference, object, is_paused });
        }
        Ok(templates)
    }

    fn plan(class: &ClusterClass, templates: &Vec<Template>, context: &Context) -> Plan<ClusterClass> {
        let mut plan = Plan::new(class, context);
        // Two references can name one template at different versions.
        let mut owned = BTreeSet::new();
        for template in templates {
            match &template.object {
                Err(wait) => plan.wait(wait.reason, &wait.message),
                Ok(object) if !template.is_paused && owned.insert(object.uid()) => plan.share(object),
                Ok(_) => {}
            }
        }

        // Admission refuses such a class, but it may have been stored under other rules.
        let variables_ready = match Variables::prepare(&class.spec.variables) {
            Ok(_) => Condition::new(ClusterClass::VARIABLES_READY, true, "VariablesReady"),
            Err(refusal) => {
                plan.wait(reasons::INVALID_VARIABLES, &refusal);
                Condition::new(ClusterClass::VARIABLES_READY, false, "VariableDiscoveryFailed")
                    .with_message(refusal.to_string())
            }
        };
        if let Err(refusal) = Patches::prepare(&class.spec) {
            plan.wait(reasons::INVALID_PATCHES, refusal);
        }

        let ClusterClassStatus { conditions, variables, .. } = plan.object.status.get_or_insert_default();
        conditions.extend([variables_ready, ref_versions_up_to_date(templates)]);
        *variables = class.spec.variables.iter().map(status_of).collect();
        variables.sort_by(|a, b| a.name.cmp(&b.name));
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

fn ref_versions_up_to_date(templates: &[Template]) -> Condition {
    let mut outdated = Vec::new();
    let mut unread = Vec::new();
    for Template { reference: ClassTemplateRef { api_version, kind, name }, object, .. } in templates {
        match object.as_ref().map(|object| object.resource.api_version()) {
            Ok(current) if current == *api_version => {}
            Ok(current) => {
                outdated
                    .push(format!("* {kind} {name} is named at {api_version}; its provider is at {current}"));
            }
            Err(wait) => unread.push(format!("* {}", wait.message)),
        }
    }
    let (status, reason, lines) = if !outdated.is_empty() {
        (ConditionStatus::False, "RefVersionsNotUpToDate", outdated)
    } else if !unread.is_empty() {
        (ConditionStatus::Unknown, reasons::TEMPLATE_MISSING.as_str(), unread)
    } else {
        (ConditionStatus::True, "RefVersionsUpToDate", Vec::new())
    };
    Condition::new(ClusterClass::REF_VERSIONS_UP_TO_DATE, status, reason).with_message(lines.join("\n"))
}

fn status_of(variable: &ClusterClassVariable) -> ClusterClassStatusVariable {
    let ClusterClassVariable { name, required, schema, deprecated_v1beta1_metadata } = variable.clone();
    let from = ClusterClassStatusVariableDefinition::INLINE.to_owned();
    let definition =
        ClusterClassStatusVariableDefinition { from, required, schema, deprecated_v1beta1_metadata };
    ClusterClassStatusVariable { name, definitions: vec![definition], definitions_conflict: Some(false) }
}

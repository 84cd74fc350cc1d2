//! Remediation by another controller, which is asked through an object made from a template.

use std::collections::BTreeMap;

use keelwright_api::cluster::{Machine, MachineHealthCheck, RemediationTemplateRef};
use keelwright_api::condition_types::EXTERNALLY_REMEDIATED;
use keelwright_api::labels;
use keelwright_api::meta::Condition;
use keelwright_contract::{owners, provider};
use keelwright_engine::{Error, Plan, View, Write};
use keelwright_object::{ApiObject, Key, Object, Resource};

use super::verdict::Target;
use crate::reasons;

pub(super) struct External {
    pub(super) reference: RemediationTemplateRef,
    pub(super) template: Option<Object>,
    /// By name, which is the Machine's.
    pub(super) requests: BTreeMap<String, Object>,
}

impl External {
    pub(super) async fn observe(
        view: &View,
        check: &MachineHealthCheck,
        targets: &[Target],
    ) -> Result<Option<Self>, Error> {
        let Some(reference) = check.spec.remediation.template_ref.clone() else { return Ok(None) };
        let RemediationTemplateRef { api_version, kind, name } = &reference;
        let template =
            view.custom(&Resource::named(api_version, kind), &Key::new(check.namespace(), name)).await?;
        let request_kind = Resource::named(api_version, kind.strip_suffix("Template").unwrap_or(kind));
        let mut requests = BTreeMap::new();
        for Target { machine, .. } in targets {
            let request = view.custom(&request_kind, &machine.key()).await?;
            requests.extend(request.map(|request| (machine.name().to_owned(), request)));
        }
        Ok(Some(Self { reference, template, requests }))
    }

    /// The condition for a Machine that is to be remediated, and any write that is needed to ask for that.
    pub(super) fn request(
        &self,
        plan: &mut Plan<MachineHealthCheck>,
        machine: &Machine,
    ) -> (Condition, Option<Write>) {
        let write = match (self.requests.get(machine.name()), &self.template) {
            (Some(request), _) => Write::update(request, |request| owners::add(request, machine)),
            (None, Some(template)) => {
                let mut request = provider::instantiate(template, machine.name());
                request.set_label(labels::CLUSTER_NAME, &machine.spec.cluster_name);
                owners::add(&mut request, machine);
                Some(Write::create(&request))
            }
            (None, None) => {
                let (reason, RemediationTemplateRef { kind, name, .. }) =
                    (reasons::REMEDIATION_TEMPLATE_NOT_FOUND, &self.reference);
                let message = format!("{kind} {name} does not exist");
                plan.wait(reason, &message);
                return (Condition::new(EXTERNALLY_REMEDIATED, false, reason).with_message(message), None);
            }
        };
        (Condition::new(EXTERNALLY_REMEDIATED, false, "WaitingForRemediation"), write)
    }

    pub(super) fn withdraw(&self, machine: &Machine) -> Option<Write> {
        Write::delete(self.requests.get(machine.name())?)
    }
}

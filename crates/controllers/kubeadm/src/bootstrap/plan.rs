//! When a Machine gets its bootstrap data, and whether that starts the cluster or joins it.

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{Cluster, Machine, MachinePool};
use keelwright_api::condition_types::{CERTIFICATES_AVAILABLE, DATA_SECRET_AVAILABLE, READY};
use keelwright_api::meta::{Condition, LegacyCondition, Summary};
use keelwright_contract::legacy_status::{self, Severity};
use keelwright_contract::membership::is_control_plane;
use keelwright_contract::owners;
use keelwright_engine::{Context, Plan, Wait};
use keelwright_object::ApiObject;

use super::checks::read_by_kubeadm;
use super::data::Inputs;
use super::data_secret::{MADE_FOR, data_secret, is_data, name_is_taken};
use super::{Action, ConfigPlan, Observed, ignition, init_lock, pool, supported_version, token};
use crate::{history, key_pairs, provisioned_endpoint, reasons, secrets};

pub(super) fn plan(config: &KubeadmConfig, observed: &Observed, context: &Context) -> ConfigPlan {
    let mut plan = Plan::new(config, context);
    let outcome = match (&context.cluster, &observed.machine, &observed.pool) {
        (Some(cluster), Some(machine), _) => {
            Planner { config, cluster, machine, observed, context }.run(&mut plan)
        }
        (Some(cluster), None, Some(observed)) => pool::plan(&mut plan, cluster, observed, context),
        _ => Err(no_owner(config)),
    };
    report(&mut plan, outcome);
    plan
}

fn no_owner(config: &KubeadmConfig) -> Wait {
    let machine = owners::name_of::<Machine>(config).map(|name| format!("Machine {name}"));
    match machine.or_else(|| owners::name_of::<MachinePool>(config).map(|name| format!("MachinePool {name}")))
    {
        Some(owner) => Wait::new(reasons::WAITING_FOR_OWNER, format!("Its owner, {owner}, does not exist")),
        None => Wait::new(
            reasons::WAITING_FOR_OWNER,
            "No Machine or MachinePool names it in its bootstrap.configRef yet",
        ),
    }
}

struct Planner<'a> {
    config: &'a KubeadmConfig,
    cluster: &'a Cluster,
    machine: &'a Machine,
    observed: &'a Observed,
    context: &'a Context,
}

impl Planner<'_> {
    /// Gives the name of the data Secret, once there is or has been one. Its creation may yet fail, and a Machine
    /// that has been told the name never gets other data.
    fn run(&self, plan: &mut ConfigPlan) -> Result<Option<String>, Wait> {
        let Self { config, cluster, machine, observed, context } = *self;
        self.keep_key_pairs(plan);
        if history::is_initialized(cluster)
            && let Some(lock) = &observed.lock
        {
            plan.delete(lock);
        }

        let data = observed.data.as_ref().filter(|secret| is_data(secret, config, cluster));
        let has_had_data = history::has_had_data(machine);
        let is_left_over =
            |data: &&Secret| data.annotation(MADE_FOR).is_some_and(|id| id != context.identity);
        if !has_had_data && let Some(left_over) = data.filter(is_left_over) {
            plan.delete(left_over);
            let message =
                format!("Secret {} is from an earlier KubeadmConfig and must go first", config.name());
            return Err(Wait::new(reasons::DATA_SECRET_NAME_TAKEN, message));
        }
        if let Some(data) = data {
            plan.adopt(data);
            token::maintain(plan, data, observed.token.as_ref(), context.now);
        }
        match &machine.spec.bootstrap.data_secret_name {
            Some(name) => {
                if name == config.name() && data.is_none() && machine.spec.provider_id.is_none() {
                    plan.wait(reasons::DATA_SECRET_MISSING, self.lost_data());
                }
                Ok(Some(name.clone()))
            }
            None if data.is_some() => Ok(Some(config.name().to_owned())),
            None if has_had_data => Err(Wait::new(reasons::DATA_SECRET_MISSING, self.lost_data())),
            None => self.generate(plan).map(|()| None),
        }
    }

    fn lost_data(&self) -> String {
        format!(
            "Secret {} is missing, and Machine {} may have booted from it, so it is not generated again. \
             Restore the Secret or replace the Machine",
            self.config.name(),
            self.machine.name()
        )
    }

    /// Renews the owner references of the key pairs that this config made.
    fn keep_key_pairs(&self, plan: &mut ConfigPlan) {
        for secret in self.observed.key_pairs.managed(self.cluster) {
            if owners::is_controlled_by(secret, self.config) && !self.cluster.is_deleting() {
                plan.update(secret, |secret| {
                    owners::set_controller(secret, self.config);
                    owners::add(secret, self.cluster);
                });
            }
        }
    }

    fn generate(&self, plan: &mut ConfigPlan) -> Result<(), Wait> {
        let Self { config, cluster, machine, observed, context } = *self;
        if machine.is_deleting() {
            return Err(Wait::new(
                reasons::OWNER_DELETING,
                format!("Machine {} is being deleted", machine.name()),
            ));
        }
        if observed.data.is_some() {
            return Err(name_is_taken(config));
        }
        let is_init = is_control_plane(machine) && !history::is_initialized(cluster);
        let inputs = Inputs {
            spec: &config.spec,
            version: supported_version(
                &read_by_kubeadm(&config.spec, is_init),
                machine.spec.version.as_deref(),
            )?,
            endpoint: provisioned_endpoint(cluster)?,
            cluster,
            is_control_plane: is_control_plane(machine),
            key_pairs: &observed.key_pairs,
            sources: &observed.sources,
        };
        if !inputs.is_control_plane && config.spec.join_configuration.control_plane.is_some() {
            let message = format!(
                "spec.joinConfiguration.controlPlane is set, but Machine {} lacks the label {}",
                machine.name(),
                keelwright_api::labels::CONTROL_PLANE
            );
            return Err(Wait::new(reasons::INVALID_CONFIGURATION, message));
        }

        let mut secret = data_secret(config, cluster, context);
        let data = if history::is_initialized(cluster) {
            init_lock::record_cluster_started(plan, machine);
            self.join(plan, &inputs, &mut secret)?
        } else {
            self.init(plan, &inputs)?
        };
        secrets::set(&mut secret, "value", data);
        plan.create(secret);
        Ok(())
    }

    fn init(&self, plan: &mut ConfigPlan, inputs: &Inputs) -> Result<String, Wait> {
        let Self { config, cluster, machine, observed, context } = *self;
        let claim = init_lock::claim(plan, machine, cluster, observed)?;
        if cluster.spec.control_plane_ref.is_none() {
            // The claim has shown that no Machine of this cluster has booted.
            let generation = observed.key_pairs.generate_missing(
                cluster,
                &config.spec.cluster_configuration,
                config,
                false,
            )?;
            if let Some(mut generation) = generation {
                key_pairs::begin_generation(plan, context)?;
                // With this config as their only owner, the key pairs would go with the first Machine.
                generation.also_owned_by(cluster);
                claim.take(plan);
                plan.act(Action::GenerateKeyPairs(generation));
                return Err(Wait::new(
                    reasons::CERTIFICATES_UNAVAILABLE,
                    "The cluster's key pairs are being generated",
                ));
            }
        }
        // Rendered first, so that a faulty config does not hold the lock against a sound one.
        let data = inputs.init()?;
        claim.take(plan);
        Ok(data)
    }

    fn join(&self, plan: &mut ConfigPlan, inputs: &Inputs, secret: &mut Secret) -> Result<String, Wait> {
        if !token::is_ours_to_make(inputs.spec) {
            return inputs.join(None);
        }
        match token::existing(self.observed.token.as_ref())? {
            Some(token) => {
                secrets::set(secret, token::DATA_KEY, &token);
                inputs.join(Some(&token))
            }
            None => {
                // A faulty config gets no token.
                inputs.join(None)?;
                plan.act(Action::CreateToken(token::Create::new(&self.context.identity, self.context.now)));
                Err(Wait::new(reasons::WAITING_FOR_BOOTSTRAP_TOKEN, "A bootstrap token is being created"))
            }
        }
    }
}

fn legacy_data_secret_available(is_available: bool, wait: Option<&Wait>) -> LegacyCondition {
    let explanation = match wait.map(|wait| wait.reason) {
        Some(reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE | reasons::WAITING_FOR_CONTROL_PLANE_ENDPOINT) => {
            (Severity::Info, "WaitingForClusterInfrastructure")
        }
        Some(
            reasons::INVALID_CONFIGURATION
            | reasons::NOT_SUPPORTED
            | reasons::WAITING_FOR_SECRET
            | reasons::DATA_SECRET_MISSING
            | reasons::DATA_SECRET_NAME_TAKEN,
        ) => (Severity::Warning, "DataSecretGenerationFailed"),
        _ => (Severity::Info, "WaitingForControlPlaneAvailable"),
    };
    legacy_status::condition(
        DATA_SECRET_AVAILABLE,
        is_available,
        explanation,
        wait.map_or("", |wait| &wait.message),
    )
}

fn report(plan: &mut ConfigPlan, outcome: Result<Option<String>, Wait>) {
    let available = |type_| Condition::new(type_, true, "Available");
    let status = plan.object.status.get_or_insert_default();
    match ignition::unknown_keys(&plan.object.spec) {
        Some(condition) => status.conditions.set(condition),
        None => status.conditions.remove(ignition::CONFIG_UNDERSTOOD),
    }
    if let Ok(Some(name)) = &outcome {
        status.data_secret_name = Some(name.clone());
        status.initialization.data_secret_created = Some(true);
    }
    match &outcome {
        Err(wait) if status.data_secret_name.is_none() => {
            let unavailable =
                |type_| Condition::new(type_, false, "NotAvailable").with_message(&wait.message);
            status.conditions.set(unavailable(DATA_SECRET_AVAILABLE));
            if wait.reason == reasons::CERTIFICATES_UNAVAILABLE {
                status.conditions.set(unavailable(CERTIFICATES_AVAILABLE));
            } else {
                status.conditions.remove(CERTIFICATES_AVAILABLE);
            }
        }
        Ok(None) => status.conditions.set(Condition::new(DATA_SECRET_AVAILABLE, false, "NotAvailable")),
        _ => status.conditions.extend([DATA_SECRET_AVAILABLE, CERTIFICATES_AVAILABLE].map(available)),
    }
    let ready = Summary::of(&status.conditions).positive(DATA_SECRET_AVAILABLE).condition(READY);
    status.conditions.set(ready);
    let older = legacy_data_secret_available(status.data_secret_name.is_some(), outcome.as_ref().err());
    legacy_status::set(&mut status.deprecated.v1beta1.conditions, older);
    if status.data_secret_name.is_none() {
        plan.mark_status_interim();
    }
    if let Err(wait) = outcome {
        plan.wait(wait.reason, wait.message);
    }
}

//! Values that mean the same as none. Releases and API versions differ in which of them they store, so specs are
//! compared without them.

use super::{EnvVar, Format, KubeadmConfigSpec, NodeRegistration, PullPolicy};

impl KubeadmConfigSpec {
    pub fn without_defaults(&self) -> Self {
        let mut spec = self.clone();
        spec.format.take_if(|format| *format == Format::CloudConfig);
        let (init, join) = (&mut spec.init_configuration, &mut spec.join_configuration);
        for registration in [&mut init.node_registration, &mut join.node_registration] {
            *registration = registration.without_defaults();
        }

        let cluster = &mut spec.cluster_configuration;
        let (api, manager, scheduler) =
            (&mut cluster.api_server, &mut cluster.controller_manager, &mut cluster.scheduler);
        [
            &mut api.extra_envs,
            &mut manager.extra_envs,
            &mut scheduler.extra_envs,
            &mut cluster.etcd.local.extra_envs,
        ]
        .into_iter()
        .flatten()
        .for_each(drop_zero_values);

        let volumes = [&mut api.extra_volumes, &mut manager.extra_volumes, &mut scheduler.extra_volumes];
        let mut flags = vec![
            &mut spec.ignition.container_linux_config.strict,
            &mut join.discovery.bootstrap_token.unsafe_skip_ca_verification,
        ];
        flags.extend(spec.files.iter_mut().map(|file| &mut file.append));
        flags.extend(volumes.into_iter().flatten().map(|volume| &mut volume.read_only));
        if let Some(kubeconfig) = join.discovery.file.as_mut().and_then(|file| file.kube_config.as_mut()) {
            flags.push(&mut kubeconfig.cluster.insecure_skip_tls_verify);
            flags.extend(kubeconfig.user.exec.as_mut().map(|exec| &mut exec.provide_cluster_info));
        }
        for flag in flags {
            flag.take_if(|is_on| !*is_on);
        }
        spec
    }
}

impl NodeRegistration {
    pub fn without_defaults(&self) -> Self {
        let image_pull_policy = self.image_pull_policy.filter(|policy| *policy != PullPolicy::IfNotPresent);
        Self { image_pull_policy, ..self.clone() }
    }
}

fn drop_zero_values(variable: &mut EnvVar) {
    variable.value.take_if(|value| value.is_empty());
    if let Some(selector) = &mut variable.value_from.resource_field_ref {
        selector.divisor.take_if(|divisor| divisor.0 == "0");
    }
}

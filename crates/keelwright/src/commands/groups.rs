//! The groups of controllers, and the flags that choose among them.

use std::sync::LazyLock;

use clap::builder::{PossibleValue, PossibleValuesParser};
use keelwright_admission::Guard;
use keelwright_contract::LeftOut;
use keelwright_core::NodeSync;
use keelwright_engine::{Engine, Provider};

/// To build a provider in, add it here.
pub(super) static PROVIDERS: &[Provider] = &[
    keelwright_provider_dev::PROVIDER,
    keelwright_provider_hosts::PROVIDER,
    keelwright_provider_openstack::PROVIDER,
];

/// Controllers that are started together, and elect one leader.
pub(super) struct Group {
    pub(super) name: &'static str,
    help: &'static str,
    /// Whether `--without` can leave it out, so that someone else's provider can take its place.
    optional: bool,
    pub(super) register: Box<Register>,
    guards: fn() -> Vec<Guard>,
}

type Register = dyn Fn(&mut Engine, &NodeSync) + Send + Sync;

static GROUPS: LazyLock<Vec<Group>> = LazyLock::new(|| {
    let providers = PROVIDERS.iter().map(|provider| Group {
        name: provider.name,
        optional: true,
        register: Box::new(|engine, _| (provider.register)(engine)),
        guards: Vec::new,
        help: provider.help,
    });
    controller_groups().into_iter().chain(providers).collect()
});

fn controller_groups() -> [Group; 4] {
    [
        Group {
            name: "fleet",
            optional: false,
            register: Box::new(|engine, sync| keelwright_core::register_with(engine, sync.clone())),
            guards: Vec::new,
            help: "Cluster, Machine, MachineSet, MachineDeployment, MachinePool, MachineHealthCheck and ClusterResourceSet",
        },
        Group {
            name: "topology",
            optional: false,
            register: Box::new(|engine, _| keelwright_topology::register(engine)),
            guards: keelwright_topology::guards,
            help: "ClusterClass, and the Clusters that name one",
        },
        Group {
            name: "kubeadm",
            optional: true,
            register: Box::new(|engine, _| keelwright_kubeadm::register(engine)),
            guards: Vec::new,
            help: "KubeadmConfig and KubeadmControlPlane",
        },
        Group {
            name: "ipam",
            optional: true,
            register: Box::new(|engine, _| keelwright_ipam::register(engine)),
            guards: keelwright_ipam::guards,
            help: "Address pools and their claims",
        },
    ]
}

/// The group that runs simulated clusters.
const DEV: &str = keelwright_provider_dev::PROVIDER.name;
const NONE: &str = "none";

static ALL_NAMES: LazyLock<String> =
    LazyLock::new(|| GROUPS.iter().map(|group| group.name).collect::<Vec<_>>().join(","));

/// The `--controllers` flag.
#[derive(clap::Args)]
pub(super) struct Controllers {
    /// The controllers to run, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(default_value = ALL_NAMES.as_str(), value_parser = any_group())]
    controllers: Vec<String>,
}

fn any_group() -> PossibleValuesParser {
    let groups = GROUPS.iter().map(|group| PossibleValue::new(group.name).help(group.help));
    let none = PossibleValue::new(NONE).help("No controller, to serve only the webhooks");
    PossibleValuesParser::new(groups.chain([none]))
}

impl Controllers {
    pub(super) fn chosen(&self, without: &Without) -> Vec<&'static Group> {
        without.kept().filter(|group| group.is_among(&self.controllers)).collect()
    }
}

/// The `--without` flag.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct Without {
    /// Built-in providers to leave out, with their CRDs and webhooks, separated by commas
    #[arg(long = "without", value_name = "LIST", value_delimiter = ',', value_parser = optional_group())]
    providers: Vec<String>,
}

fn optional_group() -> PossibleValuesParser {
    let optional = GROUPS.iter().filter(|group| group.optional);
    PossibleValuesParser::new(optional.map(|group| group.name).chain([NONE]))
}

impl Without {
    pub(super) fn is_given(&self) -> bool {
        !self.providers.is_empty()
    }

    /// In the order of the table.
    pub(super) fn left_out_names(&self) -> Vec<&'static str> {
        GROUPS.iter().filter(|group| group.is_among(&self.providers)).map(|group| group.name).collect()
    }

    pub(super) fn left_out_kinds(&self) -> LeftOut {
        LeftOut::groups(&self.left_out_names())
    }

    pub(super) fn kept_names(&self) -> Vec<&'static str> {
        self.kept().map(|group| group.name).collect()
    }

    /// Whether the DevClusters are ours, and not those of a provider that has taken the place of ours.
    pub(super) fn keeps_dev(&self) -> bool {
        self.kept().any(|group| group.name == DEV)
    }

    /// The guards of the groups that are kept, and those of moves and restores.
    pub(super) fn guards(&self) -> Vec<Guard> {
        // In reverse, the rules of the webhook configurations keep the order that they were released with.
        self.kept().rev().flat_map(|group| (group.guards)()).chain(keelwright_transfer::guards()).collect()
    }

    /// As [`Self::guards`], with the one that refuses new simulated clusters.
    pub(super) fn guards_refusing_simulated_clusters(&self) -> Vec<Guard> {
        let mut guards = self.guards();
        if self.keeps_dev() {
            guards.push(keelwright_install::simulated_clusters::guard());
        }
        guards
    }

    fn kept(&self) -> impl DoubleEndedIterator<Item = &'static Group> {
        GROUPS.iter().filter(|group| !group.is_among(&self.providers))
    }
}

impl Group {
    fn is_among(&self, names: &[String]) -> bool {
        names.iter().any(|name| name == self.name)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::Parser;
    use keelwright_api::dev::DevCluster;
    use keelwright_contract::inventory;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        controllers: Controllers,
        #[command(flatten)]
        without: Without,
    }

    fn parse(flags: &str) -> Option<Flags> {
        Flags::try_parse_from(["run"].into_iter().chain(flags.split_whitespace())).ok()
    }

    #[test]
    fn the_flags_choose_among_the_groups() {
        let providers = PROVIDERS.iter().map(|provider| provider.name).collect::<Vec<_>>().join(" ");
        for (flags, expected) in [
            ("", Some(&*format!("fleet topology kubeadm ipam {providers}"))),
            ("--without none", Some(&format!("fleet topology kubeadm ipam {providers}"))),
            (&format!("--without {}", providers.replace(' ', ",")), Some("fleet topology kubeadm ipam")),
            ("--controllers ipam,dev,fleet --without dev", Some("fleet ipam")),
            ("--controllers none", Some("")),
            ("--controllers other", None),
            ("--without fleet", None),
        ] {
            let names = parse(flags).map(|Flags { controllers, without }| {
                controllers.chosen(&without).iter().map(|group| group.name).collect::<Vec<_>>().join(" ")
            });
            assert_eq!(names.as_deref(), expected, "{flags}");
        }
    }

    #[test]
    fn troubleshooting_explains_every_waiting_reason_and_no_other() {
        let of_controllers = [
            keelwright_engine::reasons::ALL,
            keelwright_core::reasons::ALL,
            keelwright_topology::reasons::ALL,
            keelwright_kubeadm::reasons::ALL,
            keelwright_ipam::reasons::ALL,
        ];
        let declared = of_controllers.into_iter().chain(PROVIDERS.iter().map(|provider| provider.reasons));
        let declared: BTreeSet<&str> = declared.flatten().map(|reason| reason.as_str()).collect();
        let page = include_str!("../../../../docs/troubleshooting.md");
        let heads =
            page.split("\n- ").filter(|item| item.starts_with('`')).filter_map(|item| item.split_once('('));
        let explained: BTreeSet<&str> =
            heads.flat_map(|(head, _)| head.split('`').skip(1).step_by(2)).collect();
        assert_eq!(&declared - &explained, BTreeSet::new(), "not explained");
        assert_eq!(&explained - &declared, BTreeSet::new(), "explained, but not declared");
    }

    #[test]
    fn a_group_that_can_be_left_out_has_a_provider_whose_kinds_go_with_it() {
        for group in GROUPS.iter().filter(|group| group.optional) {
            assert!(
                inventory::BUILT_IN.iter().any(|provider| provider.group == group.name),
                "{}",
                group.name
            );
        }
    }

    #[test]
    fn simulated_clusters_are_refused_only_on_request_and_only_where_the_dev_provider_is_ours() {
        let refuses = |guards: Vec<Guard>| guards.iter().any(|guard| guard.resource.is::<DevCluster>());
        assert!(!refuses(Without::default().guards()));
        assert!(refuses(Without::default().guards_refusing_simulated_clusters()));
        assert!(!refuses(parse("--without dev").unwrap().without.guards_refusing_simulated_clusters()));
    }
}

//! The one rule that picks the management cluster. Whether the local plane runs is not among its facts.

#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    pub(super) flag: Option<Flag>,
    pub(super) purpose: Purpose,
    pub(super) has_local_plane: bool,
    /// The cluster that kubectl would use, if there is one.
    pub(super) configured: Option<(Source, Cluster)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Flag {
    /// `--kubeconfig` or `--kubeconfig-context`.
    Kubeconfig,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    /// `up` without manifests.
    QuickStart,
    /// `up -f`, which makes the local plane if there is none, and `plan -f`, which must choose as it does.
    Manifests,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    /// `KUBECONFIG`.
    Variable,
    /// `~/.kube/config`.
    Home,
    /// The service account of the pod that the command runs in.
    Pod,
}

/// What is known of the configured cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cluster {
    LocalPlane,
    NotAsked,
    ServesClusterApi,
    LacksClusterApi,
    /// It gave no answer, refused the credentials, or has a kubeconfig that cannot be used.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Decision {
    /// The cluster that the flags name.
    Named,
    Local,
    Configured,
    /// It depends on whether the configured cluster serves Cluster API. Ask it, and decide again.
    Ask,
    /// The user may mean the local plane or the configured cluster.
    Ambiguous,
    Nothing,
}

pub(super) fn decide(Facts { flag, purpose, has_local_plane, configured }: Facts) -> Decision {
    match flag {
        Some(Flag::Kubeconfig) => return Decision::Named,
        Some(Flag::Local) => return Decision::Local,
        None if purpose == Purpose::QuickStart => return Decision::Local,
        None => {}
    }
    let may_mean_local = has_local_plane || purpose == Purpose::Manifests;
    let without_it = if may_mean_local { Decision::Local } else { Decision::Nothing };
    match configured {
        None => without_it,
        Some((_, Cluster::LocalPlane)) => Decision::Local,
        Some((Source::Home | Source::Pod, _)) if has_local_plane => Decision::Local,
        // `install` is pointed at a cluster that does not serve Cluster API yet.
        Some((Source::Variable | Source::Pod, _)) if !may_mean_local => Decision::Configured,
        Some((_, Cluster::NotAsked)) => Decision::Ask,
        Some((_, Cluster::ServesClusterApi)) if !may_mean_local => Decision::Configured,
        Some((_, Cluster::ServesClusterApi) | (Source::Variable, Cluster::Unknown)) => Decision::Ambiguous,
        Some((_, Cluster::LacksClusterApi | Cluster::Unknown)) => without_it,
    }
}

#[cfg(test)]
mod tests {
    use super::Cluster::*;
    use super::Decision::*;
    use super::Source::*;
    use super::*;

    /// The decisions with a local plane, without one for `up -f` and `plan -f`, and without one for the rest.
    type Row = (Option<(Source, Cluster)>, [Decision; 3]);

    const TABLE: [Row; 15] = [
        (None, [Local, Local, Nothing]),
        (Some((Variable, LocalPlane)), [Local, Local, Local]),
        (Some((Variable, NotAsked)), [Ask, Ask, Configured]),
        (Some((Variable, ServesClusterApi)), [Ambiguous, Ambiguous, Configured]),
        (Some((Variable, Unknown)), [Ambiguous, Ambiguous, Configured]),
        (Some((Variable, LacksClusterApi)), [Local, Local, Configured]),
        (Some((Home, LocalPlane)), [Local, Local, Local]),
        (Some((Home, NotAsked)), [Local, Ask, Ask]),
        (Some((Home, ServesClusterApi)), [Local, Ambiguous, Configured]),
        (Some((Home, Unknown)), [Local, Local, Nothing]),
        (Some((Home, LacksClusterApi)), [Local, Local, Nothing]),
        (Some((Pod, NotAsked)), [Local, Ask, Configured]),
        (Some((Pod, ServesClusterApi)), [Local, Ambiguous, Configured]),
        (Some((Pod, Unknown)), [Local, Local, Configured]),
        (Some((Pod, LacksClusterApi)), [Local, Local, Configured]),
    ];

    #[test]
    fn without_flags_a_command_refuses_to_guess_between_two_management_clusters() {
        for (configured, [with_plane, for_manifests, for_others]) in TABLE {
            for (purpose, has_local_plane, expected) in [
                (Purpose::Manifests, true, with_plane),
                (Purpose::Other, true, with_plane),
                (Purpose::Manifests, false, for_manifests),
                (Purpose::Other, false, for_others),
                (Purpose::QuickStart, true, Local),
                (Purpose::QuickStart, false, Local),
            ] {
                let facts = Facts { flag: None, purpose, has_local_plane, configured };
                assert_eq!(decide(facts), expected, "{facts:?}");
            }
        }
    }

    #[test]
    fn a_flag_decides_whatever_else_is_configured() {
        for (configured, _) in TABLE {
            for purpose in [Purpose::QuickStart, Purpose::Manifests, Purpose::Other] {
                for has_local_plane in [false, true] {
                    let with =
                        |flag| decide(Facts { flag: Some(flag), purpose, has_local_plane, configured });
                    assert_eq!([with(Flag::Kubeconfig), with(Flag::Local)], [Named, Local]);
                }
            }
        }
    }
}

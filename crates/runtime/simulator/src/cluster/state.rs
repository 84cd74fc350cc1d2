//! The machines and the etcd members, and what follows from them: quorum, leader, and whether the API is up.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::{Defect, Host, Stage};

#[derive(Default)]
pub(super) struct State {
    /// By identity.
    pub(super) hosts: BTreeMap<String, Host>,
    /// In the order in which they joined. A member outlives its machine unless it is removed.
    pub(super) members: Vec<Member>,
    leader: u64,
    /// The workers run, and cannot reach the API server.
    pub(super) are_workers_cut_off: bool,
}

pub(super) struct Member {
    pub(super) id: u64,
    pub(super) name: String,
    pub(super) address: Ipv4Addr,
    pub(super) identity: String,
}

/// Why etcd refuses a change, in its own words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum EtcdRefusal {
    #[error("etcdserver: no leader")]
    NoLeader,
    #[error("etcdserver: member not found")]
    MemberNotFound,
    #[error("etcdserver: unhealthy cluster")]
    Unhealthy,
    #[error("etcdserver: not leader")]
    NotLeader,
    #[error("etcdserver: bad leader transferee")]
    BadTransferee,
}

impl State {
    pub(super) fn join(&mut self, host: &Host) {
        let id = super::digest(&host.identity).max(1);
        let identity = host.identity.clone();
        self.members.push(Member { id, name: host.name.clone(), address: host.address(), identity });
    }

    /// The members whose machine runs, each with that machine.
    pub(super) fn alive(&self) -> impl Iterator<Item = (&Member, &Host)> {
        let hosted =
            self.members.iter().filter_map(|member| Some((member, self.hosts.get(&member.identity)?)));
        hosted.filter(|(_, host)| host.is_powered)
    }

    pub(super) fn is_alive(&self, id: u64) -> bool {
        self.alive().any(|(member, _)| member.id == id)
    }

    pub(super) fn is_reporting(&self, host: &Host) -> bool {
        host.is_powered && (host.is_control_plane || !self.are_workers_cut_off)
    }

    pub(super) fn is_slow(&self, id: u64) -> bool {
        self.alive().any(|(member, host)| member.id == id && host.has(Defect::EtcdSlow))
    }

    /// Keeps the leader while it lives, and has none without a quorum.
    pub(super) fn elect(&mut self) {
        if self.alive().count() * 2 <= self.members.len() {
            self.leader = 0;
        } else if !self.is_alive(self.leader) {
            let oldest = self.alive().next().map(|(member, _)| member.id);
            self.leader = oldest.unwrap_or_default();
        }
    }

    pub(super) fn leader(&self) -> Result<u64, EtcdRefusal> {
        Some(self.leader).filter(|id| *id != 0).ok_or(EtcdRefusal::NoLeader)
    }

    /// An API server works through the etcd member on its own machine.
    pub(super) fn api_is_up(&self) -> bool {
        let serves = |host: &Host| host.stage == Stage::ApiServer && !host.has(Defect::ApiServerCrashes);
        self.leader().is_ok() && self.alive().any(|(_, host)| serves(host))
    }

    pub(super) fn remove_member(&mut self, id: u64) -> Result<(), EtcdRefusal> {
        self.leader()?;
        let index =
            self.members.iter().position(|member| member.id == id).ok_or(EtcdRefusal::MemberNotFound)?;
        if self.alive().filter(|(member, _)| member.id != id).count() * 2 < self.members.len() {
            return Err(EtcdRefusal::Unhealthy);
        }
        self.members.remove(index);
        self.elect();
        Ok(())
    }

    pub(super) fn move_leader(&mut self, asked: u64, target: u64) -> Result<(), EtcdRefusal> {
        if self.leader != asked {
            return Err(EtcdRefusal::NotLeader);
        }
        if !self.is_alive(target) {
            return Err(EtcdRefusal::BadTransferee);
        }
        self.leader = target;
        Ok(())
    }
}

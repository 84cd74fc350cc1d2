//! etcd's members at one moment, and how one of them can leave without costing the quorum.

use std::collections::BTreeSet;
use std::fmt;

use keelwright_engine::Wait;
use keelwright_etcd::{AlarmMember, AlarmType, Member};

use crate::reasons;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Membership {
    pub(super) members: Vec<Member>,
    pub(super) leader: u64,
    /// The members that answered and know a leader.
    pub(super) responsive: BTreeSet<u64>,
    pub(super) alarms: Vec<AlarmMember>,
}

/// One change to etcd. `via` is the node whose member is asked to make it.
#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    MoveLeader { via: String, to: Member },
    Remove { via: String, member: Member },
}

impl Membership {
    pub(super) fn named(&self, node: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == node)
    }

    /// Why the member cannot be counted on for a vote.
    pub(super) fn problem(&self, member: &Member) -> Option<String> {
        let raised =
            |alarm: &&AlarmMember| alarm.member_id == member.id && alarm.alarm != AlarmType::None as i32;
        let problem = match self.alarms.iter().find(raised).map(|alarm| AlarmType::try_from(alarm.alarm)) {
            Some(Ok(AlarmType::NoSpace)) => "has raised the alarm NOSPACE",
            Some(Ok(AlarmType::Corrupt)) => "has raised the alarm CORRUPT",
            Some(_) => "has raised an alarm",
            None if member.name.is_empty() => "has not started",
            None if member.is_learner => "is still a learner",
            None if !self.responsive.contains(&member.id) => "does not answer",
            None => return None,
        };
        Some(format!("etcd member {} {problem}", label(member)))
    }

    /// The next change towards `leaving` being gone.
    ///
    /// `rank` orders the members that could take over as leader; the highest does.
    pub(super) fn retire<R: Ord>(
        &self,
        leaving: &Member,
        rank: impl Fn(&Member) -> R,
    ) -> Result<Change, Wait> {
        // A member that never started still counts towards the quorum that is needed. A learner does not.
        let voters: Vec<_> =
            self.members.iter().filter(|member| !member.is_learner && member.id != leaving.id).collect();
        let sound: Vec<_> = voters.iter().copied().filter(|member| self.problem(member).is_none()).collect();
        let keeps_quorum = sound.len() > voters.len() / 2;
        let new_leader =
            if keeps_quorum { sound.into_iter().max_by_key(|member| rank(member)) } else { None };
        let Some(new_leader) = new_leader else {
            let problems: Vec<_> = voters.iter().filter_map(|member| self.problem(member)).collect();
            let cause =
                if problems.is_empty() { "it is the only voter".to_owned() } else { problems.join(", ") };
            let message = format!("Removing etcd member {} would cost the quorum: {cause}", label(leaving));
            return Err(Wait::new(reasons::WAITING_FOR_ETCD_QUORUM, message));
        };
        // Only the leader can hand over, and one on a host without a Node cannot be reached. The others then elect.
        Ok(if self.leader == leaving.id && self.responsive.contains(&leaving.id) {
            Change::MoveLeader { via: leaving.name.clone(), to: new_leader.clone() }
        } else {
            Change::Remove { via: new_leader.name.clone(), member: leaving.clone() }
        })
    }
}

/// A member has no name until it starts. etcdctl shows its ID in hexadecimal.
pub(super) fn label(member: &Member) -> String {
    if member.name.is_empty() { format!("{:x}", member.id) } else { member.name.clone() }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MoveLeader { to, .. } => write!(f, "move etcd's leadership to {}", label(to)),
            Self::Remove { member, .. } => write!(f, "remove etcd member {}", label(member)),
        }
    }
}

/// Whether etcd could not be read, or the Node's member did not answer.
pub(super) fn is_silent(reading: &Result<Membership, String>, node: &str) -> bool {
    reading
        .as_ref()
        .map_or(true, |etcd| etcd.named(node).is_some_and(|member| !etcd.responsive.contains(&member.id)))
}

//! Messages of the package `etcdserverpb`, with only the fields that we use. Protobuf skips the others.

use prost::{Enumeration, Message};

/// A request, which knows where it is sent and what answers it.
pub trait Call: Message + Default {
    const PATH: &'static str;
    type Response: Message + Default;
}

#[derive(Clone, PartialEq, Message)]
pub struct ResponseHeader {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    /// The member that answered.
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Member {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// Empty until the member has started. kubeadm names a member after its node.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "3")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub is_learner: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct StatusRequest {}

#[derive(Clone, PartialEq, Message)]
pub struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    pub header: Option<ResponseHeader>,
    #[prost(string, tag = "2")]
    pub version: String,
    /// Zero while the member that answered knows no leader.
    #[prost(uint64, tag = "4")]
    pub leader: u64,
    #[prost(string, repeated, tag = "8")]
    pub errors: Vec<String>,
    #[prost(bool, tag = "10")]
    pub is_learner: bool,
}

impl Call for StatusRequest {
    const PATH: &'static str = "/etcdserverpb.Maintenance/Status";
    type Response = StatusResponse;
}

#[derive(Clone, PartialEq, Message)]
pub struct MemberListRequest {
    /// Asks for the list that a quorum agrees on. etcd 3.4 ignores it.
    #[prost(bool, tag = "1")]
    pub linearizable: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct MemberListResponse {
    #[prost(message, optional, tag = "1")]
    pub header: Option<ResponseHeader>,
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<Member>,
}

impl Call for MemberListRequest {
    const PATH: &'static str = "/etcdserverpb.Cluster/MemberList";
    type Response = MemberListResponse;
}

#[derive(Clone, PartialEq, Message)]
pub struct MemberRemoveRequest {
    #[prost(uint64, tag = "1")]
    pub id: u64,
}

impl Call for MemberRemoveRequest {
    const PATH: &'static str = "/etcdserverpb.Cluster/MemberRemove";
    /// The members that remain.
    type Response = MemberListResponse;
}

/// Only the leader accepts it.
#[derive(Clone, PartialEq, Message)]
pub struct MoveLeaderRequest {
    #[prost(uint64, tag = "1")]
    pub target_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct MoveLeaderResponse {
    #[prost(message, optional, tag = "1")]
    pub header: Option<ResponseHeader>,
}

impl Call for MoveLeaderRequest {
    const PATH: &'static str = "/etcdserverpb.Maintenance/MoveLeader";
    type Response = MoveLeaderResponse;
}

/// With no field set, it lists the alarms of every member.
#[derive(Clone, PartialEq, Message)]
pub struct AlarmRequest {}

#[derive(Clone, PartialEq, Message)]
pub struct AlarmResponse {
    #[prost(message, optional, tag = "1")]
    pub header: Option<ResponseHeader>,
    #[prost(message, repeated, tag = "2")]
    pub alarms: Vec<AlarmMember>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AlarmMember {
    #[prost(uint64, tag = "1")]
    pub member_id: u64,
    #[prost(enumeration = "AlarmType", tag = "2")]
    pub alarm: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum AlarmType {
    None = 0,
    NoSpace = 1,
    Corrupt = 2,
}

impl Call for AlarmRequest {
    const PATH: &'static str = "/etcdserverpb.Maintenance/Alarm";
    type Response = AlarmResponse;
}

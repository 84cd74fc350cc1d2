//! etcd's gRPC service, as one member serves it.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use keelwright_etcd::{
    AlarmMember, AlarmRequest, AlarmResponse, AlarmType, Call, Member, MemberListRequest, MemberListResponse,
    MemberRemoveRequest, MoveLeaderRequest, MoveLeaderResponse, ResponseHeader, StatusRequest,
    StatusResponse, grpc,
};
use tokio::io::DuplexStream;
use tokio_rustls::TlsAcceptor;

use super::state::{EtcdRefusal, State};
use super::{Defect, SimulatedCluster, objects};

const MAX_REQUEST_BYTES: usize = 4096;
const SLOW_ANSWER: Duration = Duration::from_secs(30);

/// gRPC's status codes.
const INVALID_ARGUMENT: u16 = 3;
const NOT_FOUND: u16 = 5;
const FAILED_PRECONDITION: u16 = 9;
const UNIMPLEMENTED: u16 = 12;
const UNAVAILABLE: u16 = 14;

struct Failure(u16, String);

impl From<EtcdRefusal> for Failure {
    fn from(refusal: EtcdRefusal) -> Self {
        let code = match refusal {
            EtcdRefusal::NoLeader | EtcdRefusal::Unhealthy => UNAVAILABLE,
            EtcdRefusal::MemberNotFound => NOT_FOUND,
            EtcdRefusal::NotLeader | EtcdRefusal::BadTransferee => FAILED_PRECONDITION,
        };
        Self(code, refusal.to_string())
    }
}

/// Serves one connection until the client closes it.
pub(super) async fn serve(cluster: SimulatedCluster, member: u64, tls: TlsAcceptor, stream: DuplexStream) {
    let Ok(stream) = tls.accept(stream).await else { return };
    let service = service_fn(move |request: Request<Incoming>| {
        let cluster = cluster.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await.unwrap_or_default().to_bytes();
            if cluster.0.state.lock().is_slow(member) {
                tokio::time::sleep(SLOW_ANSWER).await;
            }
            let answer =
                cluster.change(|state| call(state, cluster.0.etcd_id, member, head.uri.path(), &body));
            let (body, Failure(code, message)) = match answer {
                Ok(body) => (body, Failure(0, String::new())),
                Err(failure) => (Bytes::new(), failure),
            };
            let mut trailers = HeaderMap::new();
            trailers.insert(grpc::STATUS, code.into());
            if let Ok(message) = message.try_into() {
                trailers.insert(grpc::MESSAGE, message);
            }
            let mut response = Response::new(Full::new(body).with_trailers(ready(Some(Ok(trailers)))));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(grpc::CONTENT_TYPE));
            Ok::<_, Infallible>(response)
        }
    });
    let _ = http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
}

fn call(
    state: &mut State,
    cluster_id: u64,
    member_id: u64,
    path: &str,
    body: &[u8],
) -> Result<Bytes, Failure> {
    if !state.is_alive(member_id) {
        return Err(Failure(UNAVAILABLE, "etcdserver: server stopped".into()));
    }
    let header = Some(ResponseHeader { cluster_id, member_id });
    match path {
        StatusRequest::PATH => answer(body, |StatusRequest {}| {
            let no_leader = state.leader().err().map(|refusal| refusal.to_string());
            let alarms = alarms(state).map(|alarm| format!("memberID:{} alarm:NOSPACE ", alarm.member_id));
            Ok(StatusResponse {
                header,
                version: objects::ETCD_VERSION.into(),
                leader: state.leader().unwrap_or_default(),
                errors: no_leader.into_iter().chain(alarms).collect(),
                is_learner: false,
            })
        }),
        MemberListRequest::PATH => answer(body, |MemberListRequest { linearizable }| {
            if linearizable {
                state.leader()?;
            }
            Ok(MemberListResponse { header, members: members(state) })
        }),
        MemberRemoveRequest::PATH => answer(body, |MemberRemoveRequest { id }| {
            state.remove_member(id)?;
            Ok(MemberListResponse { header, members: members(state) })
        }),
        MoveLeaderRequest::PATH => answer(body, |MoveLeaderRequest { target_id }| {
            state.move_leader(member_id, target_id)?;
            Ok(MoveLeaderResponse { header })
        }),
        AlarmRequest::PATH => answer(body, |AlarmRequest {}| {
            state.leader()?;
            Ok(AlarmResponse { header, alarms: alarms(state).collect() })
        }),
        _ => Err(Failure(UNIMPLEMENTED, "a simulated etcd holds members and no data".into())),
    }
}

fn answer<C: Call>(
    body: &[u8],
    handle: impl FnOnce(C) -> Result<C::Response, EtcdRefusal>,
) -> Result<Bytes, Failure> {
    let request = grpc::decode(body).map_err(|cause| Failure(INVALID_ARGUMENT, cause.to_string()))?;
    Ok(grpc::encode(&handle(request)?))
}

fn members(state: &State) -> Vec<Member> {
    let members = state.members.iter().map(|member| Member {
        id: member.id,
        name: member.name.clone(),
        peer_urls: vec![format!("https://{}:2380", member.address)],
        client_urls: vec![format!("https://{}:2379", member.address)],
        is_learner: false,
    });
    members.collect()
}

fn alarms(state: &State) -> impl Iterator<Item = AlarmMember> {
    let full = state.alive().filter(|(_, host)| host.has(Defect::EtcdFull));
    full.map(|(member, _)| AlarmMember { member_id: member.id, alarm: AlarmType::NoSpace.into() })
}

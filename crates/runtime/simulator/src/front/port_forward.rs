//! Port-forwarding over a WebSocket. The first byte of each message names its channel.

use futures::future::ready;
use futures::{SinkExt, StreamExt};
use http::HeaderValue;
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http_body_util::{BodyExt, Empty};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_util::io::ReaderStream;

use super::request::Request;
use super::{Response, spdy};
use crate::{Refusal, SimulatedCluster};

const PROTOCOL: &str = "v4.channel.k8s.io";
const DATA: u8 = 0;
const ERRORS: u8 = 1;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const READ_BUFFER_BYTES: usize = 4096;

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub(super) fn accept(cluster: &SimulatedCluster, request: &mut Request) -> Result<Response, Refusal> {
    let upgrade = request.head.extensions.remove::<OnUpgrade>();
    let speaks = |protocol| request.header(SEC_WEBSOCKET_PROTOCOL).contains(protocol);
    let (upgrade, protocol, port) = match (upgrade, request.parameter("ports").parse()) {
        (Some(upgrade), Ok(port)) if speaks(PROTOCOL) => (upgrade, PROTOCOL, port),
        (Some(upgrade), _) if speaks(spdy::PROTOCOL) => {
            (upgrade, spdy::PROTOCOL, SimulatedCluster::port_of(&request.key))
        }
        _ => {
            return Err(Refusal::bad_request(format!(
                "a simulated cluster forwards one port, and only with {PROTOCOL} or {}",
                spdy::PROTOCOL
            )));
        }
    };
    let pod = cluster.dial(&request.key, port)?;
    let outage = cluster.clone().outage();
    let forward = async move {
        let socket = open(upgrade).await?;
        if protocol == PROTOCOL { relay(socket, port, pod).await } else { relay_frames(socket, pod).await }
    };
    tokio::spawn(async move {
        tokio::select! {
            _ = forward => {}
            () = outage => {}
        }
    });
    http::Response::builder()
        .status(101)
        .header(CONNECTION, "Upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(protocol))
        .header(SEC_WEBSOCKET_ACCEPT, derive_accept_key(request.header(SEC_WEBSOCKET_KEY).as_bytes()))
        .body(Empty::new().boxed_unsync())
        .map_err(Refusal::internal)
}

async fn open(upgrade: OnUpgrade) -> Option<Socket> {
    let limit = Some(MAX_MESSAGE_BYTES);
    let config = WebSocketConfig::default()
        .max_message_size(limit)
        .max_frame_size(limit)
        .read_buffer_size(READ_BUFFER_BYTES);
    Some(
        WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await.ok()?), Role::Server, Some(config)).await,
    )
}

async fn relay_frames(socket: Socket, pod: DuplexStream) -> Option<()> {
    let (to_client, from_client) = socket.split();
    let from_client = from_client
        .take_while(|message| ready(message.is_ok()))
        .filter_map(|message| ready(message.ok().filter(Message::is_binary).map(Message::into_data)));
    let to_client = to_client.with(|frame: Vec<u8>| ready(Ok::<_, Error>(Message::binary(frame))));
    spdy::relay(from_client, to_client, pod).await
}

/// Ends when either side does.
async fn relay(socket: Socket, port: u16, pod: DuplexStream) -> Option<()> {
    let (mut to_client, mut from_client) = socket.split();
    let (from_pod, mut to_pod) = tokio::io::split(pod);
    let message = |channel, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    let outward = async {
        // Each channel opens by naming its port.
        for channel in [DATA, ERRORS] {
            to_client.send(message(channel, &port.to_le_bytes())).await.ok()?;
        }
        let mut chunks = ReaderStream::new(from_pod);
        while let Some(Ok(bytes)) = chunks.next().await {
            to_client.send(message(DATA, &bytes)).await.ok()?;
        }
        to_client.close().await.ok()
    };
    let inward = async {
        while let Some(Ok(message)) = from_client.next().await {
            if let Message::Binary(bytes) = message
                && let [DATA, data @ ..] = &*bytes
            {
                to_pod.write_all(data).await.ok()?;
            }
        }
        Some(())
    };
    tokio::select! {
        end = outward => end,
        end = inward => end,
    }
}

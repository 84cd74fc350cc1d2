//! Port-forwarding as Go clients do it: SPDY frames inside a WebSocket.
//!
//! A simulated pod has one port, so the streams' headers are not read. The first stream that carries data is the
//! connection to the pod, and a tunnel has no second one.

use std::io;
use std::sync::OnceLock;

use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::Mutex;
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::{ReaderStream, StreamReader};

pub(super) const PROTOCOL: &str = "SPDY/3.1+portforward.k8s.io";

const SYN_STREAM: [u8; 4] = [0x80, 3, 0, 1];
const SYN_REPLY: [u8; 4] = [0x80, 3, 0, 2];
const RST_STREAM: [u8; 4] = [0x80, 3, 0, 3];
const PING: [u8; 4] = [0x80, 3, 0, 6];
const REFUSED: [u8; 4] = [0, 0, 0, 3];
const HEAD_BYTES: usize = 8;
const MAX_FRAME_BYTES: usize = 1 << 20;

/// All of a tunnel's headers are one zlib stream, which starts with these bytes.
const ZLIB_START: &[u8] = &[0x78, 1];
/// A count of zero in an uncompressed block, and the empty block that makes a reader hand it over.
const NO_HEADERS: &[u8] = &[0, 4, 0, 0xfb, 0xff, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];

/// Ends when either side does.
pub(super) async fn relay(
    from_client: impl Stream<Item = Bytes> + Unpin,
    to_client: impl Sink<Vec<u8>> + Unpin,
    pod: DuplexStream,
) -> Option<()> {
    let (from_pod, mut to_pod) = tokio::io::split(pod);
    let (to_client, connection) = (Mutex::new(to_client), OnceLock::new());
    let send = async |start: [u8; 4], payload: &[u8]| {
        // The length's top byte is zero, and stands for the flags.
        let length = u32::try_from(payload.len()).ok()?.to_be_bytes();
        to_client.lock().await.send([&start, &length, payload].concat()).await.ok()
    };
    let outward = async {
        let mut chunks = ReaderStream::new(from_pod);
        while let Some(Ok(bytes)) = chunks.next().await {
            // Every simulated service uses TLS, so the client sends data before there is any to send back.
            send(*connection.get()?, &bytes).await?;
        }
        Some(())
    };
    let inward = async {
        let mut frames = LengthDelimitedCodec::builder()
            .length_field_offset(5)
            .length_field_length(3)
            .length_adjustment(HEAD_BYTES.cast_signed())
            .num_skip(0)
            .max_frame_length(MAX_FRAME_BYTES)
            .new_read(StreamReader::new(from_client.map(io::Result::Ok)));
        let mut zlib_start = ZLIB_START;
        while let Some(Ok(frame)) = frames.next().await {
            let (start, payload) = (*frame.first_chunk()?, frame.get(HEAD_BYTES..)?);
            match start {
                SYN_STREAM => {
                    send(SYN_REPLY, &[payload.get(..4)?, zlib_start, NO_HEADERS].concat()).await?;
                    zlib_start = &[];
                }
                PING => send(PING, payload).await?,
                [0x80..=0xff, ..] => {}
                _ if payload.is_empty() => {}
                stream if *connection.get_or_init(|| stream) == stream => {
                    to_pod.write_all(payload).await.ok()?
                }
                stream => send(RST_STREAM, &[stream, REFUSED].concat()).await?,
            }
        }
        Some(())
    };
    tokio::select! {
        end = outward => end,
        end = inward => end,
    }
}

#[cfg(test)]
mod tests {
    use futures::channel::mpsc::unbounded;
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn the_stream_that_carries_data_reaches_the_pod_however_its_frames_are_cut() {
        let open = |stream| [0x80, 3, 0, 1, 0, 0, 0, 5, 0, 0, 0, stream, 99];
        let end_of_errors = [0, 0, 0, 1, 1, 0, 0, 0];
        let sent =
            [&open(1)[..], &end_of_errors, &open(3), b"\0\0\0\x03\0\0\0\x02hi", b"\0\0\0\x05\0\0\0\x01x"];
        let pieces = sent.concat().chunks(3).map(Bytes::copy_from_slice).collect::<Vec<_>>();
        let from_client = futures::stream::iter(pieces).chain(futures::stream::pending());
        let ((to_client, answers), (near, mut pod)) = (unbounded(), tokio::io::duplex(64));
        let echo = async move {
            let greeting = pod.read_u16().await.unwrap();
            pod.write_u16(greeting).await.unwrap();
        };
        tokio::join!(relay(from_client, to_client, near), echo);

        let expected = [
            [b"\x80\x03\0\x02\0\0\0\x14\0\0\0\x01", ZLIB_START, NO_HEADERS].concat(),
            [b"\x80\x03\0\x02\0\0\0\x12\0\0\0\x03", NO_HEADERS].concat(),
            b"\x80\x03\0\x03\0\0\0\x08\0\0\0\x05\0\0\0\x03".to_vec(),
            b"\0\0\0\x03\0\0\0\x02hi".to_vec(),
        ];
        assert_eq!(answers.collect::<Vec<_>>().await, expected);
    }
}

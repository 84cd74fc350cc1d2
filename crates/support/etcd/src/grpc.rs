//! How gRPC carries one message over HTTP/2.

use bytes::Bytes;
use prost::Message;

pub const CONTENT_TYPE: &str = "application/grpc";
/// The trailer with a call's result code, where 0 is success. An answer without a body has it as a header.
pub const STATUS: &str = "grpc-status";
/// The trailer that explains a failure.
pub const MESSAGE: &str = "grpc-message";

/// The first byte of a frame whose message is not compressed.
const PLAIN: u8 = 0;

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("the body is not one uncompressed gRPC message")]
    Frame,
    #[error(transparent)]
    Message(#[from] prost::DecodeError),
}

/// The body of a request or response.
pub fn encode(message: &impl Message) -> Bytes {
    let payload = message.encode_to_vec();
    let length = u32::try_from(payload.len()).unwrap_or(u32::MAX);
    [&[PLAIN][..], &length.to_be_bytes(), &payload].concat().into()
}

pub fn decode<M: Message + Default>(body: &[u8]) -> Result<M, Malformed> {
    match body.split_first_chunk::<5>() {
        Some(([PLAIN, length @ ..], payload))
            if u32::try_from(payload.len()) == Ok(u32::from_be_bytes(*length)) =>
        {
            Ok(M::decode(payload)?)
        }
        _ => Err(Malformed::Frame),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemberRemoveRequest;

    #[test]
    fn a_message_is_framed_with_its_length() {
        let request = MemberRemoveRequest { id: 300 };
        assert_eq!(*encode(&request), [0, 0, 0, 0, 3, 0x08, 0xac, 0x02]);
        assert_eq!(decode::<MemberRemoveRequest>(&encode(&request)).unwrap(), request);
    }

    #[test]
    fn short_long_and_compressed_frames_are_refused() {
        let bodies: [&[u8]; 4] = [&[], &[0, 0, 0, 0, 2, 0x08], &[0, 0, 0, 0, 0, 0x08, 1], &[1, 0, 0, 0, 0]];
        for body in bodies {
            assert!(matches!(decode::<MemberRemoveRequest>(body), Err(Malformed::Frame)), "{body:?}");
        }
    }
}

use std::os::unix::net::UnixStream;
use std::time::Duration;

use penstock_fuzz::fuzz;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsConnector;

use crate::identity::NAME;
use crate::mesh::PURPOSE_BYTES;
use crate::tunnel::{self, FRAME_BYTES};
use crate::{Identity, Mesh};

/// Longer than a hang, so that no timeout hides one.
const PATIENCE: Duration = Duration::from_secs(600);
const FRAMES: &[u8] = b"\x05\0\0\0first\0\0\0\0\x02\0\0\0ab\x01\0\0\0c";

/// On one thread, so that all of its allocations are counted.
fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn node() -> (Mesh, TlsConnector, TcpListener) {
    let (identity, bind) = (Identity::generate().unwrap(), async || TcpListener::bind("127.0.0.1:0").await.unwrap());
    (Mesh::new(bind().await, &identity, "1", PATIENCE).unwrap(), identity.tls("1").unwrap().0, bind().await)
}

async fn pair(listener: &TcpListener) -> (TcpStream, TcpStream) {
    // A closed connection holds its port for a minute, and a long run must not use them all.
    tokio::time::sleep(Duration::from_millis(4)).await;
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    client.set_nodelay(true).unwrap();
    (client, listener.accept().await.unwrap().0)
}

async fn received(socket: UnixStream) -> Vec<u8> {
    socket.set_nonblocking(true).unwrap();
    let mut bytes = Vec::new();
    tokio::net::UnixStream::from_std(socket).unwrap().read_to_end(&mut bytes).await.unwrap();
    bytes
}

/// What the frames before the first bad one hold.
fn carried(mut frames: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some((length, rest)) = frames.split_first_chunk()
        && let length @ ..=FRAME_BYTES = u32::from_le_bytes(*length) as usize
        && let Some((frame, rest)) = rest.split_at_checked(length)
    {
        bytes.extend(frame);
        frames = rest;
    }
    bytes
}

#[test]
fn fuzz_a_handshake_without_the_key_is_refused() {
    let runtime = runtime();
    let (mesh, connector, listener) = runtime.block_on(node());
    let hello = runtime.block_on(async {
        let ((near, mut far), mut hello) = (duplex(1 << 16), Vec::with_capacity(1 << 16));
        let listen = async {
            far.read_buf(&mut hello).await.unwrap();
            drop(far);
        };
        _ = tokio::join!(connector.connect(NAME.try_into().unwrap(), near), listen);
        hello
    });
    fuzz(40, &[hello], |input| {
        runtime.block_on(async {
            let ((mut client, server), mut answer) = (pair(&listener).await, Vec::new());
            let call = async {
                _ = client.write_all(input).await;
                _ = client.shutdown().await;
                _ = client.read_to_end(&mut answer).await;
            };
            assert!(tokio::join!(call, mesh.greet::<Value>(server)).1.is_err());
            const HANDSHAKE: u8 = 22;
            answer.first() == Some(&HANDSHAKE)
        })
    });
}

#[test]
fn fuzz_a_purpose_and_its_frames_arrive_as_sent() {
    let runtime = runtime();
    let (mesh, connector, listener) = runtime.block_on(node());
    let longest = format!("\"{}\"\n", "x".repeat(PURPOSE_BYTES as usize - 3));
    let samples = ["{\"Job\":[\"é\",1]}\n", &longest].map(|purpose| [purpose.as_bytes(), FRAMES].concat());
    fuzz(40, &samples, |input| {
        let heard = runtime.block_on(async {
            let (client, server) = pair(&listener).await;
            let call = async {
                let mut connection = connector.connect(NAME.try_into().unwrap(), client).await.unwrap();
                _ = connection.write_all(input).await;
                _ = connection.shutdown().await;
                _ = connection.read_to_end(&mut Vec::new()).await;
            };
            let hear = async {
                let (purpose, socket) = mesh.greet::<Value>(server).await.ok()?;
                Some((purpose, received(socket).await))
            };
            tokio::join!(call, hear).1
        });
        let end = input.iter().position(|byte| *byte == b'\n').map_or(input.len(), |at| at + 1);
        let (line, frames) = input.split_at(end.min(PURPOSE_BYTES as usize));
        assert_eq!(heard, serde_json::from_slice(line).ok().map(|purpose| (purpose, carried(frames))));
        heard.is_some()
    });
}

#[test]
fn fuzz_a_tunnel_carries_whole_frames_only() {
    let runtime = runtime();
    fuzz(500, &[FRAMES], |input| {
        let bytes = runtime.block_on(async {
            let (mut near, far) = duplex(input.len() + 1);
            near.write_all(input).await.unwrap();
            near.shutdown().await.unwrap();
            received(tunnel::open(far, PATIENCE).unwrap()).await
        });
        assert_eq!(bytes, carried(input));
        !bytes.is_empty()
    });
}

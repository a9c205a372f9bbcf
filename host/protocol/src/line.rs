//! The socket between a server and one of its processes. A frame is a line of JSON, and then any bytes.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

const FRAME_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Mouth(UnboundedSender<Bytes>);

pub struct Ear(FramedRead<OwnedReadHalf, LengthDelimitedCodec>);

const SOCKETS_AT_ONCE: usize = 200;
const SOCKETS_SPACE: usize = rustix::cmsg_space!(ScmRights(SOCKETS_AT_ONCE));

/// Comes before the line is opened. Each byte brings some sockets, until one brings none.
pub fn give_sockets(line: &UnixStream, sockets: &[UnixStream]) -> Result<()> {
    let sockets: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
    for some in sockets.chunks(SOCKETS_AT_ONCE).chain([&[][..]]) {
        let mut space = [MaybeUninit::uninit(); SOCKETS_SPACE];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(some));
        sendmsg(line, &[IoSlice::new(&[0])], &mut rights, SendFlags::NOSIGNAL)?;
    }
    Ok(())
}

pub fn take_sockets(line: &UnixStream) -> Result<Vec<UnixStream>> {
    let mut sockets = Vec::new();
    loop {
        let mut space = [MaybeUninit::uninit(); SOCKETS_SPACE];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        recvmsg(line, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::CMSG_CLOEXEC)?;
        let Some(RecvAncillaryMessage::ScmRights(some)) = rights.drain().next() else { return Ok(sockets) };
        sockets.extend(some.map(UnixStream::from));
    }
}

/// Needs a runtime. Once all `Mouth`s are gone and what they said is written, the other side hears the end.
pub fn open(socket: UnixStream) -> Result<(Mouth, Ear)> {
    socket.set_nonblocking(true)?;
    let (read, write) = tokio::net::UnixStream::from_std(socket)?.into_split();
    let codec = *LengthDelimitedCodec::builder().max_frame_length(FRAME_BYTES);
    let ((mouth, mut frames), mut write) = (unbounded_channel(), codec.new_write(write));
    tokio::spawn(
        async move { write.send_all(&mut futures_util::stream::poll_fn(|cx| frames.poll_recv(cx)).map(Ok)).await },
    );
    Ok((Mouth(mouth), Ear(codec.new_read(read))))
}

impl Mouth {
    pub fn say(&self, message: &impl Serialize) {
        self.say_with(message, &[]);
    }

    /// The other side may have gone, which its `Ear` will tell.
    pub fn say_with(&self, message: &impl Serialize, bytes: &[u8]) {
        if let Ok(json) = serde_json::to_vec(message) {
            _ = self.0.send([&json, &b"\n"[..], bytes].concat().into());
        }
    }
}

impl Ear {
    /// None once the other side has gone.
    pub async fn hear<T: DeserializeOwned>(&mut self) -> Result<Option<(T, Bytes)>> {
        let Some(Ok(mut frame)) = self.0.next().await else { return Ok(None) };
        let json = frame.split_to(frame.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        Ok(Some((serde_json::from_slice(&json)?, frame.freeze())))
    }
}

//! Carries a local socket's bytes over a connection, in frames that begin with their length. An empty one is a heartbeat.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

const HEARTBEAT: Duration = Duration::from_millis(250);
pub const FRAME_BYTES: usize = 256 << 10;

/// Returns the end to use, which blocks.
pub fn open(connection: impl AsyncRead + AsyncWrite + Send + 'static, patience: Duration) -> io::Result<UnixStream> {
    let (own, users) = UnixStream::pair()?;
    own.set_nonblocking(true)?;
    let ((from_user, to_user), (from_node, to_node)) =
        (tokio::net::UnixStream::from_std(own)?.into_split(), tokio::io::split(connection));
    tokio::spawn(async move {
        let sending = tokio::spawn(send(from_user, to_node));
        _ = receive(from_node, to_user, patience).await;
        sending.abort();
    });
    Ok(users)
}

async fn send(mut user: impl AsyncRead + Unpin, mut node: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut frame = Vec::with_capacity(4 + FRAME_BYTES);
    frame.resize(4, 0);
    while let Ok(Ok(1..)) | Err(_) = timeout(HEARTBEAT, user.read_buf(&mut frame)).await {
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_le_bytes());
        node.write_all(&frame).await?;
        node.flush().await?;
        frame.truncate(4);
    }
    node.shutdown().await
}

/// It reads on after its user has gone, since to close with bytes unread would discard those still being sent.
async fn receive(
    mut node: impl AsyncRead + Unpin,
    mut user: impl AsyncWrite + Unpin,
    patience: Duration,
) -> io::Result<()> {
    let mut frame = Vec::new();
    loop {
        let length = timeout(patience, node.read_u32_le()).await?? as usize;
        frame.resize(frame.len().max(length.min(FRAME_BYTES)), 0);
        let frame = frame.get_mut(..length).ok_or(io::ErrorKind::InvalidData)?;
        timeout(patience, node.read_exact(frame)).await??;
        _ = user.write_all(frame).await;
    }
}

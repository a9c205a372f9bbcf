//! Makes and takes connections. Each begins with what it is for, as a line of JSON.

use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::identity::{Identity, NAME};
use crate::tunnel::{self, FRAME_BYTES};

pub(crate) const PURPOSE_BYTES: u64 = 4096;

pub struct Mesh {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
    listener: TcpListener,
    /// For a connection to be made, and then for each sign of life.
    patience: Duration,
}

/// TLS would otherwise read a few kilobytes at a time.
fn buffered(socket: TcpStream) -> Result<BufReader<TcpStream>> {
    socket.set_nodelay(true)?;
    Ok(BufReader::with_capacity(FRAME_BYTES, socket))
}

impl Mesh {
    pub fn new(listener: TcpListener, identity: &Identity, protocol: &str, patience: Duration) -> Result<Mesh> {
        let (connector, acceptor) = identity.tls(protocol)?;
        Ok(Mesh { connector, acceptor, listener, patience })
    }

    /// Connections leave from the address that it listens on, so that a firewall can know them.
    async fn dial(&self, address: &str) -> Result<TcpStream> {
        let own = self.listener.local_addr()?.ip();
        let other = lookup_host(address).await?.find(|it| it.is_ipv4() == own.is_ipv4());
        let socket = if own.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.bind(SocketAddr::new(own, 0))?;
        Ok(socket.connect(other.context("it has no address of this node's kind")?).await?)
    }

    pub async fn call(&self, address: &str, purpose: &impl Serialize) -> Result<UnixStream> {
        let call = async {
            let mut connection = self.connector.connect(NAME.try_into()?, buffered(self.dial(address).await?)?).await?;
            connection.get_mut().1.set_buffer_limit(None);
            connection.write_all((serde_json::to_string(purpose)? + "\n").as_bytes()).await?;
            connection.flush().await?;
            anyhow::Ok(tunnel::open(connection, self.patience)?)
        };
        timeout(self.patience, call).await.context("it does not answer").flatten()
    }

    pub(crate) async fn greet<P: DeserializeOwned>(&self, socket: TcpStream) -> Result<(P, UnixStream)> {
        let (mut connection, mut purpose) = (self.acceptor.accept(buffered(socket)?).await?, Vec::new());
        connection.get_mut().1.set_buffer_limit(None);
        (&mut connection).take(PURPOSE_BYTES).read_until(b'\n', &mut purpose).await?;
        Ok((serde_json::from_slice(&purpose)?, tunnel::open(connection, self.patience)?))
    }

    /// Whoever is not a node of the cluster is dropped without a word.
    pub async fn serve<P: DeserializeOwned + Send>(
        self: Arc<Self>,
        take: impl Fn(P, UnixStream) + Clone + Send + 'static,
    ) {
        loop {
            let Ok((socket, _)) = self.listener.accept().await else {
                // The process may be out of descriptors.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (mesh, take) = (self.clone(), take.clone());
            tokio::spawn(async move {
                if let Ok(Ok((purpose, socket))) = timeout(mesh.patience, mesh.greet(socket)).await {
                    take(purpose, socket);
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use tokio::sync::mpsc::unbounded_channel;
    use tokio::task::spawn_blocking;

    use super::*;

    async fn node(identity: &Identity, protocol: &str) -> (Arc<Mesh>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        (Arc::new(Mesh::new(listener, identity, protocol, Duration::from_secs(60)).unwrap()), address)
    }

    #[tokio::test]
    async fn only_a_node_of_the_same_cluster_and_protocol_is_heard() {
        let (ours, theirs) = (Identity::generate().unwrap(), Identity::generate().unwrap());
        let ((server, address), (calls, mut taken)) = (node(&ours, "1").await, unbounded_channel());
        tokio::spawn(server.serve(move |purpose: String, socket| calls.send((purpose, socket)).unwrap()));
        assert!(node(&theirs, "1").await.0.call(&address, &"stranger").await.is_err());
        assert!(node(&ours, "2").await.0.call(&address, &"other protocol").await.is_err());

        let mut socket = node(&ours, "1").await.0.call(&address, &"friend").await.unwrap();
        let (purpose, mut other) = taken.recv().await.unwrap();
        let sent: Vec<_> = (0..3_000_000).map(|n: u32| (n % 251) as u8).collect();
        let copy = sent.clone();
        spawn_blocking(move || socket.write_all(&copy).unwrap());
        let received = spawn_blocking(move || {
            let mut all = Vec::new();
            other.read_to_end(&mut all).map(|_| all).unwrap()
        });
        assert!(purpose == "friend" && received.await.unwrap() == sent);
    }
}

//! Opens the log as a replica does.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Error, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, ClientIdentity, Conn, DriverError, Opts, OptsBuilder, SslOpts};
use penstock_core::recovery::{Passing, Unreachable};
use url::Url;

use crate::{LogIsGone, Position};

/// The server says this often that it has nothing new.
const HEARTBEAT: Duration = Duration::from_millis(200);

pub(crate) fn plain(error: mysql_async::Error) -> Error {
    const CANNOT_SEND_LOG: u16 = 1236;
    match error {
        mysql_async::Error::Server(error) if error.code == CANNOT_SEND_LOG => LogIsGone(error.message).into(),
        mysql_async::Error::Server(error) if ["28000", "42000"].contains(&&*error.state) => {
            Passing(error.message).into()
        }
        other => Unreachable(format!("cannot read the binary log: {other}")).into(),
    }
}

/// The URL's settings are spelled as sqlx spells them.
async fn connect(url: &Url) -> mysql_async::Result<Conn> {
    let setting =
        |name: &str| url.query_pairs().find(|(key, _)| key.replace('-', "") == name).map(|(_, it)| it.into_owned());
    let file = |name| setting(name).map(|path| PathBuf::from(path).into());
    let mut bare = url.clone();
    bare.set_query(None);
    let options = OptsBuilder::from_opts(Opts::from_url(bare.as_str())?).prefer_socket(false).socket(setting("socket"));
    let options = options.max_allowed_packet(Some(1 << 30));
    let mode = setting("sslmode").map_or("preferred".to_owned(), |mode| mode.to_lowercase());
    let tls = SslOpts::default()
        .with_danger_accept_invalid_certs(!mode.starts_with("verify"))
        .with_danger_skip_domain_validation(mode != "verify_identity")
        .with_root_certs(file("sslca").into_iter().collect())
        .with_client_identity(file("sslcert").zip(file("sslkey")).map(|(cert, key)| ClientIdentity::new(cert, key)));
    match Conn::new(options.clone().ssl_opts((mode != "disabled").then_some(tls))).await {
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if mode == "preferred" => {
            Conn::new(options).await
        }
        connected => connected,
    }
}

pub(crate) async fn open(url: &Url, from: &Position) -> Result<BinlogStream> {
    let mut connection = connect(url).await.map_err(plain)?;
    let period = HEARTBEAT.as_nanos();
    // A job that is held back reads nothing for a while, and the server must wait for it.
    let settings = format!(
        "SET @master_heartbeat_period = {period}, @source_heartbeat_period = {period}, @mariadb_slave_capability = 4, \
         net_write_timeout = 86400"
    );
    connection.query_drop(settings).await.map_err(plain)?;
    let request = BinlogStreamRequest::new(fastrand::u32(1 << 24..)).with_filename(from.file.as_bytes());
    connection.get_binlog_stream(request.with_pos(from.offset)).await.map_err(plain)
}

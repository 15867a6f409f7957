//! `gpt2-server health`, for an image that has no other HTTP client.

use std::time::Duration;

use super::status::Error;
use crate::settings::{Config, LoadedConfig, flags};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(args = flags(&["host", "port", "config"]))]
pub struct Health {
    #[command(flatten)]
    settings: LoadedConfig,
}

impl Health {
    pub fn run(self) -> Result<(), Error> {
        let Config { host, port, .. } = &self.settings.config;
        let host = match host.trim_matches(['[', ']']) {
            "0.0.0.0" => "127.0.0.1",
            "::" => "[::1]",
            ipv6 if ipv6.contains(':') => &format!("[{ipv6}]"),
            host => host,
        };
        // A server on loopback may refuse any other name.
        let request = ureq::get(format!("http://{host}:{port}/health")).header("host", "localhost");
        let request = request.config().proxy(None).max_redirects(0).http_status_as_error(false);
        match request.timeout_global(Some(TIMEOUT)).build().call().map(|reply| reply.status().as_u16()) {
            Ok(200) => Ok(()),
            Ok(status) => Err(format!("not ready: /health answers {status}").into()),
            Err(error) => Err(format!("no answer from {host} port {port}: {error}").into()),
        }
    }
}

//! `gpt2-server health`, for an image that has no other HTTP client.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;

use super::Error;
use super::flags::Address;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Health {
    #[command(flatten)]
    address: Address,

    /// A TOML file of settings
    #[arg(long, env = "GPT2_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Health {
    pub fn run(self) -> Result<(), Error> {
        let Address { host, port } = &self.address;
        let host = match host.trim_matches(['[', ']']) {
            "0.0.0.0" => "127.0.0.1",
            "::" => "::1",
            host => host,
        };
        let status = status(host, *port).map_err(|error| format!("no answer from {host} port {port}: {error}"))?;
        if status == "200" { Ok(()) } else { Err(format!("not ready: /health answers {status}").into()) }
    }
}

fn status(host: &str, port: u16) -> std::io::Result<String> {
    let mut stream = TcpStream::connect((host, port))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
    let mut reply = String::new();
    stream.take(4096).read_to_string(&mut reply)?;
    Ok(reply.split(' ').nth(1).unwrap_or("nothing").escape_debug().to_string())
}

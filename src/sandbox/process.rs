//! The server's end of the pipes to one sandbox process.

use std::io;
use std::process::{ExitStatus, Stdio};

use bytemuck::Zeroable;
use bytes::Buf;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};

use super::protocol::{ARGUMENT, CallHeader, READY, ReplyHeader};

/// A unit test binary lacks this program's `main`, so an ignored test acts as the sandbox.
const ARGUMENTS: &[&str] =
    if cfg!(test) { &["--exact", "sandbox::tests::as_the_sandbox", "--ignored"] } else { &[ARGUMENT] };

/// On Windows, tokio copies each read and write of a pipe into a buffer that it keeps, so they are kept this small.
const PIECE_BYTES: usize = 32 * 1024;

pub struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// The ids of the encoders whose vocabularies it has been sent.
    pub vocabularies: Vec<u32>,
}

impl Process {
    pub async fn start() -> io::Result<Self> {
        let mut command = tokio::process::Command::from(platform::run_self()?);
        // A backtrace would take memory, and become part of an error's text.
        command.args(ARGUMENTS).env("RUST_BACKTRACE", "0").env("RUST_LIB_BACKTRACE", "0").kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let (mut output, mut greeting) = (BufReader::new(output), Vec::new());
        output.read_until(READY, &mut greeting).await?;
        if greeting.last() != Some(&READY) {
            return Err(io::Error::other(format!("it did not start ({})", child.wait().await?)));
        }
        Ok(Self { child, input, output, vocabularies: Vec::new() })
    }

    pub async fn send_call(&mut self, payload: &[u8], allowance: usize) -> io::Result<()> {
        self.send(bytemuck::bytes_of(&CallHeader { length: payload.len(), allowance }), payload).await
    }

    pub async fn send_ids(&mut self, ids: &[u32]) -> io::Result<()> {
        self.send(bytemuck::bytes_of(&ids.len()), bytemuck::cast_slice(ids)).await
    }

    async fn send(&mut self, header: &[u8], payload: &[u8]) -> io::Result<()> {
        let mut message = Buf::chain(header, payload);
        while message.has_remaining() {
            self.input.write_all_buf(&mut Buf::take(&mut message, PIECE_BYTES)).await?;
        }
        self.input.flush().await
    }

    pub async fn read_header(&mut self) -> io::Result<ReplyHeader> {
        let mut header = ReplyHeader::zeroed();
        self.output.read_exact(bytemuck::bytes_of_mut(&mut header)).await?;
        Ok(header)
    }

    pub async fn read_payload(&mut self, header: ReplyHeader) -> io::Result<Vec<u8>> {
        let mut payload = vec![0; header.length];
        for piece in payload.chunks_mut(PIECE_BYTES) {
            self.output.read_exact(piece).await?;
        }
        Ok(payload)
    }

    pub async fn skip_payload(&mut self, header: ReplyHeader) -> io::Result<()> {
        tokio::io::copy_buf(&mut (&mut self.output).take(header.length as u64), &mut tokio::io::sink()).await.map(drop)
    }

    /// Kills the process and waits until its memory is free. A process that was already exiting keeps its own status.
    pub async fn stop(mut self) -> io::Result<ExitStatus> {
        let _ = self.child.start_kill();
        self.child.wait().await
    }
}

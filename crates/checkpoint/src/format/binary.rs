//! Reads little-endian fields without trusting any length.

use std::io::Read;

use super::error::{ParseError, Parsed, damaged};

pub struct Fields<R> {
    input: R,
    position: u64,
    limit: u64,
}

impl<R: Read> Fields<R> {
    pub fn new(input: R, limit: u64) -> Self {
        Self { input, position: 0, limit }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    fn advance(&mut self, bytes: u64) -> Parsed<()> {
        self.position = self.position.saturating_add(bytes);
        if self.position > self.limit {
            return Err(damaged(format!("a field of {bytes} bytes takes its header past the {} allowed", self.limit)));
        }
        Ok(())
    }

    pub fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let mut bytes = [0; N];
        self.advance(N as u64)?;
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn unsigned<const N: usize>(&mut self) -> Parsed<u64> {
        Ok(self.array::<N>()?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Reads `length` bytes, allocating only for those that the input really has.
    pub fn bytes(&mut self, length: u64) -> Parsed<Vec<u8>> {
        self.advance(length)?;
        let mut bytes = Vec::new();
        (&mut self.input).take(length).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(ParseError::CutOff) }
    }

    /// Reads bytes that are prefixed by an `N`-byte length.
    pub fn counted<const N: usize>(&mut self) -> Parsed<Vec<u8>> {
        let length = self.unsigned::<N>()?;
        self.bytes(length)
    }

    pub fn text<const N: usize>(&mut self) -> Parsed<String> {
        Ok(String::from_utf8_lossy(&self.counted::<N>()?).into_owned())
    }
}

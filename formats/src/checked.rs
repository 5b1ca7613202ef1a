//! Checks a tensor's bytes as they are read.

use std::io::{self, Read, Take};

use wengert_ir::Error;
use wengert_ir::error::io;

use crate::file::malformed;

/// Reads the bytes of one tensor, and fails at the last of them unless they have the checksum.
pub(crate) struct Checked<R> {
    input: Take<R>,
    so_far: u32,
    checksum: Option<u32>,
}

impl<R: Read> Checked<R> {
    pub fn new(input: R, len: u64, checksum: Option<u32>) -> Self {
        Self { input: input.take(len), so_far: 0, checksum }
    }
}

impl Checked<()> {
    /// What a failed read stands for.
    pub fn error(error: io::Error) -> Error {
        error.downcast().unwrap_or_else(io)
    }
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(buffer)?;
        self.so_far = crc32c::crc32c_append(self.so_far, &buffer[..len]);
        let fault = match self.input.limit() {
            0 if self.checksum.is_some_and(|checksum| checksum != self.so_far) => {
                "corrupted: it fails its checksum"
            }
            1.. if len == 0 && !buffer.is_empty() => "truncated",
            _ => return Ok(len),
        };
        Err(io::Error::other(malformed(format!("the tensor is {fault}"))))
    }
}

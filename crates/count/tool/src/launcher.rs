//! The connection to `unspool count`.

use alloc::ffi::CString;
use core::ffi::CStr;

use unspool_count_protocol::{Reply, Request, Settings, decode, encode};

use crate::valgrind::Socket;

/// A process that outlives the launcher, or cannot reach it, runs on with nobody to report to.
pub struct Launcher {
    path: CString,
    socket: Option<Socket>,
}

impl Launcher {
    pub fn new(path: &CStr) -> Self {
        Self { path: path.into(), socket: None }
    }

    /// Opens a connection of this process's own, and says `hello` on it.
    pub fn connect(&mut self, hello: &Request) -> Option<Settings> {
        self.socket = Socket::connect(&self.path);
        match self.ask(hello)? {
            Reply::Settings(settings) => Some(settings),
            _ => None,
        }
    }

    pub fn ask(&mut self, request: &Request) -> Option<Reply> {
        let socket = self.socket.take()?;
        socket.send(&encode(request))?;
        let reply = decode(|buffer| socket.receive(buffer))?;
        self.socket = Some(socket);
        Some(reply)
    }
}

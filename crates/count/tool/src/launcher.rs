//! The connection to `unspool count`.

use alloc::ffi::CString;
use core::ffi::CStr;

use unspool_count_protocol::{Reply, Request, Settings, decode, encode};

use crate::valgrind::Socket;

/// A process that outlives the launcher, or cannot reach it, runs on with nobody to report to.
pub struct Launcher {
    path: CString,
    socket: Option<Socket>,
    /// See [`Settings::status_if_unheard`].
    pub status_if_unheard: Option<u8>,
}

impl Launcher {
    pub fn new(path: &CStr) -> Self {
        Self { path: path.into(), socket: None, status_if_unheard: None }
    }

    /// Opens a connection of this process's own, and says `hello` on it.
    pub fn connect(&mut self, hello: &Request) -> Option<Settings> {
        (self.socket, self.status_if_unheard) = (Socket::connect(&self.path), None);
        let Reply::Settings(settings) = self.ask(hello)? else { return None };
        self.status_if_unheard = settings.status_if_unheard;
        Some(settings)
    }

    pub fn ask(&mut self, request: &Request) -> Option<Reply> {
        let socket = self.socket.take()?;
        socket.send(&encode(request))?;
        let reply = decode(|buffer| socket.receive(buffer))?;
        self.socket = Some(socket);
        Some(reply)
    }
}

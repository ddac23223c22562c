//! A bare HTTP/1.1 client, which takes as little as it can of the cores that it shares with the server.

use std::{
    io::{self, BufRead, BufReader, IoSlice, Read, Write},
    net::TcpStream,
    time::Duration,
};

use serde_json::Value;

use crate::servers::TOKEN;

pub const FORM: &str = "Content-Type: multipart/form-data; boundary=a7c0e35b19d24f68a7c0e35b19d24f68\r\n";
const DELIMITER: &str = "--a7c0e35b19d24f68a7c0e35b19d24f68";

pub struct Connection {
    socket: BufReader<TcpStream>,
    common_headers: String,
}

impl Connection {
    pub fn new(address: &str, with_token: bool) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
        let token = if with_token { format!("Authorization: Bearer {TOKEN}\r\n") } else { String::new() };
        Self {
            socket: BufReader::with_capacity(256 << 10, socket),
            common_headers: format!("Host: {address}\r\n{token}"),
        }
    }

    /// The body is the pieces one after another. The answer's body is dropped, and its length returned.
    pub fn send(&mut self, request: &str, headers: &str, body: &[&[u8]]) -> u64 {
        self.exchange(request, headers, body, &mut io::sink())
    }

    pub fn get(&mut self, path: &str) -> u64 {
        self.send(&format!("GET {path}"), "", &[])
    }

    pub fn json(&mut self, request: &str, body: &str) -> Value {
        serde_json::from_slice(&self.bytes(request, body)).unwrap()
    }

    /// Yields each page of a list whose path has a query.
    pub fn pages(&mut self, path: &str) -> impl Iterator<Item = Value> {
        let mut cursor = Some(String::new());
        std::iter::from_fn(move || {
            let page = self.json(&format!("GET {path}&cursor={}", cursor.take()?), "");
            cursor = page["next_cursor"].as_str().map(String::from);
            Some(page)
        })
    }

    pub fn bytes(&mut self, request: &str, body: &str) -> Vec<u8> {
        let mut answer = Vec::new();
        self.exchange(request, "Accept: application/json\r\n", &[body.as_bytes()], &mut answer);
        answer
    }

    fn exchange(&mut self, request: &str, headers: &str, body: &[&[u8]], answer: &mut impl Write) -> u64 {
        let length: usize = body.iter().map(|piece| piece.len()).sum();
        let head = format!("{request} HTTP/1.1\r\n{}{headers}Content-Length: {length}\r\n\r\n", self.common_headers);
        let mut pieces: Vec<IoSlice> = [head.as_bytes()].iter().chain(body).map(|piece| IoSlice::new(piece)).collect();
        let mut unsent = &mut pieces[..];
        while !unsent.is_empty() {
            let sent = self.socket.get_ref().write_vectored(unsent).unwrap();
            IoSlice::advance_slices(&mut unsent, sent);
        }
        let status = self.line();
        let mut length = 0;
        let mut is_chunked = false;
        assert!(
            status.starts_with("http/1.1 2"),
            "{request}: {status}\n{}",
            String::from_utf8_lossy(self.socket.buffer())
        );
        while let Some((name, value)) = self.line().split_once(": ") {
            is_chunked |= name == "transfer-encoding";
            length += if name == "content-length" { value.parse().unwrap() } else { 0 };
        }
        self.copy(length, answer);
        while is_chunked {
            let size = u64::from_str_radix(&self.line(), 16).unwrap();
            self.copy(size, answer);
            self.line();
            length += size;
            is_chunked = size > 0;
        }
        length
    }

    fn copy(&mut self, length: u64, answer: &mut impl Write) {
        assert_eq!(io::copy(&mut (&mut self.socket).take(length), answer).unwrap(), length);
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.socket.read_line(&mut line).unwrap();
        line.trim_end().to_ascii_lowercase()
    }
}

/// Files with distinct, incompressible content, in name order.
pub struct Batch(pub Vec<(String, Vec<u8>)>);

pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::fill(&mut bytes);
    bytes
}

impl Batch {
    pub fn new(count: usize, size: usize) -> Self {
        Self((0..count).map(|page| (format!("page-{page:05}.bin"), noise(size))).collect())
    }

    pub fn form(&self) -> Vec<u8> {
        let mut form = Vec::new();
        for (name, content) in &self.0 {
            write!(form, "{DELIMITER}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n")
                .unwrap();
            form.extend([content, &b"\r\n"[..]].concat());
        }
        [form, format!("{DELIMITER}--\r\n").into()].concat()
    }

    pub fn tar(&self, folder: &str) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for (name, content) in &self.0 {
            let mut header = tar::Header::new_ustar();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            tar.append_data(&mut header, format!("{folder}{name}"), &content[..]).unwrap();
        }
        tar.into_inner().unwrap()
    }

    pub fn write_to(&self, folder: &std::path::Path) {
        std::fs::create_dir_all(folder).unwrap();
        self.0.iter().for_each(|(name, content)| std::fs::write(folder.join(name), content).unwrap());
    }
}

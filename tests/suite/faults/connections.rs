//! More connections than the server has descriptors for.

use std::{
    fs,
    io::{Read, Write},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::scale;
use crate::support::*;

#[test]
#[cfg(target_os = "linux")]
fn a_thousand_stalled_and_vanishing_clients_get_clear_refusals_and_leak_nothing() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let folder = temp_dir();
    let server = Process::serve_under("ulimit -n 1024; exec", &folder, "--stall-seconds 4 --log warn");
    server.store("a", &pages(0, 200, 100_000));
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", server.child.id())).unwrap().count();
    let at_rest = descriptors();
    let start = noise(0, 100_000);
    let mut refusals = 0;
    for _ in 0..scale().min(5) + 1 {
        let open = |n: usize| match n % 3 {
            0 => server.open("GET", "batches/a/archive", ""),
            _ => {
                let mut socket = server.open("PUT", &format!("batches/b/files/{n}"), "Content-Length: 9000000\r\n");
                (drop(socket.write_all(&start[..n % 3 / 2 * start.len()])), socket).1
            }
        };
        let mut sockets: Vec<_> = (0..1000).map(open).collect();
        // Half of them vanish. Each of the rest is served, timed out or refused, in words.
        for mut socket in sockets.drain(..).step_by(2).collect::<Vec<_>>() {
            let mut status = [0; 12];
            socket.read_exact(&mut status).unwrap();
            assert!([b"200", b"408", b"503"].iter().any(|code| status.ends_with(*code)), "{}", status.escape_ascii());
            refusals += usize::from(status.ends_with(b"503"));
        }
        eventually("every descriptor is back", || descriptors() <= at_rest + 2);
        assert!(server.contents("a") == Some(pages(0, 200, 100_000)) && server.contents("b").is_none());
    }
    assert!(refusals > 0 && server.peak_mib() < 400, "{refusals} refusals, {} MiB", server.peak_mib());
    assert_eq!((paths_in(folder.path().join("spool")).len(), server.stop()), (0, String::new()));
}

//! The feed, hooks and annotations.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use itertools::Itertools;

use super::{SHAPES, upload::post};
use crate::{
    client::{Batch, FORM, noise},
    load::{Measured, in_turns, once},
    report::{Figure, Target, alone, figure, ratio},
    servers::{BATCHES, Server, Services, TOKEN},
};

const CLAIMS: &str = "/v1/collections/claims";

/// Returns the 99th percentile of the time from a commit's answer to a waiting reader's.
fn delay(writer: &Server, reader: &Server, commits: usize) -> Figure {
    let mut writing = writer.connect();
    let mut reading = reader.connect();
    let mut delays = (0..commits)
        .map(|_| {
            let after = reading.json(&format!("GET {CLAIMS}/changes?after=now"), "")["last_seq"].clone();
            thread::scope(|scope| {
                let waiting = scope.spawn(|| {
                    assert_eq!(
                        reading.json(&format!("GET {CLAIMS}/changes?after={after}&wait=30"), "")["items"][0]["action"],
                        "write"
                    );
                    Instant::now()
                });
                thread::sleep(Duration::from_millis(fastrand::u64(5..50)));
                writing.send(&format!("PUT {BATCHES}/{}/files/f", fastrand::u64(..)), "", &[b"x"]);
                let answered = Instant::now();
                waiting.join().unwrap().saturating_duration_since(answered)
            })
        })
        .collect_vec();
    delays.sort_unstable();
    figure(delays[commits * 99 / 100].as_secs_f64() * 1e3, "ms")
}

fn catching_up(server: &Server) -> Measured {
    let mut connection = server.connect();
    let mut after = 0;
    let mut changes = 0;
    let took = once(|| {
        loop {
            let page = connection.json(&format!("GET {CLAIMS}/changes?limit=1000&after={after}"), "");
            let count @ 1.. = page["items"].as_array().unwrap().len() else { break };
            changes += count;
            after = page["last_seq"].as_u64().unwrap();
        }
    });
    Measured { per_second: took.per_second * changes as f64, ..took }
}

pub fn feed() {
    let services = Services::start();
    let [ours, first, second] = [Server::batchvault(), services.batchvault(), services.batchvault()];
    for (place, server) in [("embedded", &ours), ("on PostgreSQL", &first)] {
        server.store(100_000, &Batch::new(1, 0).form(), |number| number.to_string());
        let [read] = in_turns([&|| catching_up(server)]);
        alone(
            &format!("Catch up on 100,000 changes, {place}"),
            &figure(read.per_second, "/s"),
            Target::AtLeast(50_000.0),
        );
    }
    alone("From a commit to a waiting reader, p99", &delay(&ours, &ours, 500), Target::AtMost(50.0));
    alone("The same across two servers", &delay(&first, &second, 200), Target::AtMost(500.0));

    ours.connect().json("PUT /v1/collections/quiet", "{}");
    let wait = |_| {
        let mut socket = TcpStream::connect(&ours.address).unwrap();
        let path = "/v1/collections/quiet/changes?after=now&wait=30";
        write!(socket, "GET {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {TOKEN}\r\n\r\n").unwrap();
        socket
    };
    let readers = (0..1000).map(wait).collect_vec();
    thread::sleep(Duration::from_secs(2));
    let before = ours.cpu_seconds();
    thread::sleep(Duration::from_secs(10));
    alone("1,000 waiting readers", &figure((ours.cpu_seconds() - before) * 10.0, "% of a core"), Target::None);
    for reader in readers {
        reader.set_nonblocking(true).unwrap();
        assert!(reader.peek(&mut [0]).is_err(), "a reader has stopped waiting");
    }
}

/// Starts a receiver that answers every request at once, and returns its address and its count of them.
fn receiver() -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let received = Arc::new(AtomicUsize::new(0));
    let count = received.clone();
    let converse = move |socket: TcpStream| -> Option<()> {
        let mut socket = BufReader::new(socket);
        loop {
            let head = socket.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect_vec();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "))?.parse().ok()?;
            socket.read_exact(&mut vec![0; length]).ok()?;
            count.fetch_add(1, Ordering::Relaxed);
            socket.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").ok()?;
        }
    };
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let converse = converse.clone();
            thread::spawn(move || converse(socket));
        }
    });
    (address, received)
}

fn with_hooks(tables: &[&str]) -> Server {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    tables.iter().for_each(|table| writeln!(file, "{table}\ncollections = ['*']").unwrap());
    let variables = [("BATCHVAULT_HOOKS", file.path().to_str().unwrap()), ("SECRET", "whsec_YmVuY2htYXJr")];
    Server::batchvault_with(variables.map(|(name, value)| (name.into(), value.into())).into())
}

fn wait_for_hooks(server: &Server) {
    let mut connection = server.connect();
    let started = Instant::now();
    while connection.json("GET /v1/hooks", "")["items"].as_array().unwrap().iter().any(|hook| hook["behind"] != 0) {
        assert!(started.elapsed() < Duration::from_secs(300), "the hooks do not catch up");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn hooks() {
    let (address, received) = receiver();
    let webhook = &*format!("[[webhook]]\nname = 'sink'\nurl = 'http://{address}'\nsecret_env = 'SECRET'");
    let (shape, count, size) = SHAPES[0];
    let form = Batch::new(count, size).form();
    let file = noise(4000);
    let put = |server: &Server, connections| {
        server.load(connections, |connection, number| {
            connection.send(&format!("PUT {BATCHES}/{number}/files/f"), "", &[&file])
        })
    };

    let ours = with_hooks(&[webhook]);
    type Load<'a> = &'a dyn Fn() -> Measured;
    let loads: [(&str, Load, Target); 2] = [
        (shape, &|| post(&ours, FORM, &form), Target::AtMost(1.0)),
        ("one 4 KB file at a time", &|| put(&ours, 16), Target::None),
    ];
    for (shape, load, target) in loads {
        let before = received.load(Ordering::Relaxed);
        let uploads = (0..5).map(|_| load().per_second).sum::<f64>() / 5.0;
        let rest = once(|| wait_for_hooks(&ours));
        assert!((received.load(Ordering::Relaxed) - before) as f64 >= 9.0 * uploads);
        let work = format!("Webhooks are through, after 10 s of uploads of {shape}");
        alone(&work, &figure(rest.p50_millis / 1e3, &format!("s later, at {uploads:.0} uploads/s")), target);
    }

    let plain = Server::batchvault();
    let idle = "[[processor]]\nname = 'p'\ntypes = ['video/']\ncommand = ['true']";
    let busy = "[[processor]]\nname = 'p'\ncommand = ['sh', '-c', 'cat >/dev/null; echo {}']";
    let upload = |server: &Server| {
        server.load(1, |connection, number| connection.send(&format!("POST {BATCHES}/new-{number}"), FORM, &[&form]))
    };
    for (processor, takes) in [(idle, "none of the files"), (busy, "every file")] {
        let hooked = with_hooks(&[webhook, processor]);
        type Upload<'a> = &'a dyn Fn(&Server) -> Measured;
        let loads: [(&str, Upload); 2] = [(shape, &upload), ("one 4 KB file", &|server| put(server, 1))];
        for (shape, load) in loads {
            // The backlog is dropped after each round, or it would slow the other server down as well.
            let with = || {
                let measured = load(&hooked);
                let mut connection = hooked.connect();
                let end = connection.json(&format!("GET {CLAIMS}/events/checkpoint"), "")["seq"].clone();
                connection.json("POST /v1/hooks/p/replay", &format!(r#"{{"collection": "claims", "after": {end}}}"#));
                thread::sleep(Duration::from_millis(1500));
                wait_for_hooks(&hooked);
                measured
            };
            let without = || (load(&plain), thread::sleep(Duration::from_millis(1500))).0;
            let [with, without] = in_turns([&with, &without]).map(|measured| figure(measured.p50_millis, "ms"));
            let work = format!("Latency of {shape}, with a webhook and a processor of {takes}");
            ratio(&work, &with, ("without", &without), Target::AtMost(1.05));
        }
    }

    let processing = with_hooks(&[busy]);
    let processed = once(|| {
        processing.store(1, &Batch::new(5000, 4000).form(), |_| "b".into());
        wait_for_hooks(&processing);
    });
    alone("A processor that only reads its input", &figure(processed.per_second * 5000.0, "files/s"), Target::None);
    let gated = with_hooks(&["[[gate]]\nname = 'g'\ncommand = ['sh', '-c', 'cat >/dev/null']"]);
    let [with, without] =
        in_turns([&|| post(&gated, FORM, &form), &|| post(&plain, FORM, &form)]).map(|run| run.files(count));
    ratio(&format!("Upload {shape} through such a gate"), &with, ("without", &without), Target::None);
}

pub fn annotations() {
    let ours = Server::batchvault();
    ours.store(1000, &Batch::new(20, 100).form(), |number| number.to_string());
    let words = "Claim number and date of loss, as stated by the insured. ".repeat(35);
    let annotate = |connection: &mut crate::client::Connection, number: usize| {
        let url = format!("PUT {BATCHES}/{}/annotations/ocr/page-{:05}.bin", number % 1000, number / 1000 % 20);
        connection.send(&url, "", &[format!(r#"{{"text": "{words} word{number}."}}"#).as_bytes()])
    };
    let written = ours.load_while(16, |number| number < 20_000, annotate);
    alone("Store an annotation of 2 KB", &written.each(1, "/s"), Target::None);
    let search = |query: &str, expected: usize| {
        once(|| {
            let path = format!("{CLAIMS}/files?{query}");
            let found: usize = ours.connect().pages(&path).map(|page| page["items"].as_array().unwrap().len()).sum();
            assert_eq!(found, expected);
        })
    };
    let [by_word, by_name] = in_turns([&|| search("annotation=ocr.text~=WORD12345.", 1), &|| search("name=none", 0)]);
    let [by_word, by_name] = [by_word, by_name].map(|measured| figure(measured.p50_millis, "ms"));
    ratio("Find a word in 20,000 of them", &by_word, ("a scan of the files' names", &by_name), Target::None);
}

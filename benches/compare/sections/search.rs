//! Searches at 200,000 batches beside 20,000, and the import.

use std::{cell::Cell, fmt::Write, fs, path::Path, process::Command};

use super::SHAPES;
use crate::{
    client::{Batch, FORM},
    load::{in_turns, once},
    report::{Target, alone, figure, ratio},
    servers::{BATCHES, BINARY, Server, Services, TOKEN, output},
};

const CLAIMS: &str = "/v1/collections/claims";
const SIZES: [usize; 2] = [200_000, 20_000];

/// Each amount is used once, and in no order of the ids.
fn attributes(number: usize, count: usize) -> [(&'static str, String); 5] {
    [
        ("amount", format!("{}.50", number * 7919 % count)),
        ("policy", format!("P-{number:06}")),
        ("status", ["open", "paid"][number % 2].into()),
        ("loss", format!("2026-{:02}-{:02}", number % 12 + 1, number % 28 + 1)),
        ("claimant", format!("Smith {:06}", count - number)),
    ]
}

fn with_attributes(number: usize, count: usize) -> String {
    let pairs = attributes(number, count).map(|(name, value)| format!("attribute={name}={}", value.replace(' ', "+")));
    format!("CL-{number:06}?{}", pairs.join("&"))
}

fn filled(count: usize) -> Server {
    let server = Server::batchvault();
    server.connect().json(&format!("PUT {CLAIMS}"), r#"{"index_content": true}"#);
    server.load_while(
        16,
        |number| number < count,
        |connection, number| {
            let request = format!("PUT {BATCHES}/{}", with_attributes(number, count).replace('?', "/files/f?"));
            connection.send(&request, "", &[number.to_string().as_bytes()])
        },
    );
    server
}

pub fn searches() {
    let servers = SIZES.map(filled);
    type Query = fn(usize) -> String;
    let queries: [(&str, Query); 5] = [
        ("A range that 50 batches are in", |n| format!("batches?where=amount%3E={n}&where=amount%3C{}", n + 50)),
        ("The same, joined with an equality that half meet", |n| {
            format!("batches?where=status=open&where=amount%3E={n}&where=amount%3C{}", n + 50)
        }),
        ("`q` that 10 batches meet", |n| format!("batches?q=smith+{:05}", n / 10)),
        ("The first page in an attribute's order", |_| "batches?order=attribute:-amount".into()),
        ("A file by its hash, with `index_content`", |n| {
            format!("files?blake3={}", blake3::hash(n.to_string().as_bytes()))
        }),
    ];
    for (work, query) in queries {
        let run = |side: usize| {
            let path = || format!("{CLAIMS}/{}", query(fastrand::usize(..SIZES[side] - 50)));
            servers[side].load(1, |connection, _| connection.get(&path()))
        };
        let [large, small] = in_turns([&|| run(0), &|| run(1)]).map(|run| figure(1e3 / run.per_second, "ms"));
        ratio(&format!("{work}, at 200,000 batches"), &large, ("at 20,000", &small), Target::AtMost(1.5));
    }
    sum_beside_postgres(&servers[0], SIZES[0]);
    drop(servers);

    let ours = Server::batchvault();
    for (shape, count, size) in [SHAPES[0], ("10 × 20 KB", 10, 20_000)] {
        let form = Batch::new(count, size).form();
        let upload = |id: fn(usize) -> String| {
            ours.load(4, |connection, _| {
                connection.send(&format!("POST {BATCHES}/{}", id(fastrand::usize(..1 << 30))), FORM, &[&form])
            })
        };
        let [with, without] =
            in_turns([&|| upload(|n| with_attributes(n, 1 << 30)), &|| upload(|n| format!("CL-{n}"))]);
        ratio(
            &format!("Upload {shape} with 5 attributes"),
            &with.files(count),
            ("with none", &without.files(count)),
            Target::AtLeast(0.9),
        );
    }
}

fn client(server: &Server, folder: &Path, arguments: &str) -> String {
    let mut command = Command::new("/usr/bin/time");
    command.args(["-f", "%M", "-o", "/dev/stdout", BINARY]).args(arguments.split(' ')).current_dir(folder);
    output(command.env("BATCHVAULT_URL", format!("http://{}", server.address)).env("BATCHVAULT_TOKEN", TOKEN))
}

fn sum_beside_postgres(ours: &Server, count: usize) {
    let services = Services::start();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let connecting = tokio_postgres::connect(services.get("BATCHVAULT_TEST_POSTGRES"), tokio_postgres::NoTls);
    let (postgres, connection) = runtime.block_on(connecting).unwrap();
    runtime.spawn(connection);
    let object = |number| attributes(number, count).into_iter().collect::<serde_json::Value>().to_string();
    let objects: Vec<String> = (0..count).map(object).collect();
    runtime.block_on(async {
        postgres.batch_execute("CREATE TABLE claims (attributes jsonb)").await.unwrap();
        postgres.execute("INSERT INTO claims SELECT unnest($1::text[])::jsonb", &[&objects]).await.unwrap();
        postgres.batch_execute("VACUUM ANALYZE claims").await.unwrap();
    });
    let sum = format!("{}.00", count * count / 2);
    let in_postgres = || {
        let query = "SELECT sum(amount)::text, min(amount)::text, max(amount)::text, count(amount) \
            FROM (SELECT (attributes->>'amount')::numeric AS amount FROM claims OFFSET 0) AS amounts";
        assert_eq!(runtime.block_on(postgres.query_one(query, &[])).unwrap().get::<_, String>(0), sum);
    };
    let in_ours = || {
        let path = format!("{CLAIMS}/aggregate?of=batches&measure=amount");
        let total: f64 = ours.connect().pages(&path).map(|page| page["items"][0]["sum"].as_f64().unwrap()).sum();
        assert_eq!(format!("{total:.2}"), sum);
    };
    let [summed, peer] = in_turns([&|| once(in_ours), &|| once(in_postgres)]).map(|run| figure(run.p50_millis, "ms"));
    ratio(
        "The sum of an attribute over 200,000 batches",
        &summed,
        ("PostgreSQL, from `jsonb`", &peer),
        Target::AtMost(2.0),
    );
}

/// Writes `tree/` and `index.csv`.
fn export(folder: &Path, batches: usize, batch: &Batch) {
    let mut index = String::from("claim,file,amount,policy,status,loss,claimant\n");
    for number in 0..batches {
        batch.write_to(&folder.join(format!("tree/CL-{number:06}")));
        let values = attributes(number, batches).map(|(_, value)| value).join(",");
        batch.0.iter().for_each(|(name, _)| writeln!(index, "CL-{number:06},CL-{number:06}/{name},{values}").unwrap());
    }
    fs::write(folder.join("index.csv"), index).unwrap();
}

pub fn import() {
    const OPTIONS: &str = "index.csv --root tree --batch-column claim --file-column file";
    let ours = Server::batchvault();
    let folder = tempfile::tempdir().unwrap();
    export(folder.path(), 1000, &Batch::new(10, 20_000));
    let round = Cell::new(0);
    let run = |command: &str, options: &str| {
        once(|| drop(client(&ours, folder.path(), &format!("{command} c{} {options}", round.replace(round.get() + 1)))))
    };
    let [imported, pushed] = in_turns([&|| run("import", OPTIONS), &|| run("push", "--each-dir tree")])
        .map(|run| figure(run.per_second * 1e4, "files/s"));
    ratio("`import` 1,000 batches of 10 × 20 KB", &imported, ("`push --each-dir`", &pushed), Target::AtLeast(0.8));

    let folder = tempfile::tempdir().unwrap();
    export(folder.path(), 20_000, &Batch::new(50, 0));
    let printed = client(&ours, folder.path(), &format!("import large {OPTIONS} --report report.csv"));
    let peak_kib: f64 = printed.lines().last().unwrap().parse().unwrap();
    alone("Its peak memory with a million rows", &figure(peak_kib / 1024.0, "MiB"), Target::AtMost(512.0));
}

//! The programs in `examples/`, and the README's own lines.

use crate::support::*;

fn run(server: &Server, line: &str) -> (String, TempDir) {
    let folder = temp_dir();
    write_folder(
        folder.path().join("photos"),
        &files([("front.jpg", noise(1, 99)), ("inside/证 \"2\";.jpg", noise(2, 99))]),
    );
    (shell(&folder, line).against(server).succeeds(), folder)
}

#[test]
#[ignore = "needs curl, unzip, Python with requests, and Java"]
fn each_example_stores_a_folder_and_gets_it_back() {
    for example in
        ["bash $PROJECT/examples/curl.sh", "python3 $PROJECT/examples/client.py", "java $PROJECT/examples/Client.java"]
    {
        let server = Server::start();
        let (_, folder) = run(&server, &format!("{example} photos out"));
        assert!(read_folder(folder.path().join("out")) == read_folder(folder.path().join("photos")), "{example}");
        assert_eq!(server.json("batches?where=policy=P-1881")["items"][0]["file_count"], 2);
    }
}

#[test]
#[ignore = "needs curl and tar"]
fn the_readme_lines_work() {
    let server = Server::start();
    let readme = std::fs::read_to_string(project_path("README.md")).unwrap();
    let block = readme.split("```").find(|block| block.contains("curl")).unwrap().trim_start_matches("sh");
    let lines = block.replace("http://127.0.0.1:8080", &server.url).replace("curl ", "curl -f ");
    let (_, folder) =
        run(&server, &format!("mkdir batchvault-data; echo {TOKEN} >batchvault-data/admin.token; {lines}"));
    assert!(folder.path().join("claim.zip").exists() && server.json("")["file_count"].as_u64() > Some(1));
}

#[test]
#[ignore = "needs Python with DuckDB"]
fn duckdb_aggregates_a_snapshot_and_reads_a_file_by_pack_and_offset() {
    let server = Server::on(embedded);
    let image = [b"\xff\xd8\xff\xe0".to_vec(), noise(0, 300_000)].concat();
    server
        .post("batches/a?attribute=policy=P-1")
        .files([("a.txt", b"text".to_vec()), ("b.jpg", image.clone())])
        .is(201);
    let location = crate::snapshots::take(&server, "s");
    let (printed, folder) = run(&server, &format!("python3 $PROJECT/examples/snapshot_duckdb.py {location} largest"));
    assert!(printed.contains("P-1\timage/jpeg\t1\t300004"), "{printed}");
    assert!(std::fs::read(folder.path().join("largest")).unwrap() == image);
    let inspect = "import duckdb, sys
print(*duckdb.execute('SELECT typeof(modified_at), typeof(size), typeof(hold) FROM read_parquet(?)', sys.argv[1:]).fetchone())
print(*duckdb.execute('''SELECT stats_min_value, stats_max_value FROM parquet_metadata(?) WHERE path_in_schema = 'size' ''', sys.argv[1:]).fetchone())";
    let described = run(&server, &format!("python3 -c \"{inspect}\" {location}/files.parquet")).0;
    assert_eq!(described, "TIMESTAMP WITH TIME ZONE BIGINT BOOLEAN\n4 300004\n");
}

#[test]
#[ignore = "needs tesseract, and Python with Pillow and DuckDB"]
fn with_the_example_hooks_a_word_finds_its_scan_and_a_program_is_refused() {
    let folder = temp_dir();
    let mut serve = cli_on(&embedded(folder.path()), "serve");
    let server = Process::spawn(
        serve.env("BATCHVAULT_HOOKS", project_path("examples/hooks/hooks.toml")).env("BATCHVAULT_ADMIN_TOKEN", TOKEN),
    );
    let draw = "from PIL import Image, ImageDraw
for name, text in ('p1.png', 'Invoice for the\\nwindscreen'), ('p2.tiff', 'Police report'):
    page = Image.new('L', (1200, 400), 255)
    ImageDraw.Draw(page).text((80, 80), text, 0, font_size=64)
    page.save(name)";
    let pictures = temp_dir();
    shell(&pictures, &format!("python3 -c \"{draw}\"; $BATCHVAULT push claims/a .")).against(&server).succeeds();
    crate::hooks::catch_up(&server);
    assert_eq!(pluck(&server.all("files?annotation=ocr.text~=the Windscreen"), "name"), json!(["p1.png"]));
    server.put("batches/a/files/photo.jpg").body(b"MZ\x90\0").refused(422, "programs may not be stored in claims");

    server.patch("batches/a", json!({"rename": {"p2.tiff": "report.tiff"}, "remove": ["p1.png"]})).is(200);
    let location = crate::snapshots::take(&server, "s");
    let query = format!(
        "SELECT batch, name, kind, annotation->>'text' FROM '{location}/annotations.parquet' JOIN '{location}/files.parquet' USING (collection, batch, blake3)"
    );
    let found = shell(&pictures, "python3 -c 'import duckdb, os; print(duckdb.sql(os.environ[\"Q\"]).fetchall())'")
        .env("Q", query)
        .succeeds();
    assert_eq!(found, "[('a', 'report.tiff', 'ocr', 'Police report')]\n");
}

#[test]
#[ignore = "needs Python with standardwebhooks"]
fn the_example_receiver_takes_our_signature_and_no_other() {
    let folder = temp_dir();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let table = |name| {
        format!(
            "[[webhook]]\nname = '{name}'\ncollections = ['*']\nurl = 'http://127.0.0.1:{port}'\nsecret_env = '{name}'\n"
        )
    };
    std::fs::write(folder.path().join("hooks.toml"), table("WEBHOOK_SECRET") + &table("WRONG")).unwrap();
    let secrets = [
        ("WEBHOOK_SECRET", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"),
        ("WRONG", "whsec_d3Jvbmc="),
        ("NO_PROXY", "127.0.0.1"),
    ];
    let receiver = shell(&folder, &format!("exec python3 $PROJECT/examples/hooks/receiver.py {port} >got 2>log"))
        .envs(secrets)
        .spawn();
    let receiver = parking_lot::Mutex::new(receiver.unwrap());
    let _end = Finally(|| {
        let mut receiver = receiver.lock();
        let _ = (receiver.kill(), receiver.wait());
    });
    let server =
        Process::spawn(cli(&folder, "serve --hooks hooks.toml").envs(secrets).env("BATCHVAULT_ADMIN_TOKEN", TOKEN));
    server.store("证", [("f", "x")]);
    eventually("one is through and one is refused", || {
        let hooks = server.all("/v1/hooks?");
        hooks[0]["behind"] == 0 && hooks[1]["last_error"].to_string().contains("401")
    });
    assert!(std::fs::read_to_string(folder.path().join("got")).unwrap().contains(r#""batch": "\u8bc1", "version": 1"#));
}

#[test]
#[ignore = "needs Python with requests"]
fn the_mirror_follows_changes_redactions_deletes_and_a_restore() {
    let server = Server::start();
    let folder = temp_dir();
    let mirror = |api: &Api| {
        let show = "import sqlite3; print(*sqlite3.connect('m.db').execute('SELECT * FROM batches ORDER BY 1'))";
        shell(&folder, &format!("python3 $PROJECT/examples/mirror.py claims m.db --once; python3 -c \"{show}\""))
            .against(api)
            .succeeds()
    };
    server.post("batches/a%2F1?attribute=ssn=078").files([("f", "x")]).is(201);
    server.call("PATCH", "batches/a%2F1").body(r#"{"attributes": {"amount": 1250.50}}"#).is(200);
    let early = "('a/1', 2, '{\"amount\":1250.50,\"ssn\":\"078\"}')\n";
    assert_eq!(mirror(&server), early);
    let snapshot = crate::snapshots::take(&server, "s");
    ["b", "c"].iter().for_each(|batch| _ = server.store(batch, [("f", "x")]));
    mirror(&server);
    server.trash("b");
    server.post("batches/a%2F1/redact").json(json!({"attributes": ["ssn"]})).is(200);
    assert_eq!(mirror(&server), "('a/1', 3, '{\"amount\":1250.50}') ('c', 1, '{}')\n");
    assert_eq!(mirror(&crate::snapshots::restored(&snapshot, chosen)), early);
}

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

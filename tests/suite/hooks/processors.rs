//! Processors.

use itertools::Itertools;

use super::{assert_all_end, catch_up, lines_of, status, table};
use crate::support::*;

const COUNT: &str = r#"echo "$BATCHVAULT_BATCH/$BATCHVAULT_NAME" >> runs; echo "{\"bytes\": $(wc -c)}""#;
/// It goes on once the test has made the file `go`.
const WAIT: &str = "echo $$ >> started; until [ -e go ]; do sleep 0.05; done";

fn runs(folder: &TempDir) -> Vec<String> {
    lines_of(folder, "runs").into_iter().sorted().collect()
}

fn replay(api: &Api) {
    api.post("/v1/hooks/p/replay").json(json!({"collection": "claims", "after": 0})).is(200);
    catch_up(api);
}

#[test]
fn a_processor_runs_once_for_each_content_old_or_new_on_one_of_two_servers() {
    let folder = temp_dir();
    let mut server = Server::start();
    server.store("old", [("f", "first"), ("twin", "first"), ("done", "by hand"), ("doc", "%PDF-1.4\n")]);
    server.put("batches/old/annotations/p/done").json(json!({"by": "hand"})).is(204);
    server.store("old", [("f", "the second")]);
    server.store("trashed", [("f", "first")]);
    let entry = server.trash("trashed");
    server.post("/v1/collections/other/batches/b").files([("f", "x")]).is(201);
    server.set_hooks(&folder, &table("processor", "p", COUNT, "types = ['text/', 'application/octet-stream']"));
    let peer = server.peer();
    let large = [vec![0], noise(0, 5_000_000)].concat();
    peer.store("new", [("empty", &b""[..]), ("large", &large)]);
    catch_up(&peer);
    server.patch("batches/old", json!({"rename": {"f": "g"}, "attributes": {"a": 1}})).is(200);
    server.patch("batches/copy", json!({"files": {"g": {"from": {"batch": "old"}}}})).is(200);
    replay(&server);
    assert_eq!(runs(&folder), ["new/empty", "new/large", "old/f", "old/f"]);
    let annotations = |batch: &str| pluck(&peer.json(&format!("batches/{batch}annotations=p"))["files"], "annotations");
    assert_eq!(annotations("new?"), json!([{"p": {"bytes": 0}}, {"p": {"bytes": 5_000_001}}]));
    assert_eq!(
        annotations("old?version=1&"),
        json!([{}, {"p": {"by": "hand"}}, {"p": {"bytes": 5}}, {"p": {"bytes": 5}}])
    );
    server.post(&format!("{entry}/restore")).is(200);
    catch_up(&server);
    assert_eq!(annotations("trashed?"), json!([{"p": {"bytes": 5}}]));
    assert_eq!(status(&peer, "p")["failed"], 0);
    server.assert_sound();
}

#[test]
fn a_processor_gets_the_files_facts_as_text_and_no_secret() {
    let folder = temp_dir();
    let hooks = table("processor", "p", "env >env.part; mv env.part env; echo {}", "env = { OWN = 'setting' }");
    std::fs::write(folder.path().join("hooks.toml"), hooks).unwrap();
    let mut serve = cli_on(&chosen(&folder.path().join("data")), "serve");
    serve.env("BATCHVAULT_HOOKS", folder.path().join("hooks.toml"));
    let server = Process::spawn(serve.env("BATCHVAULT_ADMIN_TOKEN", TOKEN).env("PGPASSWORD", "hunter2"));
    server.store("-rf%20$(id)", [("证; `touch x`.pdf", "%PDF-1.4\n")]);
    catch_up(&server);
    let variables = lines_of(&folder, "env");
    let expected = ["BATCH=-rf $(id)", "COLLECTION=claims", "NAME=证; `touch x`.pdf", "SIZE=9", "TYPE=application/pdf"];
    let ours = variables
        .iter()
        .filter_map(|line| line.strip_prefix("BATCHVAULT_"))
        .filter(|line| !line.starts_with("BLAKE3="));
    assert_eq!(ours.sorted().collect_vec(), expected);
    assert!(
        variables.contains(&"OWN=setting".into())
            && !variables.iter().any(|line| line.contains("hunter2") || line.starts_with("AWS_"))
    );
}

#[test]
fn a_file_that_fails_is_tried_three_times_and_passed_over_until_a_replay() {
    let folder = temp_dir();
    let mut server = Server::start();
    let script = r#"echo "$BATCHVAULT_NAME" >> runs; [ -e mended ] || case $BATCHVAULT_NAME in
        exits) echo "cannot read $(cat)" >&2; exit 3;;
        slow) sleep 600 & echo $! >> left; wait;;
        flood) yes;;
        list) echo [];;
        flaky) [ -e once ] || { touch once; exit 1; };;
    esac; echo {}"#;
    server.set_hooks(&folder, &table("processor", "p", script, "timeout_seconds = 2\nconcurrency = 4"));
    let failures = [
        ("exits", "status: 3. cannot read private-exits"),
        ("flood", "1 MiB"),
        ("list", "JSON object"),
        ("slow", "2s"),
    ];
    server
        .store("a", ["exits", "flood", "list", "slow", "flaky", "fine"].map(|name| (name, format!("private-{name}"))));
    catch_up(&server);
    server.patch("batches/a", json!({"files": {"exits": {"attributes": {"a": 1}}}})).is(200);
    catch_up(&server);
    assert_eq!(runs(&folder).into_iter().dedup_with_count().map(|(count, _)| count).collect_vec(), [3, 1, 2, 3, 3, 3]);
    for (name, cause) in failures {
        server.get(&format!("batches/a/annotations/p/{name}")).refused(404, cause);
        assert_eq!(server.all(&format!("events?action=annotate_failed&name={name}"))[0]["hook"], "p");
    }
    let hook = status(&server, "p");
    assert!(hook["failed"] == 4 && hook["last_error"].as_str().unwrap().contains("the batch \"a\""), "{hook}");
    assert_all_end(&lines_of(&folder, "left"));

    server.purge("a", "exits");
    server.pass_a_day();
    server.dump().assert_erased("private-exits");
    std::fs::write(folder.path().join("mended"), "").unwrap();
    replay(&server);
    assert_eq!((runs(&folder).len(), &status(&server, "p")["failed"]), (18, &json!(0)));
    server.get("batches/a/annotations/p/slow").is(200);
}

#[test]
fn a_missing_command_gives_no_file_up() {
    let folder = temp_dir();
    let mut server = Server::start();
    server.set_hooks(&folder, "[[processor]]\nname = 'p'\ncollections = ['*']\ncommand = ['./late']");
    server.store("a", [("f", "x")]);
    eventually("it shows", || status(&server, "p")["last_error"].to_string().contains("there is no program"));
    shell(&folder, "printf '#!/bin/sh\\necho {}' >draft; chmod +x draft; mv draft late").succeeds();
    catch_up(&server);
    server.get("batches/a/annotations/p/f").is(200);
}

#[test]
fn a_result_is_dropped_if_its_file_was_erased_or_redacted_meanwhile() {
    let folder = temp_dir();
    let mut server = Server::start();
    let script = format!(r#"text=$(cat); {WAIT}; echo "{{\"text\": \"derived from $text\"}}""#);
    server.set_hooks(&folder, &table("processor", "p", &script, "concurrency = 3"));
    let batches = ["purged", "erased", "redacted"];
    batches.iter().for_each(|batch| _ = server.store(batch, [("f", batch)]));
    eventually("all have begun", || lines_of(&folder, "started").len() == 3);
    server.purge("purged", "f");
    server.delete("batches/erased?purge=true").is(204);
    server.post("batches/redacted/redact").json(json!({"annotations": ["p"]})).is(200);
    std::fs::write(folder.path().join("go"), "").unwrap();
    catch_up(&server);
    server.patch("batches/redacted", json!({"rename": {"f": "g"}})).is(200);
    server.patch("batches/copy", json!({"files": {"g": {"from": {"batch": "redacted"}}}})).is(200);
    replay(&server);
    server.dump().assert_erased("derived from");

    server.store("redacted", [("later", "new")]);
    catch_up(&server);
    assert_eq!(server.json("batches/redacted/annotations/p/later")["text"], "derived from new");
    server.assert_sound();
}

#[test]
fn no_more_run_at_once_than_allowed_and_a_shutdown_ends_them() {
    let folder = temp_dir();
    let mut server = Server::start();
    server.set_hooks(&folder, &table("processor", "p", &format!("{WAIT}; echo {{}}"), ""));
    (0..3).for_each(|batch| _ = server.store(&batch.to_string(), pages(batch, 10, 10)));
    eventually("two have begun", || lines_of(&folder, "started").len() == 2);
    assert!(server.metric("hook_behind{hook=\"p\"}") >= 3.0);
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(lines_of(&folder, "started").len(), 2);
    server.stop();
    assert_all_end(&lines_of(&folder, "started"));
    std::fs::write(folder.path().join("go"), "").unwrap();
    server.restart();
    catch_up(&server);
    assert_eq!(server.json("aggregate?annotation=p")["items"][0]["file_count"], 30);
}

#[test]
fn a_result_past_the_quota_is_recorded_as_failed() {
    let folder = temp_dir();
    let mut server = Server::start();
    server.set_hooks(&folder, &table("processor", "p", COUNT, ""));
    server.put("").json(json!({"quota_bytes": 100})).is(201);
    server.store("a", [("f", "x")]);
    catch_up(&server);
    server.get("batches/a/annotations/p/f").refused(404, "quota");
    assert_eq!((server.stored_bytes(), &status(&server, "p")["failed"]), (1, &json!(1)));
}

#[test]
fn a_result_past_the_quota_fails_no_other() {
    let folder = temp_dir();
    let mut server = Server::start();
    let script = r#"printf '{"text": "%*s"}' "$(cat)" ."#;
    server.set_hooks(&folder, &table("processor", "p", script, ""));
    server.put("").json(json!({"quota_bytes": 1000})).is(201);
    server.store("a", [("1", "1"), ("2", "2000"), ("3", "3")]);
    catch_up(&server);
    let annotations = pluck(&server.json("batches/a?annotations=p")["files"], "annotations");
    assert_eq!(annotations, json!([{"p": {"text": "."}}, {}, {"p": {"text": "  ."}}]));
}

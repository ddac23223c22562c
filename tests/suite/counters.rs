//! Counters, serial numbers and idempotency keys.

use crate::support::*;

fn add(api: &Api, deltas: Value) -> Call {
    api.post("counters/row").json(json!({"add": deltas}))
}

#[test]
fn columns_change_together_or_not_at_all() {
    let server = Server::start();
    assert_eq!(
        add(&server, json!({"views": 1, "open": -1})).is(200).json(),
        json!({"values": {"open": -1, "views": 1}})
    );
    add(&server, json!({"open": 5, "views": i64::MAX})).refused(409, "\"views\"");
    add(&server, json!({"views": 1.5})).refused(400, "views");
    assert!(add(&server, json!({"views": 2})).header("prefer", "return=minimal").is(204).bytes.is_empty());
    server.post("counters/row?durability=async").json(json!({"add": {"views": 4}})).is(200);
    assert_eq!(server.json("counters/row"), json!({"values": {"open": -1, "views": 7}}));
    server.delete("counters/row").is(204);
    assert_eq!(server.json("counters/row"), json!({"values": {}}));
}

#[test]
fn sixteen_clients_see_each_value_once_also_across_a_kill() {
    let folder = temp_dir();
    let mut seen = Vec::new();
    let backend = chosen(folder.path());
    for round in 0..3 {
        let server = Process::spawn(cli_on(&backend, "serve").env("BATCHVAULT_ADMIN_TOKEN", TOKEN));
        let values = in_parallel(16, |client| {
            let mut values = Vec::new();
            while (round < 2 || values.len() < 20)
                && let Ok(reply) = add(&server, json!({"n": 1})).try_send()
            {
                values.push(reply.is(200).json()["values"]["n"].as_i64().unwrap());
                if round < 2 && client == 0 && values.len() == 20 {
                    server.signal(rustix::process::Signal::KILL);
                }
            }
            values
        });
        let mut values = values.concat();
        values.sort_unstable();
        assert!(values.windows(2).all(|pair| pair[0] < pair[1]) && values.first() > seen.last());
        assert!(round < 2 || values[319] - values[0] == 319);
        seen.extend(values);
    }
}

#[test]
fn serial_numbers_are_unique_and_step_over_ids_in_use() {
    let server = Server::start();
    server.store("0000000002", [("mine", "x")]);
    let mut ids =
        in_parallel(8, |n| server.post("batches").files([("a", n.to_string())]).is(201).json()["batch"].to_string());
    ids.sort();
    assert_eq!(ids, [1, 3, 4, 5, 6, 7, 8, 9].map(|serial| format!("\"{serial:010}\"")));
    assert_eq!(server.contents("0000000002"), Some(files([("mine", "x")])));
}

#[test]
fn a_repeated_write_gets_its_first_answer_for_24_hours() {
    let mut server = Server::start();
    let upload = |api: &Api| api.post("batches").header("idempotency-key", "upload").files([("a", "1")]);
    let count = |api: &Api| add(api, json!({"n": 1})).header("idempotency-key", "count").is(200).json();
    let answers = in_parallel(6, |_| (upload(&server).is(201).json(), count(&server)));
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    let batch = format!("batches/{}", answers[0].0["batch"].as_str().unwrap());
    let swap =
        |api: &Api| api.patch(&batch, json!({"rename": {"a": "b"}})).header("idempotency-key", "rename").is(200).json();
    let renamed = swap(&server);
    add(&server, json!({"n": 10})).is(200);
    server.restart();
    server.advance(23 * HOUR);
    server.sweep();
    assert_eq!(
        (upload(&server).is(201).json(), count(&server), swap(&server)),
        (answers[0].0.clone(), json!({"values": {"n": 1}}), renamed)
    );
    assert_eq!(server.json("")["batch_count"], 1);
    server.post("batches").header("idempotency-key", "upload").files([("a", "2")]).refused(422, "different request");
    for _ in 0..2 {
        server.delete(&batch).header("idempotency-key", "delete").is(204);
    }
    upload(&server).refused(410, "erased");
    server.advance(2 * HOUR);
    assert_eq!(count(&server), json!({"values": {"n": 12}}));
}

#[test]
fn a_commit_whose_reply_is_lost_is_neither_doubled_nor_cleaned_up_after() {
    let server = Server::start();
    let upload = || server.post("batches").header("idempotency-key", "k").files([("a", "kept")]);
    let problem = server.hooks.lose_reply(|step| step.writes_head(), || upload().refused(503, "may or may not"));
    assert_eq!(problem["code"], "outcome_unknown");
    server.advance(HOUR);
    assert_eq!(upload().is(201).json()["batch"], "0000000001");
    server.advance(8 * 24 * HOUR);
    server.reclaim();
    assert_eq!(
        (server.contents("0000000001"), &server.json("")["batch_count"]),
        (Some(files([("a", "kept")])), &json!(1))
    );
}

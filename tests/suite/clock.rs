//! A clock that was far ahead, and has been put right.

use crate::support::*;

const YEAR: Duration = Duration::from_hours(365 * 24);

fn while_ahead<T>(server: &Server, work: impl FnOnce() -> T) {
    server.advance(5 * YEAR);
    work();
    server.rewind(5 * YEAR);
}

fn written_while_ahead() -> Server {
    let server = Server::start();
    server.put("").is(201);
    let manifest = json!({"files": {"f": {"attributes": {"k": "SECRET value"}}}});
    while_ahead(&server, || server.post("batches/a").files_with([("f", "SECRET"), ("g", "g")], manifest).is(201));
    server
}

#[test]
fn a_write_from_the_future_does_not_end_a_retention() {
    let server = Server::start();
    server.put("").json(json!({"keep_versions": 1})).is(201);
    server.post("batches/a").files_with([("f", "1")], json!({"retain_until": server.after(YEAR)})).is(201);
    while_ahead(&server, || server.store("a", [("f", "2")]));
    assert_eq!(server.delete("batches/a").is(409).json()["code"], "retained");
    server.delete("batches/a/files/f?purge=true").is(409);
    server.reclaim();
    assert_eq!(server.contents("a?version=1"), Some(files([("f", "1")])));
    server.advance(YEAR);
    server.delete("batches/a").is(204);
}

#[test]
fn a_write_from_the_future_does_not_make_the_next_upload_expire_the_batch() {
    let server = written_while_ahead();
    server.patch("batches/a", json!({"expires_at": server.after(YEAR)})).is(200);
    server.store("a", [("h", "h")]);
    server.reclaim();
    assert_eq!(server.contents("a"), Some(files([("f", "SECRET"), ("g", "g"), ("h", "h")])));
    let times = pluck(&server.all("batches/a/versions?"), "at");
    let times = times.as_array().unwrap().iter().map(|at| at.as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert!(times.is_sorted_by(|later, earlier| later > earlier), "versions keep their order");
    server.advance(YEAR);
    assert_eq!(server.contents("a"), None);
}

#[test]
fn a_write_from_the_future_does_not_lengthen_the_ttl_of_the_next_batch_under_its_id() {
    let server = written_while_ahead();
    server.patch("", json!({"ttl_seconds": 3600})).is(200);
    server.delete("batches/a").is(204);
    server.store("a", [("f", "brief")]);
    server.advance(HOUR);
    assert_eq!(server.contents("a"), None);
}

#[test]
fn a_write_from_the_future_does_not_delay_an_erasure() {
    for path in ["batches/a?purge=true", "batches/a/files/f?purge=true"] {
        let server = written_while_ahead();
        server.delete(path).send().one_of([200, 204]);
        server.pass_a_day();
        server.dump().assert_erased("SECRET");
    }
}

#[test]
fn an_erasure_from_the_future_is_done_within_a_day_of_the_clock_being_put_right() {
    for (path, is_swept_ahead) in
        itertools::iproduct!(["batches/a?purge=true", "batches/a/files/f?purge=true"], [false, true])
    {
        println!("{path}, swept while ahead: {is_swept_ahead}");
        let server = written_while_ahead();
        while_ahead(&server, || {
            server.delete(path).send().one_of([200, 204]);
            is_swept_ahead.then(|| server.background_sweep())
        });
        server.pass_a_day();
        server.dump().assert_erased("SECRET");
    }
}

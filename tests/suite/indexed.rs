//! What a search finds through the index, against a plain filter over everything.

use std::collections::BTreeMap;

use batchvault::model::{Attributes, Condition, SortKey, Verdict, fold, time_zone};
use fastrand::Rng;
use itertools::Itertools;

use crate::support::*;

const NUMBERS: [&str; 10] = ["-10", "-1.5", "0", "7", "7.0", "007", "1e1", "10", "99.5", "12345678901234567890"];
const TIMES: [&str; 6] =
    ["2026-02-28", "2026-03-01", "2026-03-02", "2026-03-01T00:00:00Z", "2026-03-01T23:30:00-11:00", "2026-04-01"];
const TEXTS: [&str; 9] = ["", "N/A", "Oslo", "oslo", "Ｏsaka", "Øst", "e\u{301}cole", "École", "true"];

/// Each live batch with the day of its creation and its attributes.
type Model = BTreeMap<String, (u8, Attributes)>;

fn pick<'a>(random: &mut Rng, lists: &[&[&'a str]]) -> &'a str {
    let list = lists[random.usize(..lists.len())];
    list[random.usize(..list.len())]
}

/// Most values of `n` are numbers, and most of `t` are times.
fn attributes(random: &mut Rng, may_be_long: bool) -> Value {
    let mut value =
        |usual: &[&'static str]| match pick(random, &[usual, usual, usual, usual, usual, usual, &TIMES, &TEXTS]) {
            _ if random.u8(..8) == 0 => Value::Null,
            text => serde_json::from_str(text).ok().filter(|_| random.bool()).unwrap_or(json!(text)),
        };
    let mut attributes = json!({"n": value(&NUMBERS), "t": value(&TIMES), "s": value(&TEXTS), "all": "x"});
    attributes["long"] = json!((may_be_long && random.u8(..5) == 0).then(|| "x".repeat(600)));
    attributes
}

fn write(api: &Api, id: &str, day: u8, attributes: &Value) -> (u8, Attributes) {
    let change = json!({"attributes": attributes, "created_at": format!("2020-01-{day:02}")});
    let batch =
        api.post(&format!("batches/{id}")).form(&[("name=manifest", change.to_string())]).send().one_of([200, 201]);
    (day, serde_json::from_str(&batch.json()["attributes"].to_string()).unwrap())
}

fn condition(random: &mut Rng) -> String {
    let name = pick(random, &[&["n", "n", "t", "s"]]);
    match pick(random, &[&["=", "!=", "^=", "~=", ""], &["<", "<=", ">", ">="]]) {
        "" => "all=x".into(),
        sign @ ("^=" | "~=") => format!("{name}{sign}{}", pick(random, &[&["O", "o", "e", "É", "2026-03", "7", "0"]])),
        sign => format!("{name}{sign}{}", pick(random, &[&NUMBERS, &TIMES, &TEXTS[1..]])),
    }
}

fn check_one_search(api: &Api, model: &Model, random: &mut Rng, limit: usize) {
    let conditions = (0..random.usize(..3)).map(|_| condition(random)).collect_vec();
    let mut sometimes = |choices: &[&'static str]| if random.u8(..4) == 0 { pick(random, &[choices]) } else { "" };
    let text = sometimes(&["os", "ÉC", "b-1", "7", "x"]);
    let prefix = sometimes(&["B-1", "B-"]);
    let since = sometimes(&["02", "09"]).parse().unwrap_or(1u8);
    let zone = pick(random, &[&["+00:00", "+14:00", "-12:00"]]);
    let order = pick(random, &[&["id", "newest", "attribute:n", "attribute:-n", "attribute:t", "attribute:-s"]]);
    let escape =
        |text: &str| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string();
    let mut query = format!("q={}&", escape(text)).replace("q=&", "") + &format!("prefix={prefix}&tz={}", escape(zone));
    query += &format!("&since=2020-01-{since:02}T00:00:00Z").replace("&since=2020-01-01T00:00:00Z", "");
    query.extend(conditions.iter().map(|condition| format!("&where={}", escape(condition))));

    let conditions: Vec<Condition> = conditions.iter().map(|text| text.parse().unwrap()).collect();
    let zone = time_zone(Some(zone)).unwrap();
    if conditions.iter().cartesian_product(&conditions).any(|(lower, upper)| lower.is_beyond(upper, &zone)) {
        return drop(api.get(&format!("batches?{query}")).is(400));
    }
    let mut expected = Vec::new();
    let mut passed_over = 0;
    for (id, (day, attributes)) in model.iter().filter(|(id, (day, _))| id.starts_with(prefix) && *day >= since) {
        let has_text = attributes
            .texts()
            .map(|(_, value)| fold(&value))
            .chain([fold(id)])
            .any(|value| value.starts_with(&fold(text)));
        let verdicts = conditions.iter().map(|condition| (condition.judge(attributes, None, &zone), &condition.name));
        if has_text && verdicts.clone().all(|(verdict, _)| verdict != Verdict::Fails) {
            let others =
                verdicts.filter(|(verdict, _)| *verdict == Verdict::Incomparable).unique_by(|(_, name)| *name).count();
            let key = order.split([':', '-']).next_back().and_then(|name| attributes.text(&name.parse().unwrap()));
            passed_over += others as u64;
            expected.extend((others == 0).then(|| (key.map(|text| SortKey::of(&text)), *day, id.as_str())));
        }
    }
    match order {
        "id" => {}
        "newest" => expected.sort_by(|left, right| (right.1, right.2).cmp(&(left.1, left.2))),
        _ => {
            expected.sort_by_key(|(key, _, id)| (key.is_none(), key.clone(), *id));
            let kinds = expected
                .chunk_by_mut(|left, right| left.0.as_ref().map(SortKey::kind) == right.0.as_ref().map(SortKey::kind));
            kinds.filter(|kind| order.contains('-') && kind[0].0.is_some()).for_each(<[_]>::reverse);
        }
    }

    let mut found = Vec::new();
    let mut counted = 0;
    let mut cursor = Some(String::new());
    while let Some(position) = cursor {
        let page = api.json(&format!("batches?{query}&order={order}&columns=&limit={limit}&cursor={position}"));
        found.extend(page["items"].as_array().unwrap().iter().map(|batch| batch["batch"].as_str().unwrap().to_owned()));
        counted += page["incomparable"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(_, count)| count.as_u64().unwrap())
            .sum::<u64>();
        cursor = page["next_cursor"].as_str().map(String::from);
    }
    assert!(found == expected.iter().map(|(.., id)| *id).collect_vec(), "{query}&order={order}");
    assert!(counted == passed_over || model.len() > 1000 && counted < passed_over, "{query}&order={order}");
    assert_eq!(api.all(&format!("aggregate?{query}&of=batches"))[0]["batch_count"], found.len(), "{query}");
}

#[test]
fn searches_agree_with_a_plain_filter_across_changes_and_deletes() {
    let mut server = Server::unopened(chosen);
    let peer = server.start_with_peer();
    let mut random = Rng::with_seed(1);
    let mut model = Model::new();
    for step in 0..400 {
        let id = format!("B-{}", random.u8(..40));
        match random.u8(..8) {
            0 if model.remove(&id).is_some() => drop(server.trash(&id)),
            1 if model.contains_key(&id) => {
                let entry = server.trash(&id);
                peer.post(&format!("{entry}/restore")).is(200);
            }
            _ => drop(model.insert(id.clone(), write(&server, &id, random.u8(1..10), &attributes(&mut random, true)))),
        }
        if step > 50 {
            let limit = [1, 3, 100][step % 3];
            check_one_search(&peer, &model, &mut random, limit);
        }
    }
    server.assert_sound();
}

#[test]
fn searches_that_match_too_many_to_gather_agree_with_it_too() {
    let server = Server::start();
    let model = parking_lot::Mutex::new(Model::new());
    in_parallel(16, |thread| {
        let mut random = Rng::with_seed(thread as u64);
        for id in (0..500).map(|number| format!("B-{}", number * 16 + thread)) {
            let written = write(&server, &id, random.u8(1..10), &attributes(&mut random, false));
            model.lock().insert(id, written);
        }
    });
    let mut random = Rng::with_seed(2);
    (0..25).for_each(|_| check_one_search(&server, &model.lock(), &mut random, 1000));
    for order in ["id", "attribute:-n"] {
        let numbers = server.all(&format!("batches?where=n>-11&order={order}&columns=&limit=1000"));
        let is_number = |text: &str| NUMBERS.iter().any(|number| SortKey::of(number) == SortKey::of(text));
        let count = model
            .lock()
            .values()
            .filter(|(_, all)| all.text(&"n".parse().unwrap()).is_some_and(|text| is_number(&text)))
            .count();
        assert!(count > 5000 && numbers.as_array().unwrap().len() == count, "{count}");
    }
}

//! Seeded properties of the parsers that are ours. `tests/fuzz/` runs the same ones on coverage-guided input.

use batchvault::{
    http::urls::escape,
    intake::Disposition,
    model::{Attributes, Charset, Condition, FileName, SortKey, Time, json, time_zone},
};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::support::*;

#[path = "../fuzz/properties.rs"]
mod properties;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        ".*".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            (".*", inner).prop_map(|(key, value)| json!({key: value}))
        ]
    })
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn no_text_breaks_a_parser(text in r#"(filename\*?=|bytes=|=\?utf-8\?[BQ]\?|\?=|2026-03-04|T09:30:00|[ ;"\\/.%'=<>!^+e0-9{}\[\]:,-]|\PC){0,30}"#) {
        properties::text(text.as_bytes());
    }

    #[test]
    fn a_file_name_comes_through_either_form_of_disposition(name in r#"[a-z ;="'证]{1,12}\.jpg"#) {
        let browser = format!("form-data; name=\"f\"; filename=\"{}\"", name.replace('"', "%22"));
        for header in [browser, format!("form-data; filename*=utf-8''{}; name=f", escape(&name))] {
            prop_assert_eq!(Disposition::parse(header.as_bytes(), Charset::UTF_8).unwrap().file_name, Some(name.clone()));
        }
    }

    #[test]
    fn conditions_order_integers_as_numbers(left: i128, right: i128, zeros in 0..3usize) {
        let condition: Condition = format!("n<{right}").parse().unwrap();
        let stored = format!("{left}.{}", "0".repeat(zeros));
        let attributes = serde_json::from_str(&format!(r#"{{"n": "{stored}"}}"#)).unwrap();
        prop_assert_eq!(condition.judge(&attributes, None, &time_zone(None).unwrap()), (left < right).into());
        prop_assert_eq!(SortKey::of(&stored).cmp(&SortKey::of(&right.to_string())), left.cmp(&right));
    }

    #[test]
    fn a_time_reads_back_as_it_was_written(micros: i64) {
        let time = Time::from_micros(micros >> 6);
        prop_assert_eq!(time.to_string().parse::<Time>().unwrap(), time);
    }

    #[test]
    fn attributes_keep_their_meaning_whatever_their_layout(value in any_json()) {
        let attributes: Attributes = json::parse(format!("{:#}", json!({"a": value})).as_bytes(), "it").unwrap();
        prop_assert_eq!(serde_json::to_string(&attributes).unwrap(), json!({"a": value}).to_string());
    }

    #[test]
    fn a_valid_name_stays_inside_its_folder(text in r"[a./\\]{1,8}") {
        if let Ok(name) = text.parse::<FileName>() {
            prop_assert!(std::path::Path::new(name.as_str()).components().all(|part| matches!(part, std::path::Component::Normal(_))));
        }
    }
}

#[test]
fn a_body_with_changed_bytes_is_read_or_refused_and_never_gives_a_wrong_zip_entry() {
    let server = Server::start();
    let mut random = fastrand::Rng::with_seed(1);
    let stored = files([("d/a", noise(1, 40)), (&"long".repeat(40), noise(2, 40))]);
    server.store("a", &stored);
    let [zip, tar] =
        ["zip", "tar"].map(|format| server.get(&format!("batches/a/archive?format={format}")).is(200).bytes);
    for round in 0..600 {
        let mut body = [&zip, &tar, &form(&file_parts(&stored))][round % 3].clone();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..body.len());
            body[at] = [0, 255, body[at] ^ 1, random.u8(..)][random.usize(..4)];
        }
        let content_type =
            if round % 3 == 2 { format!("multipart/form-data; boundary={BOUNDARY}") } else { String::new() };
        let reply = server
            .put("batches/b")
            .header("content-type", content_type)
            .body(body)
            .send()
            .one_of([200, 201, 400, 409, 413, 415]);
        if reply.status < 300 && round % 3 == 0 {
            assert!(
                server
                    .contents("b")
                    .unwrap()
                    .values()
                    .all(|content| stored.values().any(|original| original == content))
            );
        }
    }
}

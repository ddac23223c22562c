//! `batchvault import`.

use std::fs;

use tempfile::TempDir;

use crate::support::*;

const OPTIONS: &str = "--root export --batch-column claim --file-column file --file-attributes page";
const CLEAN: &str = "claim,file,amount,loss_date,account,page
007,scans/007/front.txt,1200.50,2026-04-03,123456789012,1
007,scans/007/letters/é.txt,,,,2
B,scans/b.txt,-3,2026-12-25,,1
";

fn export() -> TempDir {
    let folder = temp_dir();
    let tree = [("scans/007/front.txt", "front"), ("scans/007/letters/e\u{301}.txt", "letter"), ("scans/b.txt", "b")];
    write_folder(folder.path().join("export"), &files(tree));
    folder
}

fn import(server: &Server, folder: &TempDir, index: impl AsRef<[u8]>, more: &str, code: i32) -> (String, String) {
    fs::write(folder.path().join("index"), index).unwrap();
    cli(folder, &format!("import claims index {OPTIONS} {more}")).against(server).exits(code)
}

#[track_caller]
fn assert_imported(server: &Server) {
    let attributes = json!([
        {"amount": "1200.50", "loss_date": "2026-04-03", "account": "123456789012"},
        {"amount": "-3", "loss_date": "2026-12-25"},
    ]);
    assert_eq!(pluck(&server.all("batches?"), "attributes"), attributes);
    assert_eq!(server.contents("007"), Some(files([("front.txt", "front"), ("letters/é.txt", "letter")])));
    assert_eq!(pluck(&server.all("files?where=page=1"), "name"), json!(["front.txt", "b.txt"]));
    assert_eq!(pluck(&server.all("batches?"), "version"), json!([1, 1]));
}

#[test]
fn an_index_as_people_save_it_gives_what_a_clean_one_does() {
    let folder = export();
    let german = "Export vom 1.1.2027;;\r\n\r\n CLAIM ;File;Amount;Loss Date;Account;Page;\r\n\
        007;.\\scans\\007\\FRONT.TXT;1.200,50;03.04.2026;123456789012;1\r\n;;;;;\r\n\
        B;scans\\b.txt;-3;25.12.2026;;1\r\n007;scans\\007\\letters\\é.txt;1200,50;;;2";
    let tabbed = CLEAN.replace(',', "\t").replace("1200.50", "1,200.50").replace("2026-04-03", "4/3/26");
    let utf16 = format!("\u{feff}{tabbed}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let legacy = encoding_rs::WINDOWS_1252.encode(german).0.into();
    for (index, more) in [
        (format!("\u{feff}{CLEAN}").into_bytes(), "--resumable-from 5"),
        (legacy, "--decimal-comma --date-order dmy --charset windows-1252"),
        (utf16, "--date-order mdy"),
    ] {
        let server = Server::start();
        assert_eq!(import(&server, &folder, index, more, 0).0, "3 rows imported, 0 there already, 0 failed\n");
        assert_imported(&server);
    }
}

#[test]
#[ignore = "needs Python with openpyxl"]
fn a_workbook_gives_its_dates_long_numbers_and_padded_ids() {
    let script = r#"python3 - <<'END'
import datetime, openpyxl
book = openpyxl.Workbook()
book.active.append(["Notes"])
sheet = book.create_sheet("Index")
for row in [["Export"], [], ["Claim", "File", "Amount", "Loss date", "Account", "Page"],
    [7, "scans/007/front.txt", 1200.5, datetime.date(2026, 4, 3), 123456789012, 1],
    ["007", "scans/007/letters/é.txt", None, None, None, 2], ["B", "scans/b.txt", -3, datetime.date(2026, 12, 25), None, 1]]:
    sheet.append(row)
sheet["A4"].number_format = "000"
sheet["C4"].number_format = '#,##0.00'
book.save("good")
sheet["E4"] = 1234567890123456789
book.save("rounded")
END"#;
    let folder = export();
    let server = Server::start();
    shell(&folder, script).succeeds();
    let [good, rounded] = ["good", "rounded"].map(|name| fs::read(folder.path().join(name)).unwrap());
    assert!(import(&server, &folder, rounded, "--dry-run", 1).1.contains(r#"row 4: column "Account": Excel has kept"#));
    import(&server, &folder, good, "", 0);
    assert_imported(&server);
}

#[test]
fn a_dry_run_names_every_problem_and_a_real_one_goes_on_past_them() {
    let folder = export();
    let server = Server::start();
    write_folder(folder.path().join("export"), &files([("c.txt", "c"), ("d.txt", "d"), ("stray", "s")]));
    let index = format!("{CLEAN}\nC,c.txt,1,03/04/2026,,\nC,gone.txt,2,,,\n,d.txt,,,,\nD,../index,1,2,3,4,5\n");
    let (_, problems) = import(&server, &folder, &index, "--dry-run", 1);
    for problem in [
        r#"row 6: column "loss_date": "03/04/2026" can be read in several ways"#,
        r#"there is no file "gone.txt""#,
        r#"column "amount": it is "2", and "1" in row 6"#,
        r#"row 8: column "claim": it is empty"#,
        "row 9: column 7: it has a value but no header",
        r#"no file "../index""#,
        r#"no row names "export/stray""#,
    ] {
        assert!(problems.contains(problem), "{problem} is not in\n{problems}");
    }
    server.get("").is(404);

    import(&server, &folder, &index, "--report report.csv", 1);
    assert_imported(&server);
    let report = fs::read_to_string(folder.path().join("report.csv")).unwrap();
    let imported = format!("4,B,scans/b.txt,b.txt,imported,{},", blake3::hash(b"b"));
    assert!(report.contains(&imported) && report.matches(",failed,").count() == 4, "{report}");
}

#[test]
fn a_repeat_finishes_without_new_versions_and_nothing_is_overwritten() {
    let folder = export();
    let server = Server::start();
    import(&server, &folder, CLEAN.rsplit_once("B,").unwrap().0, "", 0);
    assert!(import(&server, &folder, CLEAN, "--check", 1).1.contains("row 4"));
    let lost = server.hooks.lose_reply(|step| step.writes_head(), || import(&server, &folder, CLEAN, "", 0));
    assert!(lost.0.ends_with("0 failed\n"));
    assert_eq!(import(&server, &folder, CLEAN, "--check", 0).0, "3 rows in the archive, 0 failed\n");

    assert!(import(&server, &folder, CLEAN.replace("-3", "-4"), "", 1).1.contains("another value of \"amount\""));
    fs::write(folder.path().join("export/scans/b.txt"), "B").unwrap();
    for more in ["", "--check"] {
        assert!(import(&server, &folder, CLEAN, more, 1).1.contains("other content as \"b.txt\""));
    }
    assert_imported(&server);
}

#[test]
fn a_batch_gets_its_date_and_the_types_and_spellings_of_the_policy() {
    let folder = export();
    let server = Server::start();
    server.put("").json(json!({"attributes": {"NetAmount": {"type": "number"}}})).is(201);
    let index = "claim,file,page,net amount,opened\nB,scans/b.txt,1,\"1,200\",2019-05-04 09:30\n";
    for _ in 0..2 {
        import(&server, &folder, index, "--decimal-point --created-column opened --tz +02:00", 0);
    }
    let batch = server.json("batches/B");
    let expected = json!([{"NetAmount": 1200}, "2019-05-04T07:30:00Z", 1]);
    assert_eq!(json!([batch["attributes"], batch["created_at"], batch["version"]]), expected);
}

#[test]
fn an_index_that_would_lose_or_misread_a_row_stores_nothing() {
    let folder = export();
    let server = Server::start();
    let [a, b] = ["A,scans/007/front.txt,1", "B,scans/b.txt,1"];
    let header = "claim,file,page,note";
    for (index, problem) in [
        (format!("{header}\n{a},\"big\n{b},a 12\" pipe\n"), "row 2 has a double quote"),
        (format!("{header}\r\n{a},\"x\r\ny\"\r\n\r\n{b},\"12"), "row 4 has a double quote"),
        (format!("{header}\n{a},x\nclaim,file,note,page\n{b},y\n"), "row 3 is a header with other columns"),
        (format!("{a},x\n{header}\n{b},y\n"), "above the header"),
        (format!("{header}\n{a},1.200\n{b},\"12,5\"\n"), "row 2: column \"note\": the number can be read in two ways"),
        (format!("{header}\n{a},25/03/2026\n{b},03/25/2026\n"), "others with the month"),
        (format!("{header}\n{a},x\n,scans/b.txt,1,x\n"), "may be of this batch"),
        ("claim;path\n1;2".into(), "but \"claim\", \"path\""),
    ] {
        let (_, problems) = import(&server, &folder, index, "", 1);
        assert!(problems.contains(problem), "{problem} is not in\n{problems}");
    }
    assert!(import(&server, &folder, CLEAN, "--report export/scans/b.txt", 1).1.contains("no earlier report"));
    server.get("").is(404);

    import(&server, &folder, format!("{header},source\n{a},Claim,File\n"), "", 0);
    let (_, problems) = import(&server, &folder, format!("{header}\n{a},\nA,scans/b.txt,1,\n"), "", 1);
    assert!(problems.contains("has \"007/front.txt\" as \"front.txt\""), "{problems}");
}

//! The hooks file, and what the tests of each kind of hook share.

mod gates;
mod processors;
mod webhooks;

use crate::support::*;

/// A processor or a gate of `claims` that runs a line of shell.
fn table(kind: &str, name: &str, script: &str, more: &str) -> String {
    format!("[[{kind}]]\nname = '{name}'\ncollections = ['claims']\ncommand = ['sh', '-c', {script:?}]\n{more}\n")
}

#[track_caller]
fn status(api: &Api, name: &str) -> Value {
    let all = api.all("/v1/hooks?limit=1");
    all.as_array().unwrap().iter().find(|hook| hook["name"] == name).unwrap().clone()
}

#[track_caller]
pub fn catch_up(api: &Api) {
    eventually("the hooks catch up", || {
        pluck(&api.all("/v1/hooks?"), "behind").as_array().unwrap().iter().all(|behind| behind == 0)
    });
}

fn lines_of(folder: &TempDir, name: &str) -> Vec<String> {
    std::fs::read_to_string(folder.path().join(name)).unwrap_or_default().lines().map(String::from).collect()
}

#[track_caller]
fn assert_all_end(process_ids: &[String]) {
    assert!(!process_ids.is_empty());
    // A zombie has no command line.
    let has_ended = |id: &String| std::fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default().is_empty();
    eventually("the processes end", || process_ids.iter().all(has_ended));
}

#[test]
fn a_bad_hooks_file_stops_the_start_with_its_line_and_cause() {
    let folder = temp_dir();
    let gate = "[[gate]]\nname = 'g'\ncollections = ['*']\ncommand = ['true']\n";
    let webhook = "[[webhook]]\nname = 'w'\ncollections = ['*']\nurl = 'http://127.0.0.1:1'\nsecret_env = 'SECRET'\n";
    let cases = [
        (format!("{gate}timeout = 5"), 5, "unknown field `timeout`"),
        (format!("{gate}timeout_seconds = 0"), 5, "nonzero"),
        (format!("{gate}types = ['pdf']"), 5, "application/pdf"),
        (format!("{gate}types = ['image/*', 'application/vnd.ms-', 'image/jpg']"), 5, "none is \"image/jpg\""),
        (webhook.replace("SECRET", "c2VjcmV0cw=="), 5, "not the secret"),
        (format!("{gate}\n{}", webhook.replace("'w'", "'g'")), 7, "another hook has the name"),
        (format!("{gate}[[processor]]\nname = 'p'\ncollections = ['*']"), 5, "missing field `command`"),
        (gate.replace("['true']", "'true'"), 4, "expected a sequence"),
        (gate.replace("['true']", "[]"), 4, "empty"),
        (gate.replace("'*'", "'cla*'"), 3, "collection name"),
        (gate.replace("'g'", "“g”"), 2, ""),
        (gate.replace("'g'", "'a.b'"), 2, "hook name"),
        (gate.replace("[[gate]]", "[[gates]]"), 1, "unknown field `gates`"),
        (gate.replace("[[gate]]", "[gate]"), 1, "[[gate]]"),
        (webhook.replace("http://", ""), 4, "https://"),
        (webhook.replace("SECRET", "UNSET"), 5, "is not set"),
        (webhook.replace("SECRET", "NOT_BASE64"), 5, "Base64"),
        (webhook.replace("SECRET", "whsec_c2VjcmV0"), 5, "not the secret"),
    ];
    for (text, line, cause) in cases {
        std::fs::write(folder.path().join("hooks.toml"), &text).unwrap();
        let mut serve = cli(&folder, "serve --hooks hooks.toml --listen 127.0.0.1:0");
        let errors = serve.envs([("SECRET", "whsec_c2VjcmV0"), ("NOT_BASE64", "hunter2!")]).exits(1).1;
        assert!(errors.contains(&format!("hooks.toml, line {line}: ")) && errors.contains(cause), "{text}\n{errors}");
        assert!(
            !errors.contains("c2VjcmV0")
                && !errors.contains("hunter2")
                && !folder.path().join("batchvault-data").exists()
        );
    }
    // As Notepad and PowerShell save it.
    let windows = format!("\u{feff}{}", gate.replace('\n', "\r\n"));
    for bytes in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(folder.path().join("hooks.toml"), bytes).unwrap();
        assert_eq!(batchvault::hooks::HookFile::read(&folder.path().join("hooks.toml")).unwrap().gates.len(), 1);
    }
}

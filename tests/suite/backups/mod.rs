//! Backups: taking, pruning, checking and restoring them, and healing from them.

mod healing;
mod one_batch;
mod running;

use std::{fs, path::PathBuf, process::Command};

use age::secrecy::ExposeSecret;
use batchvault::{
    backup::{
        BackupSettings,
        repository::{Identities, Recipients, Repository},
    },
    vault::Settings,
};

use crate::{snapshots, support::*};

/// A folder with a key, and a repository that is in it or, on the shared back end, in S3.
pub struct Safe {
    folder: TempDir,
    pub location: String,
    pub recipient: String,
}

impl Safe {
    pub fn new() -> Self {
        let safe = Self::local();
        let is_shared = std::env::var_os("BATCHVAULT_TEST_BACKEND").is_some();
        Self { location: if is_shared { new_prefix() } else { safe.location.clone() }, ..safe }
    }

    pub fn local() -> Self {
        let folder = temp_dir();
        let location = folder.path().join("repository").display().to_string();
        let mut safe = Self { folder, location, recipient: String::new() };
        safe.change_key();
        safe
    }

    #[expect(deprecated, reason = "it is the kind that age-keygen makes")]
    fn change_key(&mut self) {
        let key = age::x25519::Identity::generate();
        self.recipient = key.to_public().to_string();
        fs::write(self.key(), format!("# public key: {}\n{}\n", self.recipient, key.to_string().expose_secret()))
            .unwrap();
    }

    pub fn key(&self) -> PathBuf {
        self.folder.path().join("key.txt")
    }

    pub fn settings(&self, identities: &[PathBuf]) -> BackupSettings {
        BackupSettings {
            repository: Repository::at(self.location.as_ref(), Identities::read(identities).unwrap()).unwrap(),
            recipients: Recipients::new([self.recipient.parse().unwrap()]).unwrap(),
            interval: HOUR,
            keep: 30 * DAY,
            bytes_per_second: None,
        }
    }

    /// It has the public key alone.
    pub fn server(&self) -> Server {
        Server::with(chosen, Settings { backups: Some(self.settings(&[])), ..Settings::default() }, Default::default())
    }

    fn healing_server(&self) -> Server {
        let backups = Some(self.settings(&[self.key()]));
        Server::with(chosen, Settings { backups, ..Settings::default() }, Default::default())
    }

    /// `R` stands for the repository and its key.
    fn cli(&self, arguments: &str) -> Command {
        cli(&self.folder, &arguments.replace(" R", &format!(" {} --identity key.txt", self.location)))
    }

    fn restored(&self, flags: &str) -> Server {
        snapshots::restored(&format!("{} --identity {} {flags}", self.location, self.key().display()), chosen)
    }

    fn names(&self) -> Vec<String> {
        let lines = cli(&self.folder, &format!("backup list {} --json", self.location)).succeeds();
        lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["name"].as_str().unwrap().into())
            .collect()
    }

    fn packs(&self) -> Vec<PathBuf> {
        paths_in(&self.location).into_iter().filter(|path| path.to_str().unwrap().contains(".pack.")).collect()
    }
}

pub fn back_up(api: &Api) -> Value {
    api.post("/v1/backups").is(201).json()
}

#[test]
fn a_backup_restores_to_the_same_answers_with_its_tokens_and_the_log_of_the_store() {
    let safe = Safe::new();
    let server = safe.server();
    snapshots::stock(&server);
    let reader = server.grant("reader", "claims", &["read"]);
    let upload = crate::tus::begin(&server, 4);
    crate::tus::append(&server, &upload, 0, b"ab").is(204);
    let first: Value = serde_json::from_str(&safe.cli("backup now --json").against(&server).succeeds()).unwrap();
    assert_eq!(json!([first["batch_count"], first["lacking"]]), json!([6, []]));
    server.store("late", [("f", "late")]);
    let before = snapshots::answers(&server);
    let second = back_up(&server);
    assert_eq!(second["copied_packs"], 1);
    assert_eq!(pluck(&server.all("/v1/backups?"), "name"), json!([second["name"], first["name"]]));
    assert!(safe.cli("backup verify R").succeeds().contains("no damage in 2 backups"));
    let store = server.vault().store();
    drop(server);

    let server = safe.restored("");
    assert_eq!(snapshots::answers(&server), before);
    assert_ne!(server.vault().store(), store);
    server.with_token(&reader.token).get("batches/late").is(200);
    crate::tus::append(&server, &upload, 2, b"cd").is(204);
    server.patch("batches/resumed", json!({"files": {"f": {"upload": upload}}})).is(200);
    let actions = pluck(&server.all("/v1/events?"), "action").to_string();
    assert!(["restore", "backup", "create_token"].iter().all(|action| actions.contains(action)), "{actions}");
    server.assert_sound();
    assert_eq!(safe.restored(&format!("--name {}", first["name"].as_str().unwrap())).contents("late"), None);
}

#[test]
fn a_repository_gives_nothing_away_and_opens_only_with_its_key() {
    let safe = Safe::local();
    let server = safe.server();
    server.post("batches/CL-hidden?attribute=ssn=078-05-1120").files([("passport.jpg", "the picture")]).is(201);
    server.store("CL-hidden", [("rotten.jpg", noise(1, 999))]);
    server.harm(Harm::FlipByte, &noise(1, 999));
    back_up(&server);
    for needle in ["claims", "CL-hidden", "078-05", "passport", "rotten", "the picture"] {
        assert_eq!(occurrences(&safe.location, needle.as_bytes()), []);
        assert!(!paths_in(&safe.location).iter().any(|path| path.to_str().unwrap().contains(needle)));
    }
    let other = Safe::local();
    for keys in [String::new(), format!("--identity {}", other.key().display())] {
        for command in ["backup verify", "restore --data-dir new"] {
            let errors = cli(&other.folder, &format!("{command} {} {keys}", safe.location)).exits(4).1;
            assert!(errors.contains(&safe.recipient), "{errors}");
        }
    }
    assert!(!other.folder.path().join("new").exists());

    let key = fs::read_to_string(safe.key()).unwrap().replace('\n', " \r\n");
    let utf16: Vec<u8> = format!("\u{feff}{key}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [format!("\u{feff}{key}").into_bytes(), utf16] {
        fs::write(safe.key(), saved).unwrap();
        assert!(safe.cli("backup verify R").exits(7).0.contains("rotten.jpg"));
    }
    fs::write(safe.key(), &safe.recipient).unwrap();
    assert!(safe.cli("backup verify R").exits(2).1.contains("not a key file"));
}

#[test]
fn the_server_wants_a_public_key_or_to_be_told_that_there_is_none() {
    let safe = Safe::local();
    let secret = fs::read_to_string(safe.key()).unwrap().lines().last().unwrap().to_owned();
    assert!(safe.cli("serve --backup-to b").exits(2).1.contains("--backup-plain"));
    let errors = safe.cli(&format!("serve --backup-to b --backup-recipient {secret}")).exits(2).1;
    assert!(errors.contains("public key") && !errors.contains(&secret));
    let server = Server::start();
    server.post("/v1/backups").refused(409, "--backup-to");
    assert!(!server.get("/metrics").is(200).text().contains("backup_age"));
}

#[test]
fn verify_finds_any_file_of_a_repository_that_is_changed_cut_lost_or_swapped() {
    let safe = Safe::local();
    let server = safe.server();
    server.store("a", [("large", noise(0, 700_000)), ("small", noise(1, 10))]);
    server.store("b", [("f", noise(2, 1000))]);
    back_up(&server);
    for path in paths_in(&safe.location) {
        let bytes = fs::read(&path).unwrap();
        for offset in [2, bytes.len() / 2, bytes.len() - 3] {
            flip_byte(&path, offset);
            safe.cli("backup verify R").exits(7);
            fs::write(&path, &bytes[..offset]).unwrap();
            safe.cli("backup verify R").exits(7);
            fs::write(&path, &bytes).unwrap();
        }
    }
    let [one, other] = safe.packs().try_into().unwrap();
    let aside = safe.folder.path().join("aside");
    [(&one, &aside), (&other, &one), (&aside, &other)].iter().for_each(|(from, to)| fs::rename(from, to).unwrap());
    let found = safe.cli("backup verify R").exits(7).0;
    assert!(found.contains("\"large\"") && found.contains("\"f\""), "{found}");

    [one, other].iter().for_each(|path| fs::remove_file(path).unwrap());
    safe.cli("backup verify R").exits(7);
    assert_eq!(back_up(&server)["copied_packs"], 2);
    safe.cli("backup verify R").succeeds();
}

#[test]
fn old_backups_go_with_what_was_erased_and_the_kept_ones_stay_whole() {
    let safe = Safe::local();
    let backups = Some(BackupSettings { recipients: Recipients::default(), ..safe.settings(&[]) });
    let server = Server::with(chosen, Settings { backups, ..Settings::default() }, Default::default());
    server.set_clock("2030-01-01T01:00:00Z");
    server.store("a", [("secret", "to be erased"), ("kept", "to be kept")]);
    let first = back_up(&server);
    server.purge("a", "secret");
    server.advance(DAY);
    back_up(&server);
    assert_eq!(occurrences(&safe.location, b"to be erased").len(), 1, "a later backup has copied it again");
    for _ in 0..3 {
        server.advance(HOUR);
        back_up(&server);
    }
    assert_eq!(safe.names().len(), 5);
    server.advance(28 * DAY);
    back_up(&server);
    assert!(safe.names().len() == 3 && safe.names()[0] == first["name"]);
    server.advance(DAY);
    back_up(&server);
    assert_eq!((safe.names().len(), occurrences(&safe.location, b"to be erased")), (3, vec![]));
    assert_eq!(paths_in(&safe.location).len(), 1 + 3 * 3 + 1);
    cli(&safe.folder, "backup verify repository").succeeds();
    cli(&safe.folder, "salvage out --data-dir repository/sets/plain").succeeds();
    assert_eq!(read_folder(safe.folder.path().join("out")), files([("claims/a/kept", "to be kept")]));
}

#[test]
fn after_a_change_of_key_the_new_one_alone_restores_and_the_old_copies_expire() {
    let mut safe = Safe::local();
    let mut server = safe.server();
    server.store("a", &pages(0, 3, 1000));
    back_up(&server);
    safe.change_key();
    server.settings.backups = Some(safe.settings(&[]));
    server.restart();
    assert_eq!(back_up(&server)["copied_packs"], 1);
    assert!(safe.restored("").contents("a") == Some(pages(0, 3, 1000)));
    assert!(safe.cli("backup verify R").exits(0).1.contains("not checked"));
    server.advance(31 * DAY);
    back_up(&server);
    assert_eq!(safe.packs().len(), 1);
}

#[test]
fn only_a_store_that_was_restored_from_a_repository_can_take_it_over() {
    let safe = Safe::new();
    let first = safe.server();
    first.store("a", [("f", "1")]);
    back_up(&first);
    let stranger = safe.server();
    stranger.post("/v1/backups").refused(409, "another store");
    assert!(safe.cli("backup adopt").against(&stranger).exits(5).1.contains("not restored from"));

    let mut second = safe.restored("");
    second.settings.backups = Some(safe.settings(&[]));
    second.restart();
    second.post("/v1/backups").refused(409, "backup adopt");
    safe.cli("backup adopt").against(&second).succeeds();
    assert_eq!(back_up(&second)["copied_packs"], 0);
    first.post("/v1/backups").refused(409, "another store");
    assert_eq!(safe.names().len(), 2);
}

#[test]
fn a_copy_of_a_store_is_shut_out_once_the_other_has_backed_up() {
    let safe = Safe::local();
    let settings = Settings { backups: Some(safe.settings(&[])), ..Settings::default() };
    let mut original = Server::with(embedded, settings.clone(), Default::default());
    original.store("a", [("f", "1")]);
    back_up(&original);
    original.stop();
    let copied = |folder: &std::path::Path| {
        let backend = embedded(folder);
        write_folder(&backend.data_dir, &read_folder(&original.backend.data_dir));
        backend
    };
    let copy = Server::with(copied, settings, Default::default());
    original.restart();
    back_up(&original);
    copy.post("/v1/backups").refused(409, "a copy of this store");
    safe.cli("backup adopt").against(&copy).succeeds();
    back_up(&copy);
    original.post("/v1/backups").refused(409, "a copy of this store");
}

#[test]
fn pruning_leaves_what_is_not_ours_and_a_restore_from_damaged_rows_makes_no_store() {
    let safe = Safe::local();
    let foreign = files([("sets/train/data.parquet", "x"), ("sets/plain/data.parquet", "y")]);
    write_folder(&safe.location, &foreign);
    let server = safe.server();
    server.store("a", [("f", "1")]);
    back_up(&server);
    let repository = read_folder(&safe.location);
    assert!(foreign.keys().all(|path| repository.contains_key(path)));

    let rows = repository.keys().find(|path| path.ends_with(".parquet.age")).unwrap();
    flip_byte(&PathBuf::from(&safe.location).join(rows), 500);
    assert!(safe.cli("restore R --data-dir out").exits(7).1.contains("--name"));
    assert!(!safe.folder.path().join("out").exists());
}

#[test]
fn a_copy_that_has_lost_its_end_gives_every_file_before_its_last_chunk() {
    let safe = Safe::local();
    let server = safe.server();
    server.store("a", &pages(0, 200, 10_000));
    back_up(&server);
    let copy = fs::OpenOptions::new().write(true).open(&safe.packs()[0]).unwrap();
    copy.set_len(copy.metadata().unwrap().len() - 10).unwrap();
    let (report, _) = safe.cli("restore R --data-dir out --json").exits(7);
    assert!(report.contains("damaged_trailer") && !report.contains("damaged_file"), "{report}");
}

#[test]
#[ignore = "needs age"]
fn the_drill_of_the_recovery_page_works_as_written() {
    let script = blocks_of("docs/recovery.md", "## The drill", "sh").concat();
    let folder = temp_dir();
    let address = format!("127.0.0.1:{}", free_port());
    let setup = "PATH=$(dirname $BATCHVAULT):$PATH; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT";
    let mut drill = shell(&folder, &format!("{setup}\n{script}"));
    let output = drill.env("BATCHVAULT_LISTEN", &address).env("BATCHVAULT_URL", format!("http://{address}")).succeeds();
    assert!(output.contains("restored 1 batch with 2 files") && output.contains("wrote 2 files"), "{output}");
}

#[test]
fn a_backup_is_not_merged_into_a_store_that_has_only_tokens() {
    let safe = Safe::new();
    let server = safe.server();
    server.store("a", [("f", "x")]);
    let status = || safe.cli("status").against(&server).succeeds();
    assert!(status().contains("backups  none yet"));
    back_up(&server);
    assert!(status().contains("backups  up to"));
    let mut target = Server::start();
    target.grant("left", "*", &["read"]);
    target.stop();
    let restore = format!("restore {} --identity {}", safe.location, safe.key().display());
    assert!(cli_on(&target.backend, &restore).exits(1).1.contains("not empty"));
    target.restart();
    assert_eq!(target.all("/v1/collections?"), json!([]));
}

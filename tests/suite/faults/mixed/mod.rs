//! Every kind of work at once, with hooks, sweeps and backups running, while something fails.

mod clerk;
mod link;

use std::{
    fs,
    process::Command,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use parking_lot::{Mutex, RwLock};
use rustix::process::Signal;

use self::{clerk::Clerk, link::Link};
use super::scale;
use crate::support::*;

const CLERKS: usize = 4;
const SERVE: &str = "serve --log warn --hooks hooks.toml --sweep-seconds 1 --grace-seconds 5 --compact-seconds 30 \
    --backup-to repository --backup-plain --backup-seconds 5 --backup-keep-days 1";
const HOOKS: &str = r#"
[[processor]]
name = "seen"
collections = ["claims"]
types = ["image/"]
command = ["echo", "{}"]

[[gate]]
name = "open"
collections = ["claims"]
types = ["image/"]
command = ["true"]
"#;

struct Office {
    servers: RwLock<Vec<Api>>,
    steps: AtomicU64,
    checkpoints: Mutex<String>,
}

fn serve(command: &mut Command) -> Process {
    fs::write(command.get_current_dir().unwrap().join("hooks.toml"), HOOKS).unwrap();
    Process::spawn(command.env("BATCHVAULT_ADMIN_TOKEN", TOKEN))
}

fn serve_in(folder: &TempDir) -> Process {
    serve(&mut cli(folder, SERVE))
}

impl Office {
    /// Keeps the clerks at work while `faults` runs, and then checks their batches, the log, the hooks and a backup.
    fn run(folder: &TempDir, servers: &[&Process], faults: impl Fn(&Self) + Sync) {
        let office = Self {
            servers: RwLock::new(servers.iter().map(|server| server.api.clone()).collect()),
            steps: 0.into(),
            checkpoints: Mutex::default(),
        };
        office.first().put("").json(json!({"trash_seconds": 30 * DAY.as_secs()})).is(201);
        let is_open = AtomicBool::new(true);
        in_parallel(CLERKS + 1, |number| {
            let _close = Finally(|| is_open.store(false, Relaxed));
            if number == CLERKS {
                office.works_on();
                faults(&office);
                return office.works_on();
            }
            let mut clerk = Clerk::new(&office.servers, number);
            while is_open.load(Relaxed) {
                clerk.step();
                office.steps.fetch_add(1, Relaxed);
            }
        });
        let api = office.first();
        cli(folder, &format!("audit verify claims {}", office.checkpoints.lock())).against(&api).succeeds();
        eventually("the hooks catch up", || api.json("/v1/status")["hook_behind"] == 0);
        assert_eq!(api.post("/v1/scrub").is(200).json()["findings"], json!([]));
        assert_eq!(api.post("/v1/backups").is(201).json()["lacking"], json!([]));
    }

    fn first(&self) -> Api {
        self.servers.read()[0].clone()
    }

    /// Waits for the clerks to get more done, and notes a checkpoint that the log must keep.
    #[track_caller]
    fn works_on(&self) {
        let before = self.steps.load(Relaxed);
        eventually("the clerks get on", || self.steps.load(Relaxed) > before + 40);
        let reply = self.first().get("events/checkpoint").send();
        if reply.status == 200 {
            let checkpoint = reply.json();
            *self.checkpoints.lock() +=
                &format!(" --checkpoint {}:{}", checkpoint["seq"], checkpoint["hash"].as_str().unwrap());
        }
    }

    /// Takes the other servers out, as a load balancer does with those that are not ready.
    fn route_to(&self, servers: &[&Process]) {
        *self.servers.write() = servers.iter().map(|server| server.api.clone()).collect();
    }
}

fn verify(folder: &TempDir, server: Process) {
    server.stop();
    cli(folder, "verify").succeeds();
    cli(folder, "backup verify repository").succeeds();
}

#[test]
fn kills_lose_nothing_of_the_trash_moves_holds_hooks_or_backups() {
    let folder = temp_dir();
    let first = serve_in(&folder);
    let last = Mutex::new(None::<Process>);
    Office::run(&folder, &[&first], |office| {
        for _ in 0..4 * scale() {
            let mut last = last.lock();
            last.as_ref().unwrap_or(&first).signal(Signal::KILL);
            // It is refused until the killed server has let go of the store.
            eventually("the store verifies", || cli(&folder, "verify").output().unwrap().status.success());
            office.route_to(&[last.insert(serve_in(&folder))]);
            office.works_on();
        }
    });
    verify(&folder, last.into_inner().unwrap());
}

#[test]
#[ignore = "needs libfaketime"]
fn a_clock_that_jumps_either_way_loses_nothing_and_stops_nothing() {
    let folder = temp_dir();
    let set_clock = |offset| batchvault::disk::write_atomically(&folder.path().join("offset"), offset).unwrap();
    set_clock(b"+0d");
    let clock = "export LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketimeMT.so.1) FAKETIME_TIMESTAMP_FILE=$PWD/offset";
    let steady = "export FAKETIME_CACHE_DURATION=1 FAKETIME_DONT_FAKE_MONOTONIC=1";
    let server = serve(&mut shell(&folder, &format!("{clock}; {steady}; exec $BATCHVAULT {SERVE}")));
    let days_ahead = || {
        let made = server.put(&format!("/v1/collections/{}", fastrand::u64(..))).is(201).json();
        let time: jiff::Timestamp = made["created_at"].as_str().unwrap().parse().unwrap();
        (time.duration_since(jiff::Timestamp::now()).as_secs_f64() / DAY.as_secs_f64()).round()
    };
    Office::run(&folder, &[&server], |office| {
        for (offset, days) in [(b"+3d", 3.0), (b"-3d", -3.0), (b"+0d", 0.0)].repeat(scale().div_ceil(4) as usize) {
            set_clock(offset);
            eventually("the clock has jumped", || days_ahead() == days);
            office.works_on();
            server.post("/v1/backups").is(201);
        }
    });
    verify(&folder, server);
}

#[test]
#[ignore = "needs PostgreSQL and MinIO installed"]
fn a_server_that_is_cut_off_holds_no_other_up_and_loses_nothing_when_its_requests_arrive_late() {
    let services = Services::start();
    let [to_index, to_packs] = ["postgres", "s3"].map(|service| Link::to(services.port(service)));
    let setup = format!(
        "BATCHVAULT_TEST_POSTGRES=postgres://batchvault@127.0.0.1:{}/postgres; export AWS_ENDPOINT_URL=http://127.0.0.1:{}",
        to_index.port, to_packs.port
    );
    let [near, far] = ["", &setup].map(|setup| serve(&mut services.command(setup, SERVE)));
    Office::run(&services.0, &[&near, &far], |office| {
        for link in [&to_index, &to_packs].repeat(scale().div_ceil(4) as usize) {
            link.cut_during(|| {
                far.get("/readyz").is(503);
                office.route_to(&[&near]);
                office.works_on();
            });
            eventually("it is ready again", || far.get("/readyz").send().status == 200);
            office.route_to(&[&near, &far]);
            office.works_on();
        }
    });
    services.command("", "verify").succeeds();
}

#[test]
#[ignore = "needs PostgreSQL and MinIO installed"]
fn a_failover_to_a_synchronous_standby_loses_nothing_under_load() {
    let services = Services::start();
    services.add_standby();
    services.sql(".", "ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf();");
    eventually("it is synchronous", || {
        services.sql(".", "SELECT sync_state FROM pg_stat_replication").trim() == "sync"
    });
    let hosts = "127.0.0.1:$(cat postgres.port),127.0.0.1:$(cat standby/postgres.port)";
    let setup = format!("BATCHVAULT_TEST_POSTGRES=postgres://batchvault@{hosts}/postgres");
    let [one, other] = [(); 2].map(|()| serve(&mut services.command(&setup, SERVE)));
    Office::run(&services.0, &[&one, &other], |_| {
        services.run("stop . postgres");
        services.sql("standby", "SELECT pg_promote();");
    });
    services.command(&setup, "verify").succeeds();
}

/// Resident MiB, descriptors and child processes.
fn footprint(server: &Process) -> [usize; 3] {
    let process = format!("/proc/{}", server.child.id());
    let status = fs::read_to_string(format!("{process}/status")).unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap().trim().trim_end_matches(" kB");
    let parent = format!("PPid:\t{}\n", server.child.id());
    let is_child =
        |entry: &fs::DirEntry| fs::read_to_string(entry.path().join("status")).is_ok_and(|it| it.contains(&parent));
    [
        resident.parse::<usize>().unwrap() >> 10,
        fs::read_dir(format!("{process}/fd")).unwrap().count(),
        fs::read_dir("/proc").unwrap().flatten().filter(is_child).count(),
    ]
}

/// The long form takes 20 minutes, and prints what the server holds at the end of each.
#[test]
fn a_long_load_leaves_no_descriptor_or_child_behind() {
    let folder = temp_dir();
    let server = serve_in(&folder);
    let (rounds, round) = if scale() == 1 { (2, Duration::from_secs(2)) } else { (scale(), Duration::from_mins(1)) };
    Office::run(&folder, &[&server], |office| {
        for number in 1..=rounds {
            std::thread::sleep(round);
            office.works_on();
            let [mib, descriptors, children] = footprint(&server);
            println!(
                "{number}: {} steps, {mib} MiB, {descriptors} descriptors, {children} children",
                office.steps.load(Relaxed)
            );
        }
    });
    // The decoders stay, for the next file.
    eventually("it holds no more than an idle server", || matches!(footprint(&server), [_, ..100, ..=6]));
    verify(&folder, server);
}

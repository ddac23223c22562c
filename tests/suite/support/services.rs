//! PostgreSQL and S3, to fail at will.

use super::{Outcome, Process, TOKEN, TempDir, shell, temp_dir};

/// A PostgreSQL and an S3 server of the test's own, to stop and start.
pub struct Services(pub TempDir, String);

impl Services {
    pub fn start() -> Self {
        let folder = temp_dir();
        let variables = shell(&folder, "$PROJECT/scripts/services start .").succeeds();
        Self(folder, variables)
    }

    pub fn run(&self, arguments: &str) {
        shell(&self.0, &format!("$PROJECT/scripts/services {arguments}")).succeeds();
    }

    pub fn command(&self, setup: &str, arguments: &str) -> std::process::Command {
        let place =
            "--data-dir $(mktemp -d -p .) --index \"$BATCHVAULT_TEST_POSTGRES\" --packs $BATCHVAULT_TEST_S3/store";
        shell(&self.0, &format!("{}\n{setup}\nexec $BATCHVAULT {arguments} {place}", self.1))
    }

    /// `node` is `.` or `standby`.
    pub fn sql(&self, node: &str, statements: &str) -> String {
        let psql = format!("psql -Atq -h 127.0.0.1 -p $(cat {node}/postgres.port) -U batchvault postgres");
        shell(&self.0, &format!("echo \"{statements}\" | {psql}")).succeeds()
    }

    /// Starts a replica of PostgreSQL in `standby`.
    pub fn add_standby(&self) {
        let copy = "mkdir standby; pg_basebackup -h 127.0.0.1 -p $(cat postgres.port) -U batchvault -R -c fast -D standby/postgres
            chown -R --reference=postgres standby/postgres; chmod 700 standby/postgres; chmod o+x standby";
        shell(&self.0, copy).succeeds();
        self.run("start standby postgres");
    }

    /// `service` is `postgres` or `s3`.
    pub fn port(&self, service: &str) -> u16 {
        std::fs::read_to_string(self.0.path().join(format!("{service}.port"))).unwrap().trim().parse().unwrap()
    }

    pub fn serve(&self) -> Process {
        Process::spawn(self.command("", "serve --sweep-seconds 1").env("BATCHVAULT_ADMIN_TOKEN", TOKEN))
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        self.run("stop standby postgres");
        self.run("stop .");
    }
}

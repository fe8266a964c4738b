use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, RwLock};

use sea_orm::ConnectionTrait;

use super::{Client, Value, text};

pub struct Server {
    pub folder: tempfile::TempDir,
    pub first_key: String,
    /// Clients share it, since a restart takes another port.
    url: Arc<RwLock<String>>,
    child: Child,
}

pub fn postgres() -> Option<String> {
    std::env::var("AMBIT_TEST_POSTGRES").ok()
}

/// The program, with no setting or key from the machine's environment.
pub fn ambit() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ambit"));
    command.env_clear();
    command
}

/// Starts a server, and gives what it printed up to the line with its address.
pub fn launch(mut command: Command) -> (Child, String, String) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let (mut output, mut printed) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    while !printed.contains("listening on") {
        assert!(output.read_line(&mut printed).unwrap() > 0, "the server did not start: {printed}");
    }
    std::thread::spawn(move || std::io::copy(&mut output, &mut std::io::sink()));
    let url =
        printed.split_whitespace().find(|word| word.starts_with("http://")).unwrap().trim_end_matches('.').to_owned();
    (child, url, printed)
}

impl Server {
    pub async fn start(settings: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut head = "listen = '127.0.0.1:0'\n".to_owned();
        if let Some(url) = postgres() {
            let name = format!("test_{:016x}", fastrand::u64(..));
            sea_orm::Database::connect(&url)
                .await
                .unwrap()
                .execute_unprepared(&format!("CREATE DATABASE {name}"))
                .await
                .unwrap();
            head += &format!("database_url = '{}/{name}'\n", url.rsplit_once('/').unwrap().0);
        }
        let knowledge = if settings.contains("[knowledge]") { "" } else { "\n[knowledge]\nembeddings = 'off'\n" };
        std::fs::write(folder.path().join("ambit.toml"), head + settings + knowledge).unwrap();
        let (child, url, printed) = launch(Self::serve(&folder, "warn,genai=off"));
        let first_key = printed.split_whitespace().find(|word| word.starts_with("amb_key_")).unwrap().to_owned();
        Self { folder, first_key, url: Arc::new(RwLock::new(url)), child }
    }

    fn serve(folder: &tempfile::TempDir, log_level: &str) -> Command {
        let mut command = ambit();
        let log = std::fs::File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
        command.arg("serve").current_dir(folder).env("AMBIT_LOG", log_level).stderr(log);
        command
    }

    pub fn url(&self) -> String {
        self.url.read().unwrap().clone()
    }

    pub fn client(&self, token: &str) -> Client {
        Client::new(self.url.clone(), token)
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("ambit-data")
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }

    pub fn restart(&mut self) {
        self.restart_logging("warn,genai=off");
    }

    pub fn restart_logging(&mut self, level: &str) {
        self.kill();
        let (child, url, printed) = launch(Self::serve(&self.folder, level));
        assert!(!printed.contains("amb_key_"), "a key is printed only once");
        (self.child, *self.url.write().unwrap()) = (child, url);
    }

    pub fn terminate(&self) {
        assert!(Command::new("kill").arg(self.pid().to_string()).status().unwrap().success());
    }

    pub fn has_exited_cleanly(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some_and(|status| status.success())
    }

    /// Runs a command in the server's folder, as its first owner.
    pub async fn command(&self, arguments: &[&str]) -> Output {
        let mut command = ambit();
        command
            .args(arguments)
            .current_dir(&self.folder)
            .env("AMBIT_URL", self.url())
            .env("AMBIT_KEY", &self.first_key);
        tokio::process::Command::from(command).output().await.unwrap()
    }

    /// The owner of another organization, and that organization's id.
    pub async fn stranger(&self) -> (Client, String) {
        let made: Value = serde_json::from_slice(&self.command(&["org", "create", "Other"]).await.stdout).unwrap();
        (self.client(&text(&made["apiKey"])), text(&made["organizationId"]))
    }

    /// For states that only time could bring about.
    pub async fn sql(&self, statement: &str) {
        let settings = std::fs::read_to_string(self.folder.path().join("ambit.toml")).unwrap();
        let url = settings.split('\'').find(|part| part.starts_with("postgres://")).map(str::to_owned);
        let url = url.unwrap_or_else(|| format!("sqlite://{}", self.data().join("ambit.db").display()));
        assert!(
            sea_orm::Database::connect(url).await.unwrap().execute_unprepared(statement).await.unwrap().rows_affected()
                > 0
        );
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("the server's log:\n{:.4000}", log);
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

//! The `ambit` program.

mod allocator;
mod client;
mod commands;
mod config;
mod http;
mod server;
mod telemetry;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use client::Client;
use config::Config;

/// A server for AI agents that work with Salesforce.
#[derive(Parser)]
#[command(name = "ambit", version)]
enum Command {
    /// Runs the server. Its first start makes an organization, and prints the owner's key.
    Serve(ConfigFile),
    /// Shows an agent at work on a practice org. It needs no key and no network.
    Demo {
        /// Exits after the three exchanges.
        #[arg(long)]
        once: bool,
        /// Where its server listens. Port 0 is any free one.
        #[arg(long, default_value = "127.0.0.1:0")]
        listen: SocketAddr,
    },
    /// Manages organizations, directly in the database.
    #[command(subcommand)]
    Org(OrgCommand),
    /// Chats with an agent in the terminal.
    Chat {
        /// Its id or slug.
        agent: String,
        #[command(flatten)]
        client: Client,
    },
    /// Moves agents between servers as files.
    #[command(subcommand)]
    Agent(commands::agent::Command),
    /// Tries a version's scenarios as dry runs. Exits with 2 if any fails.
    Eval(commands::eval::Command),
    /// Checks the settings, the database, the files, the models and the connections. Exits with 2 if any fails.
    Doctor(ConfigFile),
    /// Copies the database and the files into a new folder, while servers go on working.
    Backup {
        folder: PathBuf,
        /// Leaves out the data folder's master key.
        #[arg(long)]
        without_key: bool,
        #[command(flatten)]
        config: ConfigFile,
    },
    /// Copies a backup into an empty installation, on SQLite or on PostgreSQL.
    Restore {
        folder: PathBuf,
        #[command(flatten)]
        config: ConfigFile,
    },
    /// Moves an installation's data.
    #[command(subcommand)]
    Data(DataCommand),
    /// Manages the master key.
    #[command(subcommand)]
    Key(KeyCommand),
    /// Prints a shell's completions.
    Completions { shell: clap_complete::Shell },
    /// Reads the audit log.
    #[command(subcommand)]
    Audit(commands::audit::Command),
    /// Tests a connection.
    #[command(subcommand)]
    Salesforce(commands::salesforce::Command),
    /// Runs only the practice org, a small Salesforce look-alike with invented records.
    PracticeOrg {
        #[arg(long, default_value = "127.0.0.1:9001")]
        listen: SocketAddr,
    },
    /// The server runs this to read one file from standard input in a process of its own.
    #[command(hide = true)]
    Extract { format: ambit_knowledge::Format, seconds: u64 },
}

#[derive(Subcommand)]
enum OrgCommand {
    /// Makes an organization, and prints its ids and its owner's key as JSON.
    Create {
        name: String,
        #[command(flatten)]
        config: ConfigFile,
    },
    /// Prints a new key of an organization's owner, for when every key is lost.
    Key {
        organization_id: String,
        #[command(flatten)]
        config: ConfigFile,
    },
}

#[derive(Subcommand)]
enum DataCommand {
    /// Copies the data folder's SQLite database and files to the `database_url` and the bucket of the settings.
    Copy(ConfigFile),
}

#[derive(Subcommand)]
enum KeyCommand {
    /// Replaces the master key. Stop the servers first.
    Rotate(ConfigFile),
}

#[derive(Args)]
struct ConfigFile {
    /// The settings. Without this, `ambit.toml` is read if there is one.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn main() -> ExitCode {
    allocator::return_freed_pages_at_once();
    let result = match Command::parse() {
        Command::Extract { format, seconds } => commands::extract::run(format, seconds),
        command => start(command),
    };
    result.unwrap_or_else(|error| {
        eprintln!("ambit: {error:#}");
        ExitCode::FAILURE
    })
}

impl Command {
    /// The commands that call a server, and the demo, read no settings.
    fn config_file(&self) -> Option<&ConfigFile> {
        match self {
            Self::Serve(file)
            | Self::Doctor(file)
            | Self::Data(DataCommand::Copy(file))
            | Self::Key(KeyCommand::Rotate(file)) => Some(file),
            Self::Backup { config, .. }
            | Self::Restore { config, .. }
            | Self::Org(OrgCommand::Create { config, .. } | OrgCommand::Key { config, .. }) => Some(config),
            _ => None,
        }
    }
}

fn start(command: Command) -> anyhow::Result<ExitCode> {
    let config = command.config_file().map(|file| config::load(file.config.clone())).transpose()?.unwrap_or_default();
    let (traces, runtime) = (config.telemetry.start()?, tokio::runtime::Runtime::new()?);
    let result = runtime.block_on(run(command, config));
    // An index commit or a terminal read may still be blocking a thread, and neither needs to end.
    runtime.shutdown_background();
    traces.iter().for_each(|traces| drop(traces.shutdown()));
    result
}

async fn run(command: Command, config: Config) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(_) => server::serve(config).await?,
        Command::Demo { once, listen } => commands::demo::run(once, listen).await?,
        Command::Org(command) => {
            let service = server::open(&config, config.listen).await?;
            let founded = match command {
                OrgCommand::Create { name, .. } => service.found_organization(&name).await?,
                OrgCommand::Key { organization_id, .. } => service.recover_organization(&organization_id).await?,
            };
            println!("{}", serde_json::to_string(&founded)?);
        }
        Command::Doctor(_) => return commands::doctor::run(&config).await,
        Command::Backup { folder, without_key, .. } => commands::data::backup(&config, folder, without_key).await?,
        Command::Restore { folder, .. } => commands::data::restore(&config, folder).await?,
        Command::Data(_) => commands::data::move_to_postgres(&config).await?,
        Command::Key(_) => commands::data::rotate_key(&config).await?,
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Command::command(), "ambit", &mut std::io::stdout())
        }
        Command::Eval(command) => return commands::eval::run(command).await,
        Command::Chat { agent, client } => commands::chat::run(&client, &agent).await?,
        Command::Agent(command) => return commands::agent::run(command).await,
        Command::Audit(command) => commands::audit::run(command).await?,
        Command::Salesforce(command) => return commands::salesforce::run(command).await,
        Command::PracticeOrg { listen } => commands::salesforce::run_practice_org(listen).await?,
        Command::Extract { format, seconds } => return commands::extract::run(format, seconds),
    }
    Ok(ExitCode::SUCCESS)
}

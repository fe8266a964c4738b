//! Talking to a running script. Each message is a line of JSON, and a file's bytes follow its line.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use crate::{Script, Settings};

const LONGEST_MESSAGE: u64 = 64 << 20;
const MOST_OUTPUT: u64 = 1 << 20;
/// User ids that systemd leaves unused. Under root, each script takes the next.
const SPARE_USERS: std::ops::Range<u32> = 60_600..61_100;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// It waits for [`Session::answer`].
    Call { tool: String, arguments: Value },
    /// It waits for [`Session::send_file`].
    Fetch(String),
    /// A file that it wrote.
    Made {
        name: String,
        size: u64,
        #[serde(skip)]
        bytes: Vec<u8>,
    },
    #[serde(skip)]
    Ended { output: String, failure: Option<String> },
}

/// Dropping it kills the script.
pub struct Session {
    child: Child,
    input: ChildStdin,
    messages: BufReader<ChildStdout>,
    printed: ChildStderr,
    output: Vec<u8>,
    seconds: u64,
    /// The time that the server takes to answer does not count.
    left: Duration,
    _place: OwnedSemaphorePermit,
}

impl Session {
    pub(crate) async fn begin(
        mut child: Child,
        place: OwnedSemaphorePermit,
        settings: &Settings,
        script: &Script,
    ) -> Result<Self, String> {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let (Some(input), Some(messages), Some(printed)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("The script has no pipes.".into());
        };
        let (seconds, messages) = (settings.seconds, BufReader::new(messages));
        let mut session = Self {
            child,
            input,
            messages,
            printed,
            output: Vec::new(),
            seconds,
            left: Duration::from_secs(seconds),
            _place: place,
        };
        let user = SPARE_USERS.start + STARTED.fetch_add(1, Ordering::Relaxed) % SPARE_USERS.len() as u32;
        session
            .answer(&json!({"script": script, "user": user, "seconds": seconds, "memory": settings.memory_mb << 20}))
            .await;
        Ok(session)
    }

    /// A script that does not take an answer uses up its time, which the next event shows.
    pub async fn answer(&mut self, message: &Value) {
        self.send(format!("{message}\n").as_bytes()).await;
    }

    pub async fn send_file(&mut self, file: tokio::fs::File) -> std::io::Result<()> {
        self.answer(&json!({ "value": file.metadata().await?.len() })).await;
        self.send(BufReader::with_capacity(1 << 18, file)).await;
        Ok(())
    }

    async fn send(&mut self, mut bytes: impl tokio::io::AsyncBufRead + Unpin) {
        let began = Instant::now();
        let sending = async {
            tokio::io::copy_buf(&mut bytes, &mut self.input).await?;
            self.input.flush().await
        };
        let _ = tokio::time::timeout(self.left, sending).await;
        self.left = self.left.saturating_sub(began.elapsed());
    }

    pub async fn next(&mut self) -> Event {
        let (began, Self { child, messages, printed, output, left, seconds, .. }) = (Instant::now(), self);
        let event = {
            let room = (MOST_OUTPUT + 1).saturating_sub(output.len() as u64);
            // `read_to_end` keeps what it has read when it is dropped.
            let mut collect = std::pin::pin!(async {
                printed.take(room).read_to_end(output).await.is_ok_and(|read| (read as u64) < room)
            });
            let mut message = std::pin::pin!(read(messages));
            let waiting = async {
                let too_much = || Err("The script printed more than 1 MB, and was stopped.".to_owned());
                let (message, is_collected) = tokio::select! {
                    message = &mut message => (message?, false),
                    fits = &mut collect => if fits { (message.await?, true) } else { return too_much() },
                };
                if message.is_some() {
                    return Ok(message);
                }
                if !is_collected && !collect.await {
                    return too_much();
                }
                match child.wait().await.map_err(|error| error.to_string())?.code() {
                    Some(0) => Ok(None),
                    Some(1..128) => Err("The script failed.".to_owned()),
                    _ => Err("The script crashed, or passed a limit on time or memory.".to_owned()),
                }
            };
            let late = || Err(format!("The script took more than {seconds} seconds, and was stopped."));
            if left.is_zero() { late() } else { tokio::time::timeout(*left, waiting).await.unwrap_or_else(|_| late()) }
        };
        *left = left.saturating_sub(began.elapsed());
        match event {
            Ok(Some(event)) => event,
            ended => Event::Ended { output: String::from_utf8_lossy(output).replace('\0', ""), failure: ended.err() },
        }
    }
}

/// `None` once the script has closed its end.
async fn read(messages: &mut BufReader<ChildStdout>) -> Result<Option<Event>, String> {
    let (mut line, garbled) = (Vec::new(), "The script sent something that is too large, or is no message.");
    if (&mut *messages).take(LONGEST_MESSAGE).read_until(b'\n', &mut line).await.map_err(|_| garbled)? == 0 {
        return Ok(None);
    }
    let mut event = serde_json::from_slice(&line).map_err(|_| garbled)?;
    if let Event::Made { size, bytes, .. } = &mut event {
        bytes.resize(Some(*size).filter(|size| *size <= LONGEST_MESSAGE).ok_or(garbled)? as usize, 0);
        messages.read_exact(bytes).await.map_err(|_| garbled)?;
    }
    Ok(Some(event))
}

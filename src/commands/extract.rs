//! Reads one file for the server, under limits that hold even if the server is killed.

use std::io::{Read, Write};
use std::process::ExitCode;

use ambit_knowledge::{Format, extract};
use rlimit::Resource;

const MOST_MEMORY: u64 = 3 << 30;

pub fn run(format: Format, seconds: u64) -> anyhow::Result<ExitCode> {
    // Some systems take no such limit.
    let _ = Resource::DATA.set(MOST_MEMORY, MOST_MEMORY);
    let _ = Resource::CORE.set(0, 0);
    let _ = Resource::CPU.set(seconds + 1, seconds + 1);
    let _ = Resource::FSIZE.set(MOST_MEMORY, MOST_MEMORY);
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    // The verdict, and then a line for each passage.
    let (extracted, mut output) = (extract(format, bytes), std::io::BufWriter::new(std::io::stdout().lock()));
    writeln!(output, "{}", serde_json::to_string(&extracted.as_ref().map(drop))?)?;
    for passage in extracted.iter().flatten() {
        writeln!(output, "{}", serde_json::to_string(passage)?)?;
    }
    output.flush()?;
    Ok(ExitCode::SUCCESS)
}

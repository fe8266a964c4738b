//! What a script's process can see and do.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, ensure};
use command_fds::{CommandFdExt, FdMapping};
use tokio::process::{Child, Command};

use crate::Settings;

const PROGRAM: &str = include_str!("ambit.py");
const SHARED_FOLDERS: [&str; 6] =
    ["/usr/lib", "/usr/lib64", "/lib", "/lib64", "/usr/share/zoneinfo", "/usr/share/fonts"];
const VARIABLES: [(&str, &str); 5] = [
    ("HOME", "/tmp"),
    ("MPLBACKEND", "Agg"),
    ("OPENBLAS_NUM_THREADS", "1"),
    ("OMP_NUM_THREADS", "1"),
    ("MALLOC_ARENA_MAX", "2"),
];

pub(crate) fn spawn(settings: &Settings, data_dir: &Path, packages: Option<&Path>) -> anyhow::Result<Child> {
    let python = settings
        .python
        .canonicalize()
        .with_context(|| format!("There is no Python at {}", settings.python.display()))?;
    let library = python.ancestors().nth(2).context("Python is not in a `bin` folder")?.join("lib");
    let (shared, data_dir) =
        (SHARED_FOLDERS.map(Path::new).into_iter().chain([&*library, &*python]), data_dir.canonicalize()?);
    let mut command = Command::new(&settings.bubblewrap);
    command.args(
        "--unshare-ipc --unshare-pid --unshare-net --unshare-uts --unshare-cgroup-try --hostname sandbox".split(' '),
    );
    command.args("--die-with-parent --new-session --seccomp 3 --cap-drop ALL".split(' '));
    // Root is exempt from limits even in a user namespace, so its scripts become another user instead.
    match rustix::process::getuid().is_root() {
        true => command.args(["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]),
        false => command.arg("--unshare-user"),
    };
    for path in shared {
        ensure!(!data_dir.starts_with(path), "The data folder is inside {}, which scripts can read", path.display());
        // Left to bubblewrap, the folders above it would be closed to a script that has become another user.
        for folder in Vec::from_iter(path.ancestors().skip(1)).into_iter().rev().skip(1) {
            command.args(["--perms", "0755", "--dir"]).arg(folder);
        }
        command.arg("--ro-bind-try").args([path, path]);
    }
    if let Some(packages) = packages {
        command.arg("--ro-bind").arg(packages).arg("/packages");
    }
    for (folder, megabytes) in [("/work", settings.disk_mb), ("/tmp", settings.disk_mb.div_ceil(4))] {
        command.args(["--perms", "1777", "--size", &(megabytes << 20).to_string(), "--tmpfs", folder]);
    }
    command.args("--dev /dev --remount-ro /dev --remount-ro / --chdir /work --".split(' '));
    command.arg(&python).args(["-I", "-S", "-u", "-X", "utf8", "-c", PROGRAM]).env_clear().envs(VARIABLES);

    let mut filter = tempfile::tempfile()?;
    filter.write_all(&system_call_filter()?)?;
    filter.rewind()?;
    command.fd_mappings(vec![FdMapping { parent_fd: filter.into(), child_fd: 3 }])?;
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command.spawn().with_context(|| format!("Cannot start bubblewrap at {}", settings.bubblewrap.display()))
}

/// No second process and no shared memory, so the limit on one address space bounds the whole script.
#[cfg(target_os = "linux")]
fn system_call_filter() -> anyhow::Result<Vec<u8>> {
    use libc::*;
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    };

    let denied = [
        #[cfg(target_arch = "x86_64")]
        SYS_fork,
        #[cfg(target_arch = "x86_64")]
        SYS_vfork,
        SYS_clone3,
        SYS_unshare,
        SYS_setns,
        SYS_mount,
        SYS_socket,
        SYS_memfd_create,
        SYS_shmget,
        SYS_msgget,
        SYS_semget,
        SYS_mq_open,
        SYS_io_uring_setup,
        SYS_ptrace,
        SYS_keyctl,
        SYS_add_key,
        SYS_request_key,
        SYS_bpf,
        SYS_userfaultfd,
        SYS_perf_event_open,
        SYS_syslog,
    ];
    let is_no_thread =
        SeccompCondition::new(0, SeccompCmpArgLen::Qword, SeccompCmpOp::MaskedEq(CLONE_THREAD as u64), 0)?;
    let rules = denied
        .map(|call| (call, Vec::new()))
        .into_iter()
        .chain([(SYS_clone, vec![SeccompRule::new(vec![is_no_thread])?])]);
    // On this error the C library falls back from `clone3` to `clone`, whose flags a filter can read.
    let refusal = SeccompAction::Errno(ENOSYS as u32);
    let program: BpfProgram =
        SeccompFilter::new(rules.collect(), SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?
            .try_into()?;
    Ok(program
        .iter()
        .flat_map(|step| [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat())
        .collect())
}

#[cfg(not(target_os = "linux"))]
fn system_call_filter() -> anyhow::Result<Vec<u8>> {
    anyhow::bail!("The sandbox needs Linux")
}

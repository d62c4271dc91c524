//! Takes from this process all but the means to compute, and to use the files that it has open.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use caps::CapSet;
use nix::libc;
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

const NOBODY: u32 = 65534;
/// For what `RLIMIT_DATA` does not count: the stack, and the kernel's tables.
const UNCOUNTED_BYTES: u64 = 4 << 20;

const SYSTEM_CALLS: [libc::c_long; 19] = [
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_pwrite64,
    libc::SYS_close,
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_mprotect,
    libc::SYS_madvise,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_clock_gettime,
    libc::SYS_sigaltstack,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// The process must have one thread.
pub fn confine(memory: u64, cpu_seconds: u64) -> Result<()> {
    // If the pod runs out of memory all the same, the kernel should pick this process. It may not have /proc.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let data = memory.saturating_sub(UNCOUNTED_BYTES);
    lower(Resource::Data, data, data)?;
    lower(Resource::Fsize, memory, memory)?;
    // The lower one sends a signal that tells why.
    lower(Resource::Cpu, cpu_seconds, cpu_seconds + 1)?;
    lower(Resource::Core, 0, 0)?;

    // Only root with CAP_SETUID can. The filter below leaves any other user as little.
    let _ = setgroups(&[]).and_then(|()| setgid(Gid::from_raw(NOBODY))).and_then(|()| setuid(Uid::from_raw(NOBODY)));
    for set in [CapSet::Effective, CapSet::Permitted, CapSet::Inheritable] {
        caps::clear(None, set).context("cannot drop its capabilities")?;
    }
    // A change of user would undo this.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    filter_system_calls().context("cannot filter its system calls with seccomp")
}

fn lower(resource: Resource, soft: u64, hard: u64) -> Result<()> {
    let most = getrlimit(resource).maximum.unwrap_or(u64::MAX);
    let limit = Rlimit { current: Some(soft.min(most)), maximum: Some(hard.min(most)) };
    setrlimit(resource, limit).with_context(|| format!("cannot limit its {resource:?}"))
}

/// Also sets `no_new_privs`.
fn filter_system_calls() -> Result<()> {
    let allowed = BTreeMap::from(SYSTEM_CALLS.map(|number| (number, Vec::new())));
    let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let filter = SeccompFilter::new(allowed, refusal, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

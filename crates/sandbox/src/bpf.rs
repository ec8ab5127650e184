//! Rules about system calls, as a classic BPF program.
//!
//! It searches for the call's number by halves. The kernel runs the program once for every number
//! when it is installed, so a chain of comparisons would delay each command.

use std::collections::BTreeMap;
use std::io;
use std::mem::offset_of;

use libc::{seccomp_data, sock_filter};

const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
const AND: u32 = libc::BPF_ALU | libc::BPF_AND | libc::BPF_K;
const SKIP: u32 = libc::BPF_JMP | libc::BPF_JA;
const IF_EQUAL: u32 = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
const IF_AT_LEAST: u32 = libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K;
const RETURN: u32 = libc::BPF_RET | libc::BPF_K;

/// `AUDIT_ARCH_*`: the ELF machine, 64 bits wide and little-endian.
#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_0000 | libc::EM_X86_64 as u32;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_0000 | libc::EM_AARCH64 as u32;

/// Calls from this number on are newer than the rules, or belong to x32. Programs must cope
/// without them, as on an older kernel. The first are `setxattrat` and its kin.
pub(crate) const FIRST_UNKNOWN_CALL: u32 = 463;

/// About half of an argument. For most, the kernel itself reads only the lower.
#[derive(Clone, Copy)]
pub(crate) struct Test {
    pub(crate) index: u8,
    pub(crate) upper: bool,
    pub(crate) mask: u32,
    pub(crate) value: u32,
    pub(crate) equal: bool,
}

/// The first rule of a call whose tests all hold gives the action. With none, it is allowed.
#[derive(Default)]
pub(crate) struct Rules(BTreeMap<i64, Vec<(Vec<Test>, u32)>>);

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn branch(code: u32, k: u32, if_so: usize, if_not: usize) -> io::Result<sock_filter> {
    let skip = |steps| u8::try_from(steps).map_err(io::Error::other);
    Ok(sock_filter { jt: skip(if_so)?, jf: skip(if_not)?, ..step(code, k) })
}

pub(crate) fn allow_all() -> Vec<sock_filter> {
    vec![step(RETURN, libc::SECCOMP_RET_ALLOW)]
}

impl Rules {
    pub(crate) fn add(&mut self, call: i64, tests: &[Test], action: u32) {
        self.0.entry(call).or_default().push((tests.into(), action));
    }

    pub(crate) fn compile(&self) -> io::Result<Vec<sock_filter>> {
        let calls = self.0.iter().map(|(call, rules)| Ok((*call as u32, of_one_call(rules)?)));
        let mut program = vec![
            step(LOAD, offset_of!(seccomp_data, arch) as u32),
            branch(IF_EQUAL, ARCHITECTURE, 1, 0)?,
            step(RETURN, libc::SECCOMP_RET_KILL_PROCESS),
            step(LOAD, offset_of!(seccomp_data, nr) as u32),
            branch(IF_AT_LEAST, FIRST_UNKNOWN_CALL, 0, 1)?,
            step(RETURN, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        ];
        program.extend(search(&calls.collect::<io::Result<Vec<_>>>()?)?);
        Ok(program)
    }
}

/// Every way through the result returns.
fn of_one_call(rules: &[(Vec<Test>, u32)]) -> io::Result<Vec<sock_filter>> {
    let mut steps = Vec::new();
    for (tests, action) in rules {
        let mut rule = vec![step(RETURN, *action)];
        for Test { index, upper, mask, value, equal } in tests {
            let (if_so, if_not) = if *equal { (0, rule.len()) } else { (rule.len(), 0) };
            let offset = 8 * u32::from(*index) + 4 * u32::from(*upper);
            let load = step(LOAD, offset_of!(seccomp_data, args) as u32 + offset);
            let masking = (*mask != u32::MAX).then(|| step(AND, *mask));
            let comparison = branch(IF_EQUAL, *value, if_so, if_not)?;
            rule.splice(..0, [load].into_iter().chain(masking).chain([comparison]));
        }
        steps.extend(rule);
        if tests.is_empty() {
            return Ok(steps);
        }
    }
    Ok([steps, allow_all()].concat())
}

fn search(calls: &[(u32, Vec<sock_filter>)]) -> io::Result<Vec<sock_filter>> {
    let mut steps = Vec::new();
    match calls.split_at(calls.len() / 2) {
        (lower, upper @ [(first, _), _, _, _, ..]) => {
            let lower = search(lower)?;
            steps.extend([branch(IF_AT_LEAST, *first, 0, 1)?, step(SKIP, lower.len() as u32)]);
            steps.extend(lower.into_iter().chain(search(upper)?));
        }
        _ => {
            for (call, rules) in calls {
                steps.push(branch(IF_EQUAL, *call, 0, rules.len())?);
                steps.extend(rules);
            }
            steps.extend(allow_all());
        }
    }
    Ok(steps)
}

//! Which native frame runs each of PHP's.
//!
//! Each entry from C has a call of `execute_ex`, which runs that frame and all that the VM calls
//! from it. So the two are paired in order. But a frame is linked before its `execute_ex` starts,
//! and unlinked before its variables are freed, so one of either can be left over. The native
//! frames that start generators and destructors show which.

use std::ops::Range;

use unspool_unwind::{Frame, Reason};

use super::calls::{Call, Origin};

/// What a native frame has to do with scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `execute_ex`
    Vm,
    /// The JIT's code.
    Jit,
    /// `zend_call_function`
    Call,
    /// `zend_generator_resume`
    Resume,
    /// `zend_objects_destroy_object`
    Destroy,
    /// `zend_fiber_switch_context`
    Switch,
    /// `make_fcontext`, the root of a fiber.
    Fiber,
    Other,
}

/// The index of the native frame that runs each call, or none for one that is left out. An index
/// past the last stands for a frame that the walk did not reach.
pub type Hosts = Vec<Option<usize>>;

/// A thread's native frames, leaf first.
pub struct Native<'a> {
    pub frames: &'a [Frame],
    pub roles: Vec<Role>,
    pub is_complete: bool,
}

/// How far past the end of an incomplete walk an address still counts as its stack's.
const UNREACHED_BYTES: u64 = 256 << 10;

impl Native<'_> {
    pub fn runs_script(&self) -> bool {
        self.roles.iter().any(|role| matches!(role, Role::Vm | Role::Jit))
    }

    pub fn is_fiber(&self) -> bool {
        self.roles.last() == Some(&Role::Fiber)
    }

    /// Whether `role` is among the callees of the innermost `execute_ex`.
    pub fn has_above_vm(&self, role: Role) -> bool {
        self.roles.iter().take_while(|&&it| it != Role::Vm).any(|&it| it == role)
    }

    pub fn is_in_jit(&self) -> bool {
        self.has_above_vm(Role::Jit)
    }

    /// The JIT's frames that have been stepped out of. PHP's stand for them.
    pub fn jit_frames(&self) -> impl Iterator<Item = usize> {
        let pairs = self.roles.array_windows().enumerate();
        pairs.filter(|(_, pair)| **pair == [Role::Jit, Role::Vm]).map(|(index, _)| index)
    }

    /// Whether `address` is on this stack.
    pub fn holds(&self, address: u64) -> bool {
        let mut pointers: Vec<_> = self.frames.iter().filter_map(|it| Some(it.sp()?.0)).collect();
        let beyond = pointers.last().filter(|_| !self.is_complete);
        pointers.extend(beyond.map(|last| last.saturating_add(UNREACHED_BYTES)));
        pointers.array_windows().any(|&[low, high]| (low..high).contains(&address))
    }

    /// Places `calls`, which are leaf first, and reach the outermost if `is_whole`.
    pub fn place(&self, calls: &[Call], is_whole: bool) -> (Hosts, Result<(), Reason>) {
        let end = self.roles.len();
        // A new fiber has no bottom frame yet, so the innermost call is still the one that starts it.
        let is_new = self.is_fiber()
            && !self.runs_script()
            && calls.first().is_some_and(|top| top.origin == Origin::Vm && !top.is_generator);
        let bottom = calls.iter().position(|call| is_new || call.origin == Origin::Fiber);
        let (own, resumers) = calls.split_at(bottom.unwrap_or(calls.len()));
        let (mut hosts, result) = self.place_own(own, is_whole || bottom.is_some());
        // What has resumed a fiber runs on another stack, so its calls go at the root of this one.
        let root = end.saturating_sub(self.is_complete.into());
        hosts.extend(resumers.iter().map(|call| (call.origin != Origin::Fiber).then_some(root)));
        (hosts, result)
    }

    fn place_own(&self, calls: &[Call], is_whole: bool) -> (Hosts, Result<(), Reason>) {
        let end = self.roles.len();
        // The outermost is the last.
        let mut vms: Vec<_> = (0..end).filter(|&index| self.roles[index] == Role::Vm).collect();
        let entries = calls.iter().filter(|call| call.origin == Origin::Entry).count();
        let (mut host, mut is_sound) = (None, true);
        // Without both outer ends, the pairs are counted from the leaf.
        if !is_whole {
            host = Some(vms.get(entries).copied().unwrap_or(end));
            vms.truncate(entries);
        }
        if !self.is_complete {
            vms.resize(vms.len().max(entries), end);
        }

        let mut hosts = vec![None; calls.len()];
        for (index, call) in calls.iter().enumerate().rev() {
            let callees = 0..host.unwrap_or(end);
            match call.origin {
                Origin::Entry => match self.enter(call, callees, &mut vms) {
                    Ok(vm) => host = Some(vm),
                    // The call has yet to start, or has ended.
                    Err(_) if index == 0 => return (hosts, sound(is_sound && vms.is_empty())),
                    Err(resume) => {
                        (host, is_sound) = (resume.or(host), is_sound && resume.is_some())
                    }
                },
                Origin::Native => {
                    let before_vm = vms.last().map_or(0, |vm| vm + 1)..callees.end;
                    host = self.outermost(Role::Call, before_vm).or(host);
                }
                // It gets the host of the generator that it waits for.
                _ if is_waiting(call) => continue,
                _ => is_sound &= host.is_some(),
            }
            let waiting = calls[index + 1..].iter().take_while(|it| is_waiting(it)).count();
            hosts[index..=index + waiting].fill(host);
        }
        // The innermost `execute_ex` may have unlinked its last frame.
        (hosts, sound(is_sound && vms.len() <= 1))
    }

    /// Takes the `execute_ex` of an entry, which is among `callees`, off the end of `vms`.
    ///
    /// A generator can call the iterator that it yields from without being run itself. The error
    /// then has the frame that has linked it.
    fn enter(
        &self,
        call: &Call,
        callees: Range<usize>,
        vms: &mut Vec<usize>,
    ) -> Result<usize, Option<usize>> {
        let is_destructor = call.script.function.ends_with("->__destruct");
        let role = if call.is_generator { Role::Resume } else { Role::Destroy };
        let is_reached = vms.last() != Some(&self.roles.len());
        let starter = (is_reached && (call.is_generator || is_destructor))
            .then(|| self.outermost(role, callees))
            .flatten();
        if let Some(starter) = starter {
            // Any that come before it are freeing the variables of frames that have been unlinked.
            vms.truncate(vms.partition_point(|&vm| vm < starter));
            let is_direct =
                |&vm: &usize| self.roles[vm + 1..starter].iter().all(|&it| it == Role::Other);
            if call.is_generator && !vms.last().is_some_and(is_direct) {
                return Err(Some(starter));
            }
        }
        vms.pop().ok_or(None)
    }

    fn outermost(&self, role: Role, among: Range<usize>) -> Option<usize> {
        among.rev().find(|&index| self.roles[index] == role)
    }
}

fn is_waiting(call: &Call) -> bool {
    call.is_generator && call.origin == Origin::Vm
}

fn sound(is_sound: bool) -> Result<(), Reason> {
    if is_sound { Ok(()) } else { Err(Reason::BadScriptFrame) }
}

#[cfg(test)]
mod tests {
    use unspool_profile::Kind;
    use unspool_unwind::Script;

    use super::*;

    /// Both lists go from the root. A call's first character says how it came about: `!` from C,
    /// `*` a generator, `~` one that waits, `@` an internal function from C, and `|` a fiber's bottom.
    fn merged(native: &str, calls: &str, is_complete: bool) -> (String, bool) {
        let role = |name| match name {
            "vm" => Role::Vm,
            "call" => Role::Call,
            "resume" => Role::Resume,
            "destroy" => Role::Destroy,
            "fiber" => Role::Fiber,
            _ => Role::Other,
        };
        let call = |name: &str| Call {
            script: Script { function: name.into(), ..Script::unknown(Kind::Php) },
            frameless: None,
            origin: match &name[..1] {
                "!" | "*" => Origin::Entry,
                "@" => Origin::Native,
                "|" => Origin::Fiber,
                _ => Origin::Vm,
            },
            is_generator: name.starts_with(['*', '~']),
        };
        let names: Vec<_> = native.rsplit(' ').collect();
        let calls: Vec<_> = calls.rsplit(' ').map(call).collect();
        let roles = names.iter().copied().map(role).collect();
        let (hosts, result) = Native { frames: &[], roles, is_complete }.place(&calls, true);
        let frames = (0..=names.len()).rev().flat_map(|index| {
            let own = calls.iter().zip(&hosts).rev().filter(move |(_, host)| **host == Some(index));
            names.get(index).copied().into_iter().chain(own.map(|(it, _)| &*it.script.function))
        });
        (frames.collect::<Vec<_>>().join(" "), result.is_ok())
    }

    #[test]
    fn frames_and_calls_of_the_vm_that_are_left_over_move_no_others() {
        for (native, calls, due) in [
            ("vm call", "!main map !new", "vm !main map call"),
            ("vm call vm", "!main map", "vm !main map call vm"),
            ("vm call call vm", "!main map @map !f", "vm !main map call @map call vm !f"),
            ("vm resume", "!main ~outer *inner", "vm !main resume"),
            ("vm resume vm", "!main ~outer *inner", "vm !main resume vm ~outer *inner"),
            ("vm resume resume vm", "!main *idle *g", "vm !main resume *idle resume vm *g"),
            ("vm call vm resume vm", "!main *finally", "vm !main call vm resume vm *finally"),
            ("vm call vm destroy call", "!main !A->__destruct", "vm !main call vm destroy call"),
            (
                "vm resume call vm call vm destroy call vm",
                "!main *idle !next !A->__destruct",
                "vm !main resume *idle call vm !next call vm destroy call vm !A->__destruct",
            ),
            ("fiber call vm", "!main start | !f", "fiber !main start call vm !f"),
            ("fiber x", "!main start | !f start", "fiber !main start !f start x"),
        ] {
            assert_eq!(merged(native, calls, true), (due.to_owned(), true), "{native}");
        }
    }

    #[test]
    fn calls_beyond_an_incomplete_walk_are_kept_and_a_mismatch_is_reported() {
        let kept = ("!main *g map call vm !f".to_owned(), true);
        assert_eq!(merged("call vm", "!main *g map !f", false), kept);
        assert!(!merged("vm call", "!main !f g", true).1);
        assert!(!merged("vm call vm call vm", "!main", true).1);
    }
}

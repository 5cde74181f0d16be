//! Cuts a stack at generated code that is not known to keep a frame pointer.
//!
//! The walker follows the frame pointer out of any generated code. If that code keeps none, the
//! register still points at the frame of some caller, and every frame in between is skipped.
//! Nothing in the step itself shows that. So each step out of generated code is checked here,
//! whether the kernel or the native walker took it. It counts only if a runtime vouches for it, or
//! if the code's own instructions bear it out.

mod copy;

use std::cell::RefCell;

use unspool_binary::{ElfAddress, ProcessAddress};
use unspool_target::Memory;

use self::copy::CodeCopy;
use crate::infer::{Step, Verdict};
use crate::{AddressSpace, Code, End, Frame, FunctionCache, Reason, Region, Stack, mix};

/// What is known of one process's generated code.
#[derive(Default)]
pub struct GeneratedCode {
    copy: RefCell<CodeCopy>,
    /// By address, and by a digest of the code there and of the frame's size.
    verdicts: FunctionCache<Verdict>,
}

impl GeneratedCode {
    /// Reads up to 16 bytes of generated code as it is in `live` or, failing that, as it last was.
    pub fn read(
        &self,
        address: ProcessAddress,
        buffer: &mut [u8],
        space: &AddressSpace,
        live: &dyn Memory,
    ) -> Option<()> {
        let bytes = self.copy.borrow_mut().instruction(address.0, space, live)?;
        buffer.copy_from_slice(bytes.get(..buffer.len())?);
        Some(())
    }

    /// Ends `stack` at the first generated frame whose caller is in doubt.
    pub fn cut(&mut self, stack: &mut Stack, space: &AddressSpace, memory: &dyn Memory) {
        let mut region = space.region_finder();
        let is_in_doubt = |&[frame, caller]: &[Frame; 2]| {
            matches!(region(frame.address().lookup()), Some(Region { code: Code::Generated, .. }))
                && !caller.is_vouched_for()
                && !self.is_called_by(frame, caller, space, memory)
        };
        if let Some(last) = stack.frames.array_windows().position(is_in_doubt) {
            stack.frames.truncate(last + 1);
            stack.end = End::Incomplete(Reason::NoUnwindInfo);
        }
        self.copy.get_mut().grow_old();
    }

    fn is_called_by(
        &mut self,
        frame: Frame,
        caller: Frame,
        space: &AddressSpace,
        memory: &dyn Memory,
    ) -> bool {
        let address = frame.address().raw();
        let size = frame.sp().zip(caller.sp()).map(|(sp, above)| above.0.wrapping_sub(sp.0));
        let mut code = |at: ElfAddress| self.copy.get_mut().instruction(at.0, space, memory);
        let Some(here) = code(ElfAddress(address.0)).map(u128::from_le_bytes) else { return false };
        let stamp = [here as u64, (here >> 64) as u64, size.unwrap_or(1)].into_iter().fold(0, mix);
        let step = Step { arch: space.arch(), address: address.0, size };
        let verdict = self.verdicts.get_or_read(address.0, stamp, || Some(step.judge(&mut code)));
        verdict == Some(&Verdict::Right)
    }
}

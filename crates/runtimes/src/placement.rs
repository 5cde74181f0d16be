//! The places of named script frames between native frames.

use unspool_binary::ProcessAddress;
use unspool_unwind::{End, Frame, Reason, Script, Stack};

/// One stack's script frames, as its runtimes name them. Each runtime adds its own, leaf first.
pub struct Placement<'a> {
    native: &'a [Frame],
    /// Each with the index of the native frame that runs it.
    scripts: Vec<(usize, Script)>,
    is_hidden: Vec<bool>,
    /// Native frames that the walk has passed over, each with the index of its callee.
    inserted: Vec<(usize, Frame)>,
    /// Where this runtime's last search ended.
    found: usize,
    /// The first native frame that cannot be trusted, and why.
    cut: Option<(usize, Reason)>,
    /// The native frame in which the stack began, if the walk could not tell.
    root: Option<usize>,
}

impl<'a> Placement<'a> {
    pub fn new(native: &'a [Frame]) -> Self {
        let is_hidden = vec![false; native.len()];
        let (scripts, inserted, cut, root) = Default::default();
        Self { native, scripts, is_hidden, inserted, found: 0, cut, root }
    }

    /// Starts on the frames of another runtime.
    pub fn start_again(&mut self) {
        self.found = 0;
    }

    /// Adds `script` as a callee of the native frame with the index `host`, or of one that the walk
    /// did not reach.
    pub fn under(&mut self, host: Option<usize>, script: Script) {
        self.scripts.push((host.unwrap_or(self.native.len()), script));
    }

    /// Adds `script` as a callee of the native frame that holds the stack address `sp`.
    pub fn at(&mut self, sp: ProcessAddress, script: Script) {
        // Stacks get switched, so addresses do not rise all the way, and the search is linear.
        while self.found < self.native.len() && !holds(&self.native[self.found..], sp) {
            self.found += 1;
        }
        self.scripts.push((self.found, script));
    }

    /// Leaves out the native frame with this index, because script frames stand for it.
    pub fn hide(&mut self, index: usize) {
        self.is_hidden[index] = true;
    }

    /// Ends the stack before the native frame with this index, because the step to it was wrong.
    /// Returns `reason` as an error.
    pub fn cut(&mut self, index: usize, reason: Reason) -> Result<(), Reason> {
        self.cut = self.cut.into_iter().chain([(index, reason)]).min();
        Err(reason)
    }

    /// Makes the stack complete at the native frame with this index, because a fiber began there.
    pub fn end_at_root(&mut self, index: usize) {
        self.root = Some(index);
    }

    /// Adds a native frame that the walk has passed over, as the caller of the one with this index.
    pub fn insert_after(&mut self, index: usize, frame: Frame) {
        self.inserted.push((index, frame));
    }

    /// Gives `stack` its frames. Returns false if it is complete, and yet some had no place in it.
    pub fn finish(mut self, stack: &mut Stack) -> bool {
        if let Some(root) = self.root {
            (self.native, stack.end) = (&self.native[..=root], End::Complete);
        }
        if let Some((index, reason)) = self.cut.filter(|(index, _)| *index <= self.native.len()) {
            (self.native, stack.end) = (&self.native[..index], End::Incomplete(reason));
            self.scripts.retain(|(host, _)| *host < index);
        }
        let count = self.scripts.len();
        // What lies beyond the end of an incomplete walk is still worth showing.
        if stack.end == End::Complete {
            self.scripts.retain(|(host, _)| *host < self.native.len());
        }
        self.scripts.sort_by_key(|(host, _)| *host);
        let mut scripts = self.scripts.iter_mut().peekable();
        stack.frames = Vec::with_capacity(self.native.len());
        for index in 0..=self.native.len() {
            while let Some((host, _)) = scripts.next_if(|(host, _)| *host == index) {
                *host = stack.frames.len();
            }
            stack.frames.extend(self.native.get(index).filter(|_| !self.is_hidden[index]));
            let inserted = self.inserted.iter().filter(|(callee, _)| *callee == index);
            stack.frames.extend(inserted.map(|(_, frame)| frame));
        }
        stack.scripts = self.scripts;
        stack.scripts.len() == count
    }
}

/// Whether `address` lies in the first of `frames`.
fn holds(frames: &[Frame], address: ProcessAddress) -> bool {
    // A frame that has lost its SP takes all up to the next known one, since it is the caller of
    // the code that lost it.
    let above = frames[1..].iter().find_map(|frame| frame.sp());
    let is_shadowed = frames.get(1).is_some_and(|caller| caller.sp().is_none());
    !is_shadowed
        && frames[0].sp().is_none_or(|sp| sp <= address)
        && above.is_some_and(|above| address < above)
}

#[cfg(test)]
mod tests {
    use unspool_profile::Kind;
    use unspool_unwind::{CodeAddress, MixedFrame};

    use super::*;

    fn script(name: String) -> Script {
        Script { function: name.into(), ..Script::unknown(Kind::Lua) }
    }

    /// Native frames show as their SP.
    fn shown(native: &[u64], end: End, place: impl Fn(&mut Placement<'_>)) -> (String, bool) {
        let address = CodeAddress::Return(ProcessAddress(1));
        let native = native.iter().map(|&sp| Frame::new(address, Some(ProcessAddress(sp))));
        let (native, mut stack) = (native.collect::<Vec<_>>(), Stack::new(Vec::new(), end));
        let mut placement = Placement::new(&native);
        place(&mut placement);
        let is_sound = placement.finish(&mut stack);
        let names = stack.mixed().map(|frame| match frame {
            MixedFrame::Native(frame) => frame.sp().map_or(0, |sp| sp.0).to_string(),
            MixedFrame::Script(script) => script.function.to_string(),
        });
        (names.collect::<Vec<_>>().join(" "), is_sound)
    }

    /// Script frames show as their address after an `s`.
    fn merged(native: &[u64], scripts: &[u64], end: End) -> (String, bool) {
        shown(native, end, |placement| {
            scripts
                .iter()
                .for_each(|sp| placement.at(ProcessAddress(*sp), script(format!("s{sp}"))));
        })
    }

    #[test]
    fn a_script_frame_is_the_callee_of_the_frame_that_holds_its_address() {
        let expected = ("s10 10 20 s35 s35 30 40".to_owned(), true);
        assert_eq!(merged(&[10, 20, 30, 40], &[10, 35, 35], End::Complete), expected);
        let on_another_stack = ("90 95 s15 10 20".to_owned(), true);
        assert_eq!(merged(&[90, 95, 10, 20], &[15], End::Complete), on_another_stack);
        let past_a_lost_sp = ("10 s25 0 30".to_owned(), true);
        assert_eq!(merged(&[10, 0, 30], &[25], End::Complete), past_a_lost_sp);
    }

    #[test]
    fn a_frame_without_a_place_is_kept_only_past_an_incomplete_walk() {
        let cut = End::Incomplete(Reason::ShortCopy);
        assert_eq!(merged(&[10, 20], &[15, 50], cut), ("s15 10 20 s50".to_owned(), true));
        assert_eq!(merged(&[10, 20], &[15, 50], End::Complete), ("s15 10 20".to_owned(), false));
    }

    #[test]
    fn one_runtimes_hidden_frames_do_not_move_anothers() {
        let (text, _) = shown(&[10, 20, 30, 40, 50], End::Complete, |placement| {
            placement.at(ProcessAddress(45), script("python".into()));
            placement.start_again();
            placement.under(Some(1), script("lua".into()));
            placement.hide(0);
            placement.hide(1);
        });
        assert_eq!(text, "lua 30 python 40 50");
    }
}

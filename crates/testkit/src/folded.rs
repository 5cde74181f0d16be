//! Folded stacks, and claims about their chains of calls.

/// A profile's stacks, root first, with their weights.
#[derive(Clone, Debug)]
pub struct Folded(pub Vec<(Vec<String>, u64)>);

impl Folded {
    /// Parses the folded format.
    pub fn parse(text: &str) -> Self {
        let stack = |line: &str| {
            let (frames, weight) = line.rsplit_once(' ').expect("a line ends in its weight");
            (
                frames.split(';').map(str::to_owned).collect(),
                weight.parse().expect("a whole weight"),
            )
        };
        Self(text.lines().map(stack).collect())
    }

    /// The sum of the weights.
    pub fn total(&self) -> u64 {
        self.0.iter().map(|stack| stack.1).sum()
    }

    /// The stacks that hold `chain`: names, each the caller of the next. `*` stands for any
    /// frames, `name*` for one frame that starts so, and `^` for the start of the stack.
    pub fn with(&self, chain: &str) -> Self {
        let mut chain: Vec<_> = chain.split(' ').collect();
        match chain[0] {
            "^" => drop(chain.remove(0)),
            _ => chain.insert(0, "*"),
        }
        Self(self.0.iter().filter(|stack| starts_with(&stack.0, &chain)).cloned().collect())
    }

    /// The stacks that are marked incomplete for `reason`, without the mark.
    pub fn incomplete(&self, reason: &str) -> Self {
        let marked = self.0.iter().filter(|stack| stack.0[0] == format!("[incomplete: {reason}]"));
        Self(marked.map(|(frames, weight)| (frames[1..].to_vec(), *weight)).collect())
    }

    /// The stacks that reach their roots.
    pub fn complete(&self) -> Self {
        Self(
            self.0.iter().filter(|stack| !stack.0[0].starts_with("[incomplete")).cloned().collect(),
        )
    }

    /// Asserts that there are enough samples under `leaf`, that 99% of them are complete, and that
    /// each complete one holds `chain`.
    #[track_caller]
    pub fn assert_chain(&self, leaf: &str, chain: &str) {
        let judged = self.with(leaf);
        let (seen, complete) = (judged.total(), judged.complete());
        let right = complete.with(chain).total();
        assert!(
            seen >= 20 && right == complete.total() && seen - right <= seen.div_ceil(100),
            "{right} of {seen} samples in {leaf} hold `{chain:.200}`:\n{self}"
        );
    }
}

fn starts_with(frames: &[String], chain: &[&str]) -> bool {
    let plain = chain.iter().position(|&link| link == "*").unwrap_or(chain.len());
    let matches = |(frame, link): (&String, &&str)| match link.strip_suffix('*') {
        Some(start) => frame.starts_with(start),
        None => frame == link,
    };
    if frames.len() < plain || !frames.iter().zip(&chain[..plain]).all(matches) {
        return false;
    }
    let Some(rest) = chain.get(plain + 1..) else { return true };
    (plain..=frames.len()).any(|skip| starts_with(&frames[skip..], rest))
}

impl std::fmt::Display for Folded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0
            .iter()
            .take(40)
            .try_for_each(|(frames, weight)| writeln!(f, "{weight} {:.400}", frames.join(";")))
    }
}

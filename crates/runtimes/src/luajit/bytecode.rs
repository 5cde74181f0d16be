//! LuaJIT 2.1's bytecode, as `lj_bc.h` numbers it, and the names that it gives to callees.

/// One instruction.
#[derive(Clone, Copy, Debug)]
pub struct Instruction(pub u32);

const MOV: u8 = 18;
const KNIL: u8 = 44;
const UGET: u8 = 45;
const GGET: u8 = 54;
const TGETS: u8 = 57;
const ITERC: u8 = 69;

impl Instruction {
    pub fn operation(self) -> u8 {
        self.0 as u8
    }

    fn a(self) -> u32 {
        self.0 >> 8 & 0xff
    }

    fn c(self) -> u32 {
        self.0 >> 16 & 0xff
    }

    fn d(self) -> u32 {
        self.0 >> 16
    }

    pub fn is_call(self) -> bool {
        matches!(self.operation(), 65..=70)
    }

    /// Whether it is a test, which a jump follows.
    pub fn is_test(self) -> bool {
        self.operation() <= 15
    }

    /// Whether it ends a round of a `for` loop.
    pub fn is_loop_end(self) -> bool {
        matches!(self.operation(), 79..=84)
    }

    /// Where it leads, if it is a jump at `position`.
    pub fn target(self, position: usize) -> Option<usize> {
        (position + 1 + self.d() as usize).checked_sub(0x8000)
    }

    /// Whether it writes slot A alone.
    fn writes_one_slot(self) -> bool {
        matches!(self.operation(), 12 | 13 | MOV..=43 | UGET | 51..=GGET | 56..=59)
    }

    /// Whether it can write `slot` as one of a range.
    fn writes_over(self, slot: u32) -> bool {
        match self.operation() {
            KNIL => (self.a()..=self.d()).contains(&slot),
            63 | 65..=73 | 77..=84 => slot >= self.a(),
            _ => false,
        }
    }

    fn metamethod(self) -> Option<&'static str> {
        const ARITHMETIC: [&str; 5] = ["__add", "__sub", "__mul", "__div", "__mod"];
        Some(match self.operation() {
            0 | 1 => "__lt",
            2 | 3 => "__le",
            4..=11 => "__eq",
            20 => "__unm",
            21 => "__len",
            operation @ 22..=36 => ARITHMETIC[usize::from(operation - 22) % 5],
            37 => "__pow",
            38 => "__concat",
            51..=53 => "__gc",
            GGET | 56..=59 => "__index",
            55 | 60..=64 => "__newindex",
            _ => return None,
        })
    }
}

/// A local variable, and the positions at which it has a slot.
pub struct Local {
    pub name: String,
    pub scope: std::ops::Range<usize>,
}

/// Where the name of a callee is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    Local(usize),
    Upvalue(usize),
    Constant(u32),
    Metamethod(&'static str),
}

/// The name of what the instruction at `position` calls. It is the one that `debug.getinfo` gives.
pub fn callee(code: &[Instruction], locals: &[Local], mut position: usize) -> Option<Name> {
    let call = *code.get(position)?;
    if !call.is_call() {
        return call.metamethod().map(Name::Metamethod);
    }
    let mut slot = call.a().checked_sub(if call.operation() == ITERC { 3 } else { 0 })?;
    loop {
        let started = locals.iter().enumerate().take_while(|(_, at)| at.scope.start <= position);
        let mut live = started.filter(|(_, local)| position < local.scope.end);
        if let Some((index, _)) = live.nth(slot as usize) {
            return Some(Name::Local(index));
        }
        let writes =
            |at: &Instruction| at.writes_over(slot) || at.writes_one_slot() && at.a() == slot;
        position = code[..position].iter().rposition(writes)?;
        let source = code[position];
        match source.operation() {
            MOV => slot = source.d(),
            GGET => return Some(Name::Constant(source.d())),
            TGETS => return Some(Name::Constant(source.c())),
            UGET => return Some(Name::Upvalue(source.d() as usize)),
            _ => return None,
        }
    }
}

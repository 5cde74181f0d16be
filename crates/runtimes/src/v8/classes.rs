//! The bodies of a script's classes.
//!
//! V8 does not record which class a method was written in. Its own traces use the class of the
//! receiver, which an inlined call does not have. So the script's brackets are matched here.

/// A class that has a name, or is assigned to one.
#[derive(Debug)]
pub struct Class {
    pub name: String,
    /// The position after its name.
    pub name_end: u32,
}

#[derive(Debug, Default)]
pub struct Classes {
    all: Vec<Class>,
    /// From each position on, the innermost braces are those of this class, or of none.
    owners: Vec<(u32, Option<u32>)>,
}

impl Classes {
    /// Finds none if the brackets do not match, since the text has then been misread.
    pub fn find<T: Copy + Into<u16>>(text: &[T]) -> Self {
        let (open, found, last) = Default::default();
        Scanner { text, at: 0, open, found, last, heads: Vec::new() }.run().unwrap_or_default()
    }

    pub fn around(&self, position: u32) -> Option<&Class> {
        let after = self.owners.partition_point(|(start, _)| *start <= position);
        self.all.get(self.owners[after.checked_sub(1)?].1? as usize)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Bracket {
    /// It has the condition of a statement, such as `if`.
    Condition,
    Round,
    /// Each has the class whose body it is.
    Curly(Option<u32>),
    /// `${` in a template.
    Substitution,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Token {
    #[default]
    Operator,
    Dot,
    /// What a `/` would divide.
    Value,
    /// An identifier or a keyword, from one position to another.
    Word(usize, usize),
    /// `=` or `:`, after this word.
    Assignment(usize, usize),
}

struct Scanner<'a, T> {
    text: &'a [T],
    at: usize,
    open: Vec<Bracket>,
    /// The classes whose bodies have yet to start, each with the number of brackets around it.
    heads: Vec<(usize, Option<u32>)>,
    found: Classes,
    last: Token,
}

const BEFORE_EXPRESSION: [&str; 14] = [
    "await",
    "case",
    "delete",
    "do",
    "else",
    "in",
    "instanceof",
    "new",
    "of",
    "return",
    "throw",
    "typeof",
    "void",
    "yield",
];

fn is_in_word(unit: u8) -> bool {
    unit.is_ascii_alphanumeric() || matches!(unit, b'_' | b'$' | b'#' | b'\\' | 0x80..)
}

impl<T: Copy + Into<u16>> Scanner<'_, T> {
    fn run(mut self) -> Option<Classes> {
        if self.is(0, 2, "#!") {
            self.skip_while(|unit| unit != b'\n');
        }
        while let Some(unit) = self.skip_blanks() {
            self.at += 1;
            self.last = match unit {
                b'"' | b'\'' => self.quoted(unit),
                b'`' => self.template(),
                b'/' if self.expects_expression() => self.regular_expression(),
                b'(' | b'[' => self.open_round(unit),
                b')' | b']' => match self.open.pop()? {
                    Bracket::Condition => Token::Operator,
                    Bracket::Round => Token::Value,
                    _ => return None,
                },
                b'{' => self.open_curly(),
                b'}' => self.close_curly()?,
                b'.' if self.is(self.at, self.at + 2, "..") => {
                    self.at += 2;
                    Token::Operator
                }
                b'.' => Token::Dot,
                // `++` and `--` leave it as it was: a value has come, or has yet to.
                b'+' | b'-' if self.unit(self.at) == Some(unit) => {
                    self.at += 1;
                    self.last
                }
                b'=' | b':' => match self.last {
                    Token::Word(start, end) => Token::Assignment(start, end),
                    _ => Token::Operator,
                },
                _ if is_in_word(unit) => self.word(),
                _ => Token::Operator,
            };
        }
        self.open.is_empty().then_some(self.found)
    }

    /// Characters outside ASCII are letters, but for the spaces among them.
    fn unit(&self, at: usize) -> Option<u8> {
        Some(match (*self.text.get(at)?).into() {
            ascii @ ..0x80 => ascii as u8,
            0x2028 | 0x2029 | 0xfeff | 0xa0 => b' ',
            _ => 0x80,
        })
    }

    fn is(&self, start: usize, end: usize, word: &str) -> bool {
        end - start == word.len()
            && (start..).zip(word.bytes()).all(|(at, it)| self.unit(at) == Some(it))
    }

    fn is_last(&self, words: &[&str]) -> bool {
        matches!(self.last, Token::Word(start, end) if words.iter().any(|it| self.is(start, end, it)))
    }

    fn skip_while(&mut self, is_skipped: impl Fn(u8) -> bool) {
        while self.unit(self.at).is_some_and(&is_skipped) {
            self.at += 1;
        }
    }

    /// Skips spaces and comments, and gives the character after them.
    fn skip_blanks(&mut self) -> Option<u8> {
        loop {
            self.skip_while(|unit| unit <= b' ');
            match (self.unit(self.at)?, self.unit(self.at + 1)) {
                (b'/', Some(b'/')) => self.skip_while(|unit| !matches!(unit, b'\n' | b'\r')),
                (b'/', Some(b'*')) => {
                    let end = (self.at + 2..self.text.len()).find(|&at| self.is(at, at + 2, "*/"));
                    self.at = end? + 2;
                }
                (unit, _) => return Some(unit),
            }
        }
    }

    /// The next character that no backslash escapes.
    fn unescaped(&mut self) -> Option<u8> {
        while self.unit(self.at)? == b'\\' {
            self.at += 2;
        }
        self.at += 1;
        self.unit(self.at - 1)
    }

    fn quoted(&mut self, quote: u8) -> Token {
        while self.unescaped().is_some_and(|unit| unit != quote) {}
        Token::Value
    }

    fn template(&mut self) -> Token {
        while let Some(unit) = self.unescaped().filter(|&unit| unit != b'`') {
            if unit == b'$' && self.unit(self.at) == Some(b'{') {
                self.at += 1;
                self.open.push(Bracket::Substitution);
                return Token::Operator;
            }
        }
        Token::Value
    }

    fn expects_expression(&self) -> bool {
        match self.last {
            Token::Operator | Token::Assignment(..) => true,
            _ => self.is_last(&BEFORE_EXPRESSION),
        }
    }

    /// A `/` with no other on its line divides after all, as after a `}` that ends an object.
    fn regular_expression(&mut self) -> Token {
        let (start, mut is_in_set) = (self.at, false);
        while let Some(unit) = self.unescaped().filter(|&unit| unit != b'\n') {
            match unit {
                b'[' | b']' => is_in_set = unit == b'[',
                b'/' if !is_in_set => return Token::Value,
                _ => {}
            }
        }
        self.at = start;
        Token::Operator
    }

    fn open_round(&mut self, unit: u8) -> Token {
        let is_condition = unit == b'(' && self.is_last(&["if", "while", "for", "with"]);
        self.open.push(if is_condition { Bracket::Condition } else { Bracket::Round });
        Token::Operator
    }

    fn open_curly(&mut self) -> Token {
        let head = self.heads.pop_if(|(depth, _)| *depth == self.open.len());
        let class = head.and_then(|(_, class)| class);
        self.open.push(Bracket::Curly(class));
        self.set_owner(class);
        Token::Operator
    }

    fn close_curly(&mut self) -> Option<Token> {
        match self.open.pop()? {
            Bracket::Substitution => Some(self.template()),
            Bracket::Curly(_) => {
                let outer = self.open.iter().rev().find_map(|bracket| match bracket {
                    Bracket::Curly(class) => Some(*class),
                    _ => None,
                });
                self.set_owner(outer.flatten());
                Some(Token::Operator)
            }
            _ => None,
        }
    }

    fn set_owner(&mut self, class: Option<u32>) {
        if self.found.owners.last().and_then(|(_, owner)| *owner) != class {
            self.found.owners.push((self.at as u32, class));
        }
    }

    fn word(&mut self) -> Token {
        let start = self.at - 1;
        self.skip_while(is_in_word);
        let end = self.at;
        if self.last == Token::Dot {
            return self.member(start, end);
        }
        if self.is(start, end, "class") {
            self.class_head();
        }
        Token::Word(start, end)
    }

    /// A property's name is no keyword, but it can name a class, as in `exports.Parser = class {`.
    fn member(&mut self, start: usize, end: usize) -> Token {
        if self.skip_blanks() == Some(b'=') { Token::Word(start, end) } else { Token::Value }
    }

    /// A field or a method can be called `class` too, but then no name or body follows.
    fn class_head(&mut self) {
        if !self.skip_blanks().is_some_and(|unit| unit == b'{' || is_in_word(unit)) {
            return;
        }
        let start = self.at;
        self.skip_while(is_in_word);
        let name = match self.last {
            _ if self.at > start && !self.is(start, self.at, "extends") => Some((start, self.at)),
            Token::Assignment(start, end) => Some((start, end)),
            _ => None,
        };
        let class = name.map(|(start, end)| {
            let units: Vec<u16> = self.text[start..end].iter().map(|&unit| unit.into()).collect();
            self.found
                .all
                .push(Class { name: String::from_utf16_lossy(&units), name_end: end as u32 });
            self.found.all.len() as u32 - 1
        });
        self.heads.push((self.open.len(), class));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The class around each `@`.
    fn owners(text: &str) -> String {
        let classes = Classes::find(text.as_bytes());
        let owner = |(at, _)| classes.around(at as u32).map_or("-", |class| &class.name);
        text.match_indices('@').map(owner).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_method_has_the_innermost_class() {
        let nested = "class A extends f({ m@() {} }) { a@() { class B { b@() {} } } c@() {} } d@()";
        assert_eq!(owners(nested), "- A B A -");
        assert_eq!(owners("class A { field = f({ a@() {} }); b@() {} }"), "- A");
        assert_eq!(owners("x.P = class extends Q { a@() {} }; f(class { b@() {} })"), "P -");
        assert_eq!(
            owners("class A { class() {} b@() { x.class; return { class: 1, c@() {} } } }"),
            "A -"
        );
    }

    #[test]
    fn brackets_in_text_do_not_count() {
        for noise in [
            r#"'}' + "\"}" + `}${ { a: `{` } }` /* } */"#,
            "if (a) /}/.test(b); c = d / e + f(g) / 2 // }\n",
            "return /[/}]\\/{/g; x = i++ / 2 + y.in / 3 + [...z]",
        ] {
            assert_eq!(
                owners(&format!("class A {{ a() {{ {noise} }} b@() {{}} }}")),
                "A",
                "{noise}"
            );
        }
        assert_eq!(owners("class A { a@() { ) } }"), "-");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_can_be_scanned(text in r#"(class|extends|[a (){}\[\]`'"$/\\*.=+\n]){0,40}"#) {
            let classes = Classes::find(text.as_bytes());
            prop_assert!(classes.all.iter().all(|class| text.contains(&class.name)));
        }
    }
}

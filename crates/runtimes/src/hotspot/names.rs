//! From the JVM's names for classes and methods to those that people read.

/// How Scala spells the characters of an operator.
const SCALA_OPERATORS: [(&str, &str); 18] = [
    ("$tilde", "~"),
    ("$eq", "="),
    ("$less", "<"),
    ("$greater", ">"),
    ("$bang", "!"),
    ("$hash", "#"),
    ("$percent", "%"),
    ("$up", "^"),
    ("$amp", "&"),
    ("$bar", "|"),
    ("$times", "*"),
    ("$div", "/"),
    ("$plus", "+"),
    ("$minus", "-"),
    ("$colon", ":"),
    ("$bslash", "\\"),
    ("$qmark", "?"),
    ("$at", "@"),
];

/// `package.Class.method`, without the parts that change from one run to the next.
pub fn qualified(class: &str, method: &str, file: Option<&str>) -> String {
    // A class that is made at run time ends in its address, and a lambda's in a serial number.
    let class = class.split_once("+0x").map_or(class, |(class, _)| class);
    let class = match class.rsplit_once("$$Lambda$") {
        Some((host, serial)) if serial.starts_with(|it: char| it.is_ascii_digit()) => {
            &class[..host.len() + "$$Lambda".len()]
        }
        _ => class,
    };
    let class = class.replace('/', ".");
    match file.and_then(|file| file.rsplit_once('.')) {
        Some((_, "scala")) => format!("{}.{}", scala(&class), scala(method)),
        // A function that takes a value class ends in a hash of its signature.
        Some((_, "kt")) => {
            let hashed = method.rsplit_once('-').filter(|(_, end)| is_kotlins_hash(end));
            format!("{class}.{}", hashed.map_or(method, |(name, _)| name))
        }
        _ => format!("{class}.{method}"),
    }
}

/// Seven digits of base 64. Seven small letters are more likely a word.
fn is_kotlins_hash(text: &str) -> bool {
    text.len() == 7 && !text.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// A code is a whole word: `$anonfun$update$1` has no `^` in it.
fn scala(mut name: &str) -> String {
    let mut plain = String::new();
    while let Some(first) = name.chars().next() {
        let decoded = SCALA_OPERATORS.iter().find_map(|(code, operator)| {
            let rest = name.strip_prefix(code)?;
            let is_word = plain.ends_with("$anonfun") && !rest.starts_with("$$");
            (!is_word && (rest.is_empty() || rest.starts_with('$'))).then_some((*operator, rest))
        });
        let (text, rest) = decoded.unwrap_or(name.split_at(first.len_utf8()));
        plain.push_str(text);
        name = rest;
    }
    plain
}

/// The JVM's UTF-8 has each half of a surrogate pair as a character of its own.
pub fn text(mut bytes: &[u8]) -> String {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.to_owned();
    }
    let mut units = Vec::new();
    while let Some(&first) = bytes.split_off_first() {
        let more = (first.leading_ones() as usize).saturating_sub(1).min(bytes.len());
        let rest = bytes.split_off(..more).unwrap_or_default();
        let high = u16::from(first) & 0x7f >> first.leading_ones();
        units.push(rest.iter().fold(high, |unit, byte| unit << 6 | u16::from(byte & 0x3f)));
    }
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn names_are_readable_and_the_same_in_each_run() {
        for (class, method, file, expected) in [
            ("java/util/HashMap$Node", "<init>", "HashMap.java", "java.util.HashMap$Node.<init>"),
            ("a/B$$Lambda$14+0x0000000800c00a08", "run", "", "a.B$$Lambda.run"),
            ("a/B$$Lambda+0x00007f0001", "run", "", "a.B$$Lambda.run"),
            ("a/B$$Lambda$3", "run", "", "a.B$$Lambda.run"),
            ("a/B$$Lambda$Own", "$plus", "B.java", "a.B$$Lambda$Own.$plus"),
            ("scala/$colon$colon", "$plus$plus$eq", "List.scala", "scala.::.++="),
            ("A$", "$anonfun$bar$1", "A.scala", "A$.$anonfun$bar$1"),
            ("A$", "size_$eq", "A.scala", "A$.size_="),
            ("AKt", "main$lambda-0", "A.kt", "AKt.main$lambda-0"),
            ("AKt", "wait-LRDsOJo", "A.kt", "AKt.wait"),
        ] {
            assert_eq!(qualified(class, method, Some(file)), expected);
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn text_reads_back(name: String, noise: Vec<u8>) {
            let coded = name.encode_utf16().flat_map(|unit| match char::from_u32(unit.into()) {
                Some(plain) => plain.to_string().into_bytes(),
                None => vec![0xed, 0x80 | (unit >> 6 & 0x3f) as u8, 0x80 | (unit & 0x3f) as u8],
            });
            prop_assert_eq!(text(&coded.collect::<Vec<_>>()), name);
            prop_assert!(text(&noise).chars().count() <= noise.len());
        }
    }
}

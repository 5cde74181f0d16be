//! Names as the source has them, from those that the C# compiler makes up.
//!
//! A made-up name is `<OWNER>`, a letter for its kind, and then serial numbers.

pub struct TypeName {
    pub name: String,
    pub parameters: Vec<String>,
}

/// `types` starts with the outermost.
pub fn readable(namespace: &str, types: &[TypeName], method: &str) -> String {
    let (mut parts, mut method) = (Vec::new(), method_name(method));
    parts.extend((!namespace.is_empty()).then(|| namespace.to_owned()));
    for TypeName { name, parameters } in types {
        let name = match made_up(name) {
            // It holds lambdas, and the variables that they capture.
            Some(("", rest)) if rest.starts_with('c') => continue,
            // The state machine of an iterator or an async method. A type's name can have no dots.
            Some((owner, rest)) if rest == "d" || rest.starts_with("d__") => {
                let owner = method_name(&owner.replace('-', "."));
                method = match method.rsplit('.').next().unwrap_or_default() {
                    "MoveNext" => owner,
                    last => format!("{owner}.{last}"),
                };
                continue;
            }
            // A type that is local to its file.
            Some((_, rest)) if rest.starts_with('F') => {
                rest.split_once("__").map_or(&**name, |it| it.1)
            }
            _ => name,
        };
        parts.push(match parameters.is_empty() {
            true => name.to_owned(),
            false => format!("{name}<{}>", parameters.join(",")),
        });
    }
    parts.push(method);
    parts.join(".")
}

fn method_name(name: &str) -> String {
    let Some((owner, rest)) = made_up(name) else { return name.to_owned() };
    match (rest, rest.split_once("__")) {
        // Top-level statements, and a record's `Clone`.
        ("$", _) => owner.to_owned(),
        (_, Some(("b", _))) => format!("{}.<lambda>", method_name(owner)),
        (_, Some(("g", local))) => {
            format!("{}.{}", method_name(owner), local.split('|').next().unwrap_or(local))
        }
        (_, Some(("m", part))) if owner.is_empty() => part.to_owned(),
        _ => name.to_owned(),
    }
}

/// What lies within the first brackets, and what follows them.
fn made_up(name: &str) -> Option<(&str, &str)> {
    let (inner, mut depth) = (name.strip_prefix('<')?, 1);
    let end = inner.find(|letter| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        depth == 0
    })?;
    Some((&inner[..end], &inner[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn made_up_names_read_as_the_source() {
        for (types, method, expected) in [
            ("Program", "<Main>$", "N.Program.Main"),
            ("Program+<>c", "<<Main>$>b__0_1", "N.Program.Main.<lambda>"),
            ("Program+<<Main>$>d__0", "MoveNext", "N.Program.Main"),
            ("A+<>c__DisplayClass3_0+<<Run>b__0>d", "MoveNext", "N.A.Run.<lambda>"),
            ("A+<<Run>g__Local|3_0>d", "MoveNext", "N.A.Run.Local"),
            ("A+<>c", "<.cctor>b__9_0", "N.A..cctor.<lambda>"),
            ("A+<Items>d__1", "System.IDisposable.Dispose", "N.A.Items.Dispose"),
            ("A+<Items>d__1", "<>m__Finally1", "N.A.Items.Finally1"),
            ("A+<I<T>-GetEnumerator>d__5", "MoveNext", "N.A.I<T>.GetEnumerator"),
            ("<RegexGenerator_g>F0A3__Digits_0+Runner", "Scan", "N.Digits_0.Runner.Scan"),
            ("<PrivateImplementationDetails>", "Hash", "N.<PrivateImplementationDetails>.Hash"),
            ("<é", "<<é>", "N.<é.<<é>"),
        ] {
            let name = |name: &str| TypeName { name: name.into(), parameters: Vec::new() };
            let types: Vec<_> = types.split('+').map(name).collect();
            assert_eq!(readable("N", &types, method), expected);
        }
    }
}

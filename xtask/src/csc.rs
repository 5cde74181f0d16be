//! A real .NET program to record: the C# compiler, with sources that keep it busy.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::install;
use crate::shell::quote;

const FILES: usize = 12;
const CLASSES: usize = 10;
const METHODS: usize = 8;

/// Generics, queries, patterns and a state machine, so that each part of the compiler has work.
const BODY: &str = r#"
        var groups = all.Where(it => it.CompareTo(items[n]) > NUMBER).GroupBy(it => it.ToString().Length)
            .ToDictionary(group => group.Key, group => group.Select(item => (item, n)).ToList());
        await Task.Delay(n);
        foreach (var (key, list) in groups)
            if (list is [var first, ..] && key > NUMBER) return $"{first.item} {key}";
        return n switch { < 0 => "few", NUMBER => "own", _ => string.Join(",", groups.Keys) };
"#;

/// The folder of the SDK that the tests use.
pub fn root() -> Result<PathBuf> {
    Ok(install::environment("dotnet")?.join("lib/dotnet"))
}

/// Writes the sources in `folder`, and returns the shell command that compiles them there.
pub fn prepare(folder: &Path) -> Result<String> {
    for file in 0..FILES {
        let mut text = "using System; using System.Collections.Generic;\n".to_owned();
        text += "using System.Linq; using System.Threading.Tasks;\n";
        for class in 0..CLASSES {
            writeln!(
                text,
                "class C{file}_{class}<T> where T : IComparable<T> {{ List<T> items = new();"
            )?;
            for method in 0..METHODS {
                let body = BODY.replace("NUMBER", &method.to_string());
                writeln!(
                    text,
                    "    public async Task<string> M{method}(IEnumerable<T> all, int n) {{{body}    }}"
                )?;
            }
            text += "}\n";
        }
        fs::write(folder.join(format!("Part{file}.cs")), text)?;
    }
    let root = quote(root()?);
    let settings =
        "DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_NOLOGO=1 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1";
    let references =
        format!("$(printf -- '-r:%s ' {root}/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll)");
    let compiler = format!("{root}/dotnet {root}/sdk/*/Roslyn/bincore/csc.dll");
    Ok(format!("env {settings} {compiler} -nologo -optimize -t:library {references} Part*.cs"))
}

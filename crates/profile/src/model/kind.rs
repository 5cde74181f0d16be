//! The sorts of code that a frame can run, with what each format and page says of them.

/// A row of the table of kinds.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// What files store, and what `--show` takes.
    pub name: &'static str,
    /// What the viewer's legend calls it.
    pub label: &'static str,
    /// Its `profile.frame.type` in OpenTelemetry's conventions.
    pub otlp_type: &'static str,
    /// The endings of its source files, for formats that do not store the kind.
    pub extensions: &'static [&'static str],
    /// Whether names are unique only within a source file, so that the file is shown beside them.
    pub is_script: bool,
    /// Its hue and saturation in the viewer.
    pub hue: (u16, u8),
    /// Its darkest shade in an SVG file.
    pub rgb: [u8; 3],
    /// Its colour in the Firefox Profiler, which takes the grey kind for its default.
    pub firefox_colour: &'static str,
}

macro_rules! kinds {
    ($($(#[$attribute:meta])* $kind:ident {
        $name:literal, $label:literal, $otlp_type:literal, $extensions:expr, script: $is_script:literal,
        $hue:expr, $rgb:expr, $firefox_colour:literal
    })*) => {
        /// What sort of code a frame runs.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($(#[$attribute])* $kind,)*
        }

        impl Kind {
            /// Every kind.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$kind),*];

            /// Its row.
            pub const fn facts(self) -> &'static Facts {
                match self {
                    $(Self::$kind => &Facts {
                        name: $name, label: $label, otlp_type: $otlp_type, extensions: &$extensions,
                        is_script: $is_script, hue: $hue, rgb: $rgb, firefox_colour: $firefox_colour,
                    },)*
                }
            }
        }
    };
}

// Each row has the fields of `Facts`, in their order.
kinds! {
    /// Compiled code in user space.
    #[default]
    Native { "native", "native", "native", [], script: false, (34, 82), [228, 168, 90], "yellow" }
    /// The kernel or one of its modules.
    Kernel { "kernel", "kernel", "kernel", [], script: false, (4, 72), [228, 120, 110], "orange" }
    /// Go.
    Go { "go", "Go", "go", ["go"], script: false, (186, 56), [95, 190, 205], "lightblue" }
    /// A Python function.
    Python { "python", "Python", "cpython", ["py"], script: true, (217, 76), [120, 160, 228], "blue" }
    /// A Lua function.
    Lua { "lua", "Lua", "luajit", ["lua"], script: true, (268, 62), [175, 140, 225], "purple" }
    /// A Perl sub or eval.
    Perl { "perl", "Perl", "perl", ["pl", "pm"], script: true, (201, 34), [130, 170, 195], "blue" }
    /// A method that a JVM runs.
    Java { "java", "Java", "jvm", ["java", "kt", "scala"], script: true, (152, 46), [100, 195, 150], "brown" }
    /// A JavaScript function, or a regular expression.
    JavaScript { "javascript", "JavaScript", "v8js", ["js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx"], script: true, (322, 58), [222, 135, 190], "magenta" }
    /// A WebAssembly function.
    WebAssembly { "webassembly", "WebAssembly", "v8js", [], script: true, (246, 48), [150, 145, 215], "darkgrey" }
    /// A Ruby method or block.
    Ruby { "ruby", "Ruby", "ruby", ["rb", "rake", "erb"], script: true, (345, 66), [225, 115, 140], "red" }
    /// A PHP function.
    Php { "php", "PHP", "php", ["php", "phtml"], script: true, (292, 44), [200, 145, 210], "purple" }
    /// A method that .NET runs.
    Dotnet { "dotnet", ".NET", "dotnet", ["cs", "fs", "vb", "cshtml", "razor"], script: true, (86, 46), [165, 200, 105], "brown" }
    /// Code generated at run time.
    Jit { "jit", "JIT", "jit", [], script: false, (60, 52), [205, 200, 95], "grey" }
    /// Code on a GPU.
    Gpu { "gpu", "GPU", "gpu", [], script: false, (112, 44), [120, 195, 110], "green" }
}

impl Kind {
    /// A kind that a later release added reads as native.
    pub(crate) fn from_name(name: &str) -> Self {
        Self::ALL.into_iter().find(|kind| kind.name() == name).unwrap_or_default()
    }

    /// A guess from the source file's name, for formats that do not store the kind.
    pub(crate) fn of_source(file: &str) -> Self {
        let extension = file.rsplit_once('.').map_or("", |(_, extension)| extension);
        let by_extension =
            Self::ALL.into_iter().find(|it| it.facts().extensions.contains(&extension));
        let is_python = file.starts_with("<frozen ") || ["<string>", "<stdin>"].contains(&file);
        let is_node = file.starts_with("node:");
        let by_name = is_python.then_some(Self::Python).or(is_node.then_some(Self::JavaScript));
        by_extension.or(by_name).unwrap_or_default()
    }

    /// The name that files store.
    pub fn name(self) -> &'static str {
        self.facts().name
    }

    /// See [`Facts::is_script`].
    pub fn is_script(self) -> bool {
        self.facts().is_script
    }
}

//! What must be installed, as plain lists.

/// Debian packages that building unspool needs.
pub const BUILD: &[&str] = &["clang", "g++", "libelf-dev", "make", "pkg-config", "zlib1g-dev"];

/// Debian packages that the tests need as well.
#[rustfmt::skip]
pub const TEST: &[&str] = &[
    "bindfs",
    "binutils",
    "bsdutils",
    "binutils-aarch64-linux-gnu",
    "buildah",
    "chromium",
    "debuginfod",
    "default-jdk-headless",
    "dwz",
    "elfutils",
    "firefox-esr",
    "fonts-dejavu-core",
    "gcc",
    "gdb",
    "heaptrack",
    "iproute2",
    "libc6-dbg",
    "libffi-dev",
    "libjemalloc-dev",
    "libjemalloc2",
    "libmimalloc2.0",
    "libtcmalloc-minimal4",
    "linux-perf",
    "lld",
    "llvm",
    "lua5.1",
    "lua5.4",
    "luajit",
    "lz4",
    "man-db",
    "musl-tools",
    "openssl",
    "perl",
    "procps",
    "python3",
    "python3-greenlet",
    "python3-yappi",
    "strace",
    "systemd",
    "tcl8.6",
    "tmux",
    "util-linux",
    "valgrind",
    "xz-utils",
    "zstd",
];

/// Debian 13 packages that the tests need inside a guest. Compilers stay on the host.
#[rustfmt::skip]
pub const GUEST: &[&str] = &[
    "binutils",
    "elfutils",
    "gdb-minimal",
    "libffi-dev",
    "libstdc++6",
    "luajit",
    "musl-dev",
    "python3",
    "python3-greenlet",
    "util-linux",
    "xz-utils",
    "zstd",
];

/// PyPI's packages that check what the agent sends, and the files in `deploy`.
#[rustfmt::skip]
pub const AGENT_ORACLES: &[&str] = &[
    "grpcio==1.86.*",
    "kubernetes-validate==1.37.*",
    "opentelemetry-proto==1.46.*",
    "prometheus-client==0.27.*",
];

/// Environments from conda-forge that the tests need: a name, and its packages.
///
/// A test finds one with `unspool_testkit::environment(NAME)`. `go` is also on its `PATH`.
#[rustfmt::skip]
pub const ENVIRONMENTS: &[(&str, &[&str])] = &[
    #[cfg(target_arch = "x86_64")]
    ("dotnet", &["dotnet-sdk=10"]),
    ("erlang", &["erlang=29"]),
    ("go", &["go-nocgo=1.26"]),
    ("go-1.18", &["go-nocgo=1.18"]),
    ("go-1.20", &["go-nocgo=1.20"]),
    ("greenlet-1", &["python=3.9", "greenlet=1.1"]),
    ("greenlet-3", &["python=3.13", "greenlet=3"]),
    ("jdk-25", &["openjdk=25"]),
    #[cfg(target_arch = "x86_64")]
    ("luajit-openresty", &["luajit-openresty"]),
    ("python", &["python=3.15"]),
    ("py-spy", &["py-spy=0.4"]),
    ("python-3.9", &["python=3.9"]),
    ("python-3.10", &["python=3.10"]),
    ("python-3.12", &["python=3.12"]),
    ("node", &["nodejs=24"]),
    ("ruby", &["ruby=3.4"]),
    #[cfg(target_arch = "x86_64")]
    ("samply", &["samply=0.13"]),
];

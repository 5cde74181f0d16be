//! Where a process belongs: its executable, its systemd unit, its container, its pod, its service.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// How much of an environment is searched.
const MAX_ENVIRONMENT: u64 = 256 << 10;
/// The process chooses its service's name, which servers index.
const MAX_SERVICE_CHARS: usize = 128;

/// What tells a process from the others on its machine, and finds its like on other machines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    /// The path of its executable, in its own view. A kernel thread has none.
    pub executable: Option<String>,
    /// Its innermost systemd service or scope.
    pub unit: Option<String>,
    /// The ID of its innermost container.
    pub container: Option<String>,
    /// The UID of its innermost Kubernetes pod.
    pub pod: Option<String>,
    /// What its environment tells OpenTelemetry, or else the name of its systemd service, or else
    /// that of its executable.
    pub service: String,
}

impl Identity {
    /// `cgroup` is the path of its cgroup, and `name` serves if nothing else names its service.
    pub(crate) fn new(
        cgroup: &str,
        executable: Option<&Path>,
        environment: &[u8],
        name: &str,
    ) -> Self {
        let (mut unit, mut container, mut pod) = (None, None, None);
        for part in cgroup.split('/') {
            pod = pod_in(part).or(pod);
            if let Some(id) = container_in(part) {
                // A unit further out is that of the container's runtime.
                (container, unit) = (Some(id), None);
            }
            if part.ends_with(".service") || part.ends_with(".scope") {
                unit = Some(part);
            }
        }
        let service = service_in(&String::from_utf8_lossy(environment))
            // The instances of a template are one service.
            .or_else(|| Some(unit?.strip_suffix(".service")?.split('@').next()?.to_owned()))
            .or_else(|| Some(executable?.file_name()?.to_string_lossy().into_owned()));
        Self {
            executable: executable.map(|path| path.to_string_lossy().into_owned()),
            unit: unit.map(str::to_owned),
            container: container.map(str::to_owned),
            pod,
            service: service.unwrap_or_else(|| name.to_owned()),
        }
    }
}

/// The environment that a process started with, while it can be read.
pub(crate) fn environment_of(pid: u32) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8 << 10);
    let file = File::open(format!("/proc/{pid}/environ")).ok()?;
    file.take(MAX_ENVIRONMENT).read_to_end(&mut bytes).ok().filter(|&length| length > 0)?;
    Some(bytes)
}

/// The path of a process's cgroup. Where those of version 2 are not in use, its deepest other one.
pub(crate) fn cgroup_of(pid: u32) -> Option<String> {
    let list = std::fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    let list = String::from_utf8_lossy(&list);
    let paths = list
        .lines()
        .filter_map(|line| Some((line.starts_with("0::"), line.splitn(3, ':').nth(2)?)));
    let (_, path) =
        paths.max_by_key(|&(is_unified, path)| (is_unified && path != "/", path.len()))?;
    Some(path.trim_end_matches(" (deleted)").to_owned())
}

/// The container that a cgroup is named for. Docker, containerd, CRI-O and Podman put 64 digits in
/// the name, and LXC the container's own name.
pub(crate) fn container_in(name: &str) -> Option<&str> {
    // CRI-O's and Podman's monitor has the ID too, and runs outside.
    let mut words = name.split(['-', ':', '.']).take_while(|&word| word != "conmon");
    words.find(|word| word.len() == 64 && is_hex(word)).or(name.strip_prefix("lxc.payload."))
}

/// Under systemd, a UID's dashes become underscores. A static pod's has neither.
fn pod_in(name: &str) -> Option<String> {
    let uid = name.rsplit_once("pod")?.1.split(['.', ':']).next()?.replace('_', "-");
    let digits = uid.replace('-', "");
    (digits.len() == 32 && is_hex(&digits)).then_some(uid)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn service_in(environment: &str) -> Option<String> {
    let variable =
        |name| environment.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    let attribute = || {
        let pairs = variable("OTEL_RESOURCE_ATTRIBUTES")?.split(',');
        let (_, value) = pairs
            .filter_map(|pair| pair.split_once('='))
            .find(|(key, _)| key.trim() == "service.name")?;
        Some(percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy())
    };
    let name = variable("OTEL_SERVICE_NAME")
        .filter(|name| !name.is_empty())
        .map(Into::into)
        .or_else(attribute)?;
    Some(name.chars().take(MAX_SERVICE_CHARS).collect()).filter(|name: &String| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f6f8c1e-3b52-4d0a-9a53-6f0e2d7c41b9";

    #[test]
    fn each_runtimes_cgroups_are_understood() {
        let [a, b] = ["ab", "cd"].map(|digits| digits.repeat(32));
        let (slice, scope) = (UID.replace('-', "_"), format!("docker-{a}.scope"));
        for (path, unit, container, pod, service) in [
            ("/".into(), None, None, None, "app"),
            (
                "/system.slice/postgresql@15-main.service".into(),
                Some("postgresql@15-main.service"),
                None,
                None,
                "postgresql",
            ),
            (
                "/user.slice/user@1000.service/app.slice/a.scope".into(),
                Some("a.scope"),
                None,
                None,
                "app",
            ),
            (format!("/system.slice/{scope}"), Some(&*scope), Some(&*a), None, "app"),
            (
                format!("/docker/{a}/system.slice/nginx.service"),
                Some("nginx.service"),
                Some(&a),
                None,
                "nginx",
            ),
            (format!("/{scope}/kubepods/burstable/pod{UID}/{b}"), None, Some(&b), Some(UID), "app"),
            (
                format!("/containerd.service/kubepods-pod{slice}.slice:cri-containerd:{b}"),
                None,
                Some(&b),
                Some(UID),
                "app",
            ),
            (
                format!("/kubepods-besteffort-pod{slice}.slice/crio-conmon-{a}"),
                None,
                None,
                Some(UID),
                "app",
            ),
            ("/lxc.payload.web".into(), None, Some("web"), None, "app"),
        ] {
            let found = Identity::new(&path, Some(Path::new("/bin/app")), b"", "name");
            let place = (found.unit.as_deref(), found.container.as_deref(), found.pod.as_deref());
            assert_eq!((place, &*found.service), ((unit, container, pod), service), "{path}");
        }
    }

    #[test]
    fn damaged_names_give_only_what_they_hold() {
        let path = format!("/a@1.service/kubepods-pod{UID}.slice/docker-{}.scope", "ab".repeat(32));
        unspool_testkit::damaged_text(&path, 500, |path| {
            let found = Identity::new(path, None, b"", "name");
            assert!(found.unit.iter().chain(&found.container).all(|part| path.contains(part)));
        });
        let variable = format!("OTEL_RESOURCE_ATTRIBUTES=a=1,service.name={}\0", "é%20".repeat(70));
        unspool_testkit::damaged(variable.as_bytes(), 500, |environment| {
            let service = Identity::new("/", None, &environment, "name").service;
            assert!((1..=MAX_SERVICE_CHARS).contains(&service.chars().count()));
        });
    }

    #[test]
    fn the_environment_names_the_service_first() {
        let service = |environment: &str| {
            Identity::new("/a.service", None, environment.as_bytes(), "").service
        };
        let attributes = "OTEL_RESOURCE_ATTRIBUTES=x=1, service.name = my%20shop\0";
        assert_eq!(service(&format!("{attributes}OTEL_SERVICE_NAME=cart\0")), "cart");
        assert_eq!(service(&format!("{attributes}OTEL_SERVICE_NAME=\0")), "my shop");
        assert_eq!(service("NOT_OTEL_SERVICE_NAME=cart\0"), "a");
    }
}

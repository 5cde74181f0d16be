//! Where separate debug files are found, and which are refused.

use std::sync::Arc;

use unspool_binary::{Binary, DebugSearch, Root};
use unspool_symbols::FileSymbols;
use unspool_testkit::Scratch;

use crate::support::{SPLIT, knows_source, open, open_with, warnings};

/// A scratch folder with a root, in which `/bin/app` links to `app.debug`.
fn linked() -> (Scratch, String) {
    let scratch = Scratch::new();
    scratch.build(SPLIT);
    scratch.build("mkdir -p root/bin && objcopy --add-gnu-debuglink=app.debug app root/bin/app");
    let id = scratch.run("readelf -n app | awk '/Build ID/ { printf $3 }'");
    (scratch, format!(".build-id/{}/{}", &id[..2], &id[2..]))
}

fn in_root(scratch: &Scratch) -> FileSymbols {
    let root = |name| Root::new(scratch.path(name)).ok().map(Arc::new);
    let search = DebugSearch {
        debug_dirs: vec![scratch.path("dir")],
        sysroot: root("sysroot"),
        ..Default::default()
    };
    FileSymbols::new(Binary::open("/bin/app", root("root").as_ref()).unwrap(), search.into())
}

#[test]
fn every_documented_place_is_searched() {
    let (scratch, by_id) = linked();
    assert!(!knows_source(&scratch, &mut in_root(&scratch)));
    for place in [
        "root/bin/app.debug".into(),
        "root/bin/.debug/app.debug".into(),
        "root/usr/lib/debug/bin/app.debug".into(),
        format!("root/usr/lib/debug/{by_id}.debug"),
        format!("sysroot/usr/lib/debug/{by_id}.debug"),
        "sysroot/bin/app.debug".into(),
        format!("dir/{by_id}.debug"),
        "dir/app.debug".into(),
        "dir/bin/app.debug".into(),
        "dir/app".into(),
    ] {
        scratch.run(&format!("install -D app.debug {place}"));
        assert!(knows_source(&scratch, &mut in_root(&scratch)), "{place}");
        scratch.run(&format!("rm {place}"));
    }
}

#[test]
fn an_executable_is_found_by_build_id() {
    let (scratch, by_id) = linked();
    let id = Binary::open(scratch.path("app"), None).unwrap().elf.build_id().unwrap().clone();
    let search = DebugSearch { debug_dirs: vec![scratch.path("dir")], ..Default::default() };
    scratch.run(&format!("install -D /bin/true dir/{by_id}"));
    assert!(search.executable(&id, None).is_none());
    scratch.run(&format!("ln -sf $PWD/app dir/{by_id}"));
    assert_eq!(search.executable(&id, None).unwrap().elf.build_id(), Some(&id));
}

#[test]
fn another_build_is_refused_by_its_id_or_its_checksum() {
    let scratch = Scratch::new();
    for id in ["sha1", "none"] {
        scratch.build(&SPLIT.replace("-O1", &format!("-O1 -Wl,--build-id={id}")));
        scratch.build("objcopy --add-gnu-debuglink=app.debug app");
        assert!(knows_source(&scratch, &mut open(scratch.path("app"))));
        scratch.build(&format!(
            "gcc -O1 -g3 -Wl,--build-id={id} -shared -fPIC $W/stubs.c -o app.debug"
        ));
        let said = warnings(|| assert!(!knows_source(&scratch, &mut open(scratch.path("app")))));
        assert!(matches!(&said[..], [one] if one.contains("app.debug")), "{said:?}");
    }
}

#[test]
fn no_link_leads_out_of_the_root_and_no_fifo_blocks() {
    let (scratch, by_id) = linked();
    scratch.run(&format!(
        "ln -s $PWD/app.debug root/bin/app.debug && mkdir root/bin/.debug \
         && ln -s ../../../app.debug root/bin/.debug/app.debug \
         && mkdir -p $(dirname dir/{by_id}) && mkfifo dir/{by_id}.debug dir/app.debug"
    ));
    assert!(!knows_source(&scratch, &mut in_root(&scratch)));
    let mut unconfined = open_with(scratch.path("root/bin/app"), DebugSearch::default());
    assert!(knows_source(&scratch, &mut unconfined), "the links do lead to the file");
}

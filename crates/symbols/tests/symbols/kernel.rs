//! The running kernel's names, and lists shaped like other kernels'.

use unspool_symbols::KernelSymbols;
use unspool_testkit::Scratch;

use crate::support::{hex, warnings};

#[test]
fn the_running_kernel_has_names() {
    let wanted = "grep -E ' [tT] (schedule|vfs_read|do_exit)$' /proc/kallsyms";
    let (listing, mut kernel) = (Scratch::new().run(wanted), KernelSymbols::default());
    assert_eq!(listing.lines().count(), 3);
    for line in listing.lines() {
        let found = kernel.lookup(hex(&line[..16]) + 8).expect("this test needs root");
        assert_eq!((found.name, found.module), (&line[19..], None));
    }
}

#[test]
fn modules_and_programs_lie_in_any_order_and_gaps_have_no_names() {
    let scratch = Scratch::new();
    let list = "0000000000000000 A fixed_percpu_data
ffff800010000000 T _stext
ffff800010000100 T __sched_text_start
ffff800010000100 t __schedule
ffff800010000200 T last
ffff800010000300 T _etext
ffff800010100000 D jiffies
ffff800008000100 t second\t[ext4]
ffff800008000000 t first\t[ext4]
ffff800008000040 t $x\t[ext4]
ffff800020000000 t bpf_prog_0123_filter\t[bpf]
";
    scratch.write("list", list);
    let mut kernel = KernelSymbols::from_file(scratch.path("list"));
    let name = |kernel: &mut KernelSymbols, offset: u64| {
        let found = kernel.lookup(0xffff_8000_0000_0000 + offset);
        found.map_or("?".into(), |it| format!("{} {}", it.name, it.module.unwrap_or("-")))
    };
    for (offset, expected) in [
        (0x1000_0110, "__schedule -"),
        (0x1000_02ff, "last -"),
        (0x1000_0300, "?"),
        (0x0800_0050, "first ext4"),
        (0x0800_0110, "second ext4"),
        (0x0900_0000, "?"),
        (0x1010_0010, "?"),
        (0x2000_0010, "bpf_prog_0123_filter bpf"),
        (0x3000_0000, "?"),
        (0x1000_0200, "last -"),
    ] {
        assert_eq!(name(&mut kernel, offset), expected, "{offset:#x}");
    }
    scratch.write("list", list.replace("filter", "newer"));
    kernel.refresh();
    assert_eq!(name(&mut kernel, 0x2000_0010), "bpf_prog_0123_newer bpf");
}

#[test]
fn hidden_addresses_give_no_names_and_one_warning() {
    let scratch = Scratch::new();
    scratch.run("head -2000 /proc/kallsyms | sed 's/^[0-9a-f]*/0000000000000000/' >list");
    let mut kernel = KernelSymbols::from_file(scratch.path("list"));
    let said = warnings(|| (0..3).for_each(|n| assert_eq!(kernel.lookup(!0 << 31 | n), None)));
    assert!(matches!(&said[..], [one] if one.contains("kptr_restrict")), "{said:?}");
}

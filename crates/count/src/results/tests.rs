//! A counted program can write over its own counters, and so over the messages.

use std::cell::Cell;
use std::io::Read;

use unspool_count_protocol::{
    Call, Counts, FunctionId, Location, ObjectId, Path, Request, Settings, decode, encode,
};

use super::callgrind::Writer;
use super::tally::Tally;
use super::*;

#[test]
fn damaged_messages_are_refused_or_give_a_profile() {
    let (site, function, most) = (Location::new(ObjectId(3), 9), FunctionId(1), u64::MAX);
    let costs = Costs::of(Event::Ir, most);
    let counts = Counts {
        own: Event::ALL.map(|event| (site.plus(event as i64), event, most)).repeat(2),
        calls: vec![Call { site, callee: function, count: most, inclusive: costs }; 9],
        paths: (0..20_u32)
            .map(|n| Path { parent: n.checked_sub(1), function, own: costs })
            .collect(),
        unexplained_switches: 0,
    };
    let (sound, accepted) = (encode(&Request::Counts { thread: 1, counts }), Cell::new(0));
    let settings = Settings { caches: Some(Default::default()), ..Settings::default() };
    let style = Style { has_addresses: true, has_relative_positions: true, ..Style::default() };
    unspool_testkit::damaged(&sound, 2000, |bytes| {
        let mut rest = &bytes[..];
        let Some(Request::Counts { thread, counts }) = decode(|it| rest.read_exact(it).ok()) else {
            return;
        };
        let (mut tally, mut catalog) = (Tally::default(), Catalog::new(Default::default(), vec![]));
        tally.add(counts);
        let mut profile = Profile::new(metrics(&settings));
        let process = blank_process(1, &profile);
        paths::add(&mut profile, &process, (thread, &tally), &settings.events(), &mut catalog);
        let header = Header { pid: 1, command: "a", part: 1, dump: None, ending: None };
        let text = Writer::new(style, settings).part(&header, (thread, &tally), &mut catalog);
        let totals = format!("\ntotals: {} {} ", tally.total[Event::Ir], tally.total[Event::Dr]);
        assert!(String::from_utf8(text.unwrap()).unwrap().contains(&totals));
        accepted.set(accepted.get() + 1);
    });
    assert!(accepted.get() > 20, "only {} were accepted", accepted.get());
}

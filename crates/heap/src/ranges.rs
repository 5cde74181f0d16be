//! Sets of addresses.

use std::ops::Range;

use unspool_binary::{ProcessAddress, Segment};
use unspool_target::{Mapping, Target, TargetFile};

use crate::reader::ADDRESS_BITS;

pub type Span = Range<u64>;

/// The addresses of `mapping` that user space can have.
pub fn span(mapping: &Mapping) -> Span {
    mapping.range.start.0.min(ADDRESS_BITS)..mapping.range.end.0.min(ADDRESS_BITS)
}

/// The parts of `span` that hold anything.
pub fn touched(target: &Target, span: &Span) -> impl Iterator<Item = Span> + use<> {
    let parts = target.touched(ProcessAddress(span.start)..ProcessAddress(span.end));
    parts.into_iter().map(|part| part.start.0..part.end.0)
}

/// Where `file` has its variables, those that start as zero included.
pub fn data_of(target: &Target, file: &TargetFile) -> Vec<Span> {
    let (Ok(binary), Some(bias)) = (target.binary(file), target.load_bias(file)) else {
        return Vec::new();
    };
    let span = |segment: &Segment| {
        let start = segment.address.0.wrapping_add(bias) & ADDRESS_BITS;
        start..start + segment.memory_size.min(1 << 40)
    };
    binary.elf.segments().iter().filter(|segment| segment.writable).map(span).collect()
}

/// Spans in order, none of which touches another.
#[derive(Clone, Debug, Default)]
pub struct Ranges(Vec<Span>);

impl FromIterator<Span> for Ranges {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().filter(|span| !span.is_empty()).collect();
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            if joins {
                last.end = last.end.max(next.end);
            }
            joins
        });
        Self(spans)
    }
}

impl Ranges {
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.0.iter().cloned()
    }

    #[inline]
    pub fn around(&self, address: u64) -> Option<&Span> {
        let place = self.0.partition_point(|span| span.end <= address);
        self.0.get(place).filter(|span| span.start <= address)
    }

    /// The parts of `span` that are in the set.
    pub fn inside(&self, span: &Span) -> impl Iterator<Item = Span> {
        let Span { start, end } = *span;
        let rest = self.0[self.0.partition_point(|own| own.end <= start)..].iter();
        rest.take_while(move |own| own.start < end)
            .map(move |own| own.start.max(start)..own.end.min(end))
    }

    /// The parts of `span` that are not in the set.
    pub fn outside(&self, span: &Span) -> Vec<Span> {
        let (mut parts, mut next) = (Vec::new(), span.start);
        for own in self.inside(span) {
            parts.push(next..own.start);
            next = own.end;
        }
        parts.push(next..span.end);
        parts.retain(|part| !part.is_empty());
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_splits_into_what_is_inside_and_what_is_outside() {
        let set: Ranges = [30..40, 10..20, 12..15, 20..22, 50..50].into_iter().collect();
        assert_eq!(set.inside(&(15..35)).collect::<Vec<_>>(), [15..22, 30..35]);
        assert_eq!(set.outside(&(0..60)), [0..10, 22..30, 40..60]);
        assert_eq!((set.around(21), set.around(22)), (Some(&(10..22)), None));
    }
}

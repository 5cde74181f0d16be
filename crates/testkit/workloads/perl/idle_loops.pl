# Loops that run no frame of their own, and lead to one that does.
use strict;
use List::Util;
use overload "+" => sub { spin() };

sub TIESCALAR { bless sub { spin() } }
sub STORE { goto &List::Util::first }
# The signal is handled when this has returned.
sub FETCH { syswrite WRITER, "lost" }

sub folds { eval "BEGIN { overload::constant(integer => sub { bless [] }) } 1 + 2" }
sub jumps { tie my $tied, "main"; $tied = 1 }
sub signals { pipe READER, WRITER; close READER; local $SIG{PIPE} = \&spin; tie my $tied, "main"; my $copy = $tied }
folds();
signals();
jumps();

# Writes down each of its stacks, waits for a byte in `go`, and then goes through them again.
# Each sub has one line. Calls of different kinds take turns, so each finds another's old context.
use strict;
use List::Util qw(first);
BEGIN { require(__FILE__ =~ s/steps/oracle/r) }

our ($tells, @pair) = (1, 1, 2);
sub tell_it { write_down(trace(1, 1)) }
tie my $tied, "Tied";

sub plain { $tells && tell_it(); inner(); 1 }
sub inner { $tells && tell_it(); 1 }
sub loops { $tells && tell_it(); for my $item (@pair) { inner() } }
sub catches { $tells && tell_it(); eval { $tells && tell_it(); passes(); 1 } }
sub passes { $tells && tell_it(); throws(); 1 }
sub throws { $tells && tell_it(); die \@pair }
sub jumps { $tells && tell_it(); goto &inner }
sub sorts { $tells && tell_it(); my @sorted = sort compares @pair; @sorted = sort { plain() } @pair }
sub compares { $tells && tell_it(); inner() }
sub searches { $tells && tell_it(); first { $tells && tell_it(); !inner() } @pair }
sub fetches { $tells && tell_it(); my $value = $tied; return 1 }
sub Tied::TIESCALAR { bless [], "Tied" }
sub Tied::FETCH { $tells && tell_it(); searches() }
sub frees { $tells && tell_it(); my $object = bless [], "Doomed"; 1 }
sub Doomed::DESTROY { $tells && tell_it(); inner() }
sub evaluates { $tells && tell_it(); eval "#line 7 \"evaluated\"\n\$tells && tell_it(); inner(); for (1) { passes() }" }
sub round { $tells && tell_it(); plain(); loops(); catches(); jumps(); sorts(); fetches(); frees(); searches(); evaluates(); plain() }
sub done { 1 while 1 }

for (1, 2) { $tells && tell_it(); round(); last unless $tells; $tells = 0; open my $go, "+<", "go" or die; $| = 1; print "ready\n"; sysread $go, my $byte, 1 } done();

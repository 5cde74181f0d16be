# `-MWork=SECONDS` gives a recorder that long to notice the program, and to catch up after each `spin`.
package Work;
use strict;

my $pause;

sub burn {
    my ($end, $sum) = (times)[0] + $_[0];
    do { $sum += $_ for 1 .. 50_000 } while (times)[0] < $end;
}

sub import {
    $pause = $_[1];
    burn($pause / 2);
    select undef, undef, undef, $pause;
}

sub main::spin {
    burn($pause / 2);
    select undef, undef, undef, $pause;
    return 1;
}

1;

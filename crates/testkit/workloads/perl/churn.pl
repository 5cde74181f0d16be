# Makes, runs and frees subs, whose memory the next ones get. Each one's number is in its package,
# its name, its file and its line, and what is left of it by seven is in the name of its caller.
use strict;
use Sub::Util qw(set_subname);

my @callers = map { eval "sub rest$_ { \$_[0]->() } \\&rest$_" } 0 .. 6;
for my $number (1000 .. 999 + $ARGV[0]) {
    # A few stay, so that some are named however late the recorder is.
    my $stays = $number % 25 == 0;
    my $count = $stays ? 500_000 : 20_000;
    my $body = "{ my \$sum; \$sum += \$_ for 1 .. $count }";
    my $code = $number % 2 ? "sub made$number $body \\&made$number" : "sub $body";
    my $sub = eval "package Made$number;\n#line $number \"file$number\"\n$code" or die $@;
    set_subname("Made${number}::made$number", $sub) unless $number % 2;
    $callers[$number % 7]->($sub);
    $stays ? push our @kept, $sub : delete $::{"Made${number}::"};
}
spin();

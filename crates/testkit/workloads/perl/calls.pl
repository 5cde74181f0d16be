# One chain with every kind of call. At its end it spins, or sleeps if Work.pm is not loaded.
# It runs in the main program, in a thread, and in a BEGIN and an END block.
use strict;
use utf8;
use feature qw(defer signatures try);
no warnings;
use Config;
use List::Util qw(first);
BEGIN { require(__FILE__ =~ s/calls/oracle/r) }

our ($spins, $has_root);

sub leaf {
    if ($spins) {
        write_down(trace($has_root)); spin();
    } else {
        write_down(trace($has_root)); syswrite STDOUT, "ready\n"; sleep 600;
    }
}

package Shape {
    sub new ($class) { bless {}, $class }

    sub área ($self) {
        my sub lexical { main::in_evals() }
        my $anonymous = sub { lexical() };
        # The compiler takes the statement out of each of these blocks.
        if ($self->{never}) {
            die;
        } elsif ($self) {
            $self->{result} =
                $anonymous->();
        }
        return 1;
    }
}

sub in_evals {
    eval {
        try {
            eval "\n\nin_file(); 1" or die $@;
        } catch ($error) { die $error }
        1;
    } or die $@;
}

sub in_file {
    local @INC = sub { \"#line 40 \"loaded.pl\"\nmain::in_sorts();\n1;" };
    local %INC;
    require Loaded;
}

sub in_sorts { my @sorted = sort { compare() } 1, 2 }
sub compare { my @sorted = sort by_name 1, 2; 0 }
sub by_name { first { in_tie() } 1; 0 }

package Tied {
    sub TIEHASH { bless [] }
    # This calls `isa` from an XS that C has called.
    BEGIN { *FETCH = \&UNIVERSAL::DOES }
    sub isa { "${\ bless [], 'Overloaded'}" }
}

sub in_tie { tie my %hash, "Tied"; my $value = $hash{key} }

package Overloaded {
    use overload '""' => \&text;
    # Under C, an eval starts a loop of its own.
    sub text { eval { main::in_signal(); 1 } or die $@ }
}

sub in_signal {
    local $SIG{USR1} = \&handler;
    $has_root ? kill(USR1 => $$) : threads->self->kill("USR1");
    1;
}

sub handler { my $doomed = bless [], "Doomed"; undef $doomed }
sub Doomed::DESTROY { in_patterns() }

sub in_patterns {
    my $text = "a";
    $text =~ s/a/"b" =~ m{b(?{ in_defer() })}/e;
}

sub in_defer {
    defer { jumps() }
    1;
}

sub jumps { goto &alias }

sub in_format {
    open REPORT, ">", "/dev/null" or die;
    write REPORT;
}
BEGIN { *alias = \&in_format }

format REPORT =
@<<<
recurs(2)
.

sub recurs ($depth) { $depth ? recurs($depth - 1) : leaf() }

sub entry { Shape->new->área }

BEGIN { ($spins, $has_root) = (defined &spin, 1); leaf() if $spins }
entry();
$has_root = 0;
if ($Config{useithreads}) {
    require threads;
    threads->create(\&entry)->join;
}
END { leaf() }

# Perl's own account of the stack.
use strict;

# The callers of this sub, root first, as folded stacks have them. The root is there only if $root.
sub trace {
    my ($root, $skip) = @_;
    my ($place, @frames);
    for (my $level = $skip // 0; my (undef, $file, $line) = caller $level; $level++) {
        # For a format, `caller` gives the format itself. The workloads have only one.
        my $entry = \(caller $level)[3];
        my $name = ref $entry eq "FORMAT" ? "main::REPORT" : $$entry;
        utf8::encode($name);
        unshift @frames, "$name ($place)" if $place;
        $place = "$file:$line";
    }
    return join ";", $root ? "<main> ($place)" : (), @frames;
}

sub write_down {
    open my $file, ">>", "expected.txt" or die $!;
    print $file "$_[0]\n";
    close $file or die $!;
}

1;

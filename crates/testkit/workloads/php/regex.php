<?php
// Spends $MS milliseconds of CPU time in long and in short runs of compiled regular expressions.

function long_runs($text) {
    preg_match_all('/(\w+) (\w+) (\d+)x|(?:q+)+z/', $text);
}

function short_runs() {
    // Each leaves return addresses at another depth of the stack.
    for ($i = 0; $i < 500; $i++) {
        preg_replace('/^(a|b)c/i', '', 'x');
        preg_match('/^(\w+ )+\d/', 'a b c d e f g h');
        preg_match('/^(\w+ )+\d/', 'a b c d e f g h', $groups);
        preg_grep('/^(\w+ )+\d/', ['a b c d e f g h']);
    }
}

$text = str_repeat('abc def 123 ', 300);
do {
    long_runs($text);
    short_runs();
    $usage = getrusage();
} while ($usage['ru_utime.tv_sec'] * 1000 + $usage['ru_utime.tv_usec'] / 1000 < getenv('MS'));
